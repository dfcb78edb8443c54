"""What this machine has, and settings of this process that decide how fast it computes."""

import contextlib
import ctypes
import math
import os
import platform
import shutil
import socket
from pathlib import Path

import psutil

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
# For a process that computes off its main thread: that thread has its arena before `keep_freed_memory` is called.
ONE_ARENA = {"MALLOC_ARENA_MAX": "1"}
CORES = "T2IGAN_CORES"  # The most that a run computes on in each machine, so that several can share one.
CGROUP = Path("/sys/fs/cgroup")
CPU_LIMIT_FILES = ("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")


def cores() -> int:
    """Those that this process may use, within its container's limit."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, _container_cores() or allowed, int(os.environ.get(CORES) or allowed))


def _container_cores() -> int | None:
    for files in CPU_LIMIT_FILES:
        with contextlib.suppress(OSError, ValueError):  # No limit reads "max", or -1.
            quota, period = map(int, " ".join((CGROUP / name).read_text() for name in files).split())
            return math.ceil(quota / period) if quota > 0 else None
    return None


def has_compiler() -> bool:
    return bool(shutil.which(os.environ.get("CXX", "g++")))


def interface_of(address: str) -> str:
    """The name of the network interface that has this address, or nothing if none has."""
    return next((name for name, own in psutil.net_if_addrs().items() if address in (a.address for a in own)), "")


def interface_towards(host: str) -> str:
    """The one through which `host` is reached."""
    family, kind, _, _, address = socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(address)  # This only chooses a route: nothing is sent.
        return interface_of(probe.getsockname()[0])


def keep_freed_memory() -> None:
    """By default glibc returns each large tensor to the system, and the next step faults its pages in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)  # Never.
        mallopt(_M_ARENA_MAX, 1)  # Other arenas return their memory whatever these settings say.
