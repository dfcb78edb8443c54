"""What this machine has, and settings of this process that decide how fast it computes."""

import ctypes
import os
import platform
import shutil

import psutil

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
# For a process that computes off its main thread: that thread has its arena before `keep_freed_memory` is called.
ONE_ARENA = {"MALLOC_ARENA_MAX": "1"}


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def has_compiler() -> bool:
    return bool(shutil.which(os.environ.get("CXX", "g++")))


def interface_of(address: str) -> str:
    """The name of the network interface that has this address, or nothing if none has."""
    return next((name for name, own in psutil.net_if_addrs().items() if address in (a.address for a in own)), "")


def keep_freed_memory() -> None:
    """By default glibc returns each large tensor to the system, and the next step faults its pages in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)  # Never.
        mallopt(_M_ARENA_MAX, 1)  # Other arenas return their memory whatever these settings say.
