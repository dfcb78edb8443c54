"""Starts an embedded Ray, or connects to a running one. Import this before Ray: Ray reads its settings on import."""

import contextlib
import os
import secrets
import socket
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import psutil

from t2igan.cluster import machine
from t2igan.cluster.errors import RunError

OBJECT_STORE_BYTES = 2**29  # Only features and shard plans pass through it.
_EMBEDDED_TOKEN = secrets.token_hex(32)  # Ray reads its token once a process, however often it is started.


def chosen_address(address: str | None) -> str | None:
    """Inside a Ray job, RAY_ADDRESS names the job's cluster."""
    address = address or os.environ.get("RAY_ADDRESS")
    return None if address == "local" else address


@contextlib.contextmanager
def connected(address: str | None, min_cpus: int = 1) -> Iterator[None]:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"  # Else a late call from a thread of Serve's starts a default Ray.
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")  # Else it speaks up at each later fork of this process.
    with _attached(address) if address else _embedded(min_cpus):
        yield


def require_listener(address: str) -> None:
    """Ray would go on trying for minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        port = parts.port or {"http": 80, "https": 443}[parts.scheme]
        socket.create_connection((parts.hostname, port), timeout=5).close()
    except (OSError, ValueError, KeyError):
        raise RunError(f"No Ray answers at {address}. Check the host and port, and that the cluster is up.") from None


@contextlib.contextmanager
def _attached(address: str) -> Iterator[None]:
    if "://" in address:
        raise RunError(f"{address} is not a head node's HOST:PORT. From outside the cluster, use `t2igan submit`.")
    require_listener(address)
    import ray

    try:
        ray.init(address)
    except (ConnectionError, ray.exceptions.AuthenticationError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise RunError(
            f"Cannot join the Ray at {address}: {reason}\nRun this on one of its nodes, with its token."
        ) from None
    try:
        yield
    finally:
        ray.shutdown()


@contextlib.contextmanager
def _embedded(min_cpus: int) -> Iterator[None]:
    """On loopback, behind a token of its own, and without probing the clouds' metadata addresses."""
    os.environ.update(
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=_EMBEDDED_TOKEN,
        RAY_worker_niceness="0",  # At Ray's 15, any other busy program starves training.
        GLOO_SOCKET_IFNAME=machine.interface_of("127.0.0.1"),
        NCCL_SOCKET_IFNAME=machine.interface_of("127.0.0.1"),
    )
    import ray

    if ray.is_initialized():
        raise RunError("This process is already connected to Ray. Call ray.shutdown() first, and give its address.")
    strangers = set(psutil.Process().children())
    # Not under TMPDIR: Ray's socket paths must stay within 107 bytes.
    with tempfile.TemporaryDirectory(prefix="t2igan-", dir="/tmp", ignore_cleanup_errors=True) as scratch:
        # Ray probes for a cloud unless it finds this file in the home folder.
        Path(scratch, "ray_bootstrap_config.yaml").write_text("{}")
        home = str(Path.home())
        try:
            with mock.patch.dict(os.environ, HOME=scratch):
                ray.init(
                    "local",
                    num_cpus=max(machine.cores(), min_cpus),
                    object_store_memory=OBJECT_STORE_BYTES,
                    include_dashboard=False,
                    runtime_env={"env_vars": {"HOME": home}},
                    _temp_dir=scratch,
                )
            yield
        finally:
            # Listed first: once Ray's own processes end, their children are no longer ours to find.
            ours = [process for child in set(psutil.Process().children()) - strangers for process in _rays_tree(child)]
            _kill(process for process in ours if _only_reports(process))  # Ray would wait for each in turn.
            ray.shutdown()
            _kill(ours)
            _wait_for_the_end_of(ours)


def _only_reports(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return any(word.endswith(("monitor.py", "dashboard.py")) for word in process.cmdline())
    return False


def _kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def _wait_for_the_end_of(processes: list[psutil.Process]) -> None:
    """Not `psutil.wait_procs`, which also waits for the system to reap the orphans among them."""
    deadline = time.monotonic() + 5
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.01)


def _rays_tree(child: psutil.Process) -> list[psutil.Process]:
    with contextlib.suppress(psutil.Error):
        if "/ray/" in " ".join(child.cmdline()):
            return [child, *child.children(recursive=True)]
    return []
