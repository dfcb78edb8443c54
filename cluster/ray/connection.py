"""Starts an embedded Ray, or connects to a running one. Import this before Ray: Ray reads its settings on import."""

import contextlib
import os
import secrets
import shutil
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import psutil

from t2igan.cluster import machine
from t2igan.cluster.errors import RunError, Stopped
from t2igan.cluster.ray import internals
from t2igan.gan import plugins
from t2igan.shards import remote

OBJECT_STORE_BYTES = 2**29  # Only features and shard plans pass through it.
MIN_SCRATCH_BYTES = 2**24
EMBEDDED = "t2igan-embedded"  # The label of an embedded Ray's node.


def chosen_address(address: str | None) -> str | None:
    """Inside a Ray job, RAY_ADDRESS names the job's cluster."""
    address = address or os.environ.get("RAY_ADDRESS")
    return None if address == "local" else address


@contextlib.contextmanager
def connected(address: str | None, min_cpus: int = 1) -> Iterator[None]:
    os.environ.update(internals.FOR_EVERY_DRIVER, RAY_USAGE_STATS_ENABLED="0")
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")  # Else it speaks up at each later fork of this process.
    _require_scratch_space()
    try:
        with _connection(address, min_cpus):
            try:
                yield
            except Exception as error:
                _blame_scratch_space(error)  # Now, before Ray's own files are removed.
                raise
    except Exception as error:
        _blame_scratch_space(error)
        raise


def travelling_environment() -> dict[str, str]:
    """What workers, replicas and jobs need of this process: its plug-ins, its way to the storage, and its cores."""
    cores = {machine.CORES: os.environ[machine.CORES]} if machine.CORES in os.environ else {}
    return plugins.environment() | remote.environment() | cores


def _scratch_root() -> str:
    return os.environ.get("RAY_TMPDIR", "/tmp")  # Not TMPDIR: Ray's socket paths must stay within 107 bytes.


def _require_scratch_space() -> None:
    for variable, folder in ("RAY_TMPDIR", _scratch_root()), ("TMPDIR", os.environ.get("TMPDIR", "/tmp")):
        if Path(folder).is_dir() and shutil.disk_usage(folder).free < MIN_SCRATCH_BYTES:
            raise RunError(f"The temporary folder {folder} is full. Free some space, or name another in {variable}.")


def _blame_scratch_space(error: Exception) -> None:
    """When it is full, Ray and PyTorch fail with messages about anything else."""
    if not isinstance(error, Stopped):
        _require_scratch_space()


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


def _connection(address: str | None, min_cpus: int) -> contextlib.AbstractContextManager[None]:
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        return contextlib.nullcontext()  # The caller's own, which stays open.
    return _attached(address) if address else _embedded(min_cpus)


@contextlib.contextmanager
def _attached(address: str) -> Iterator[None]:
    if "://" in address:
        raise RunError(f"{address} is not a head node's HOST:PORT. From outside the cluster, use `t2igan submit`.")
    require_listener(address)
    import ray

    try:
        ray.init(address, runtime_env={"env_vars": travelling_environment()})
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
    import ray

    variables = dict.fromkeys(["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"], machine.interface_of("127.0.0.1"))
    strangers = set(psutil.Process().children())
    with (
        internals.embedded_settings(variables | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}),
        tempfile.TemporaryDirectory(prefix="t2igan-", dir=_scratch_root(), ignore_cleanup_errors=True) as scratch,
    ):
        home = str(Path.home())
        try:
            with (
                internals.no_cloud_probe(scratch),
                mock.patch.dict(os.environ, RAY_TMPDIR=scratch),
                _children_survive_hangups(),
                _slow_start_explained(),
            ):
                ray.init(
                    "local",
                    num_cpus=max(machine.cores(), min_cpus),
                    object_store_memory=OBJECT_STORE_BYTES,
                    include_dashboard=False,
                    runtime_env={"env_vars": {"HOME": home} | travelling_environment()},
                    labels={EMBEDDED: "yes"},
                )
            yield
        finally:
            # Listed first: once Ray's own processes end, their children are no longer ours to find.
            ours = [process for child in set(psutil.Process().children()) - strangers for process in _rays_tree(child)]
            _kill(process for process in ours if _only_reports(process))  # Ray would wait for each in turn.
            ray.shutdown()
            _kill(ours)
            _wait_for_the_end_of(ours)


@contextlib.contextmanager
def _slow_start_explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not internals.is_slow_start(error):
            raise
        raise RunError(
            "Ray did not start in the time that it allows itself, as happens on an overloaded machine.\n"
            "Try again when it is less busy, or train under torchrun, which needs no Ray."
        ) from error


@contextlib.contextmanager
def _children_survive_hangups() -> Iterator[None]:
    """A lost terminal signals the whole process group, and the workers need Ray until they have saved."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})  # Children inherit the mask.
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _only_reports(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return any(word.endswith(internals.REPORTING_SCRIPTS) for word in process.cmdline())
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
