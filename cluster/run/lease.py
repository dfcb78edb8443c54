"""One writer a run, and that writer's sign of life."""

import contextlib
import fcntl
import functools
import os
import socket
import threading
import time
import traceback
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psutil

from t2igan.cluster.errors import RunError, Stopped
from t2igan.cluster.run.directory import Run
from t2igan.shards import remote, storage

BEAT_SECONDS = 2.0
SILENCE_SECONDS = 20.0


class State:
    """What state.json says. The writer changes the fields, and a thread saves them."""

    def __init__(self, run: Run, lost: threading.Event) -> None:
        self.run, self.lost = run, lost
        before = run.read("state") or {}
        self.restarts: int = before.get("restarts", 0) + (before.get("status") == "running")
        self.status = "running"  # Then "finished", "stopped" or "failed".
        self.detail = "starting"
        self.writer = f"{socket.gethostname()}, process {os.getpid()}"

    def save(self) -> None:
        fields: dict[str, object] = {
            "status": self.status,
            "detail": self.detail,
            "restarts": self.restarts,
            "writer": self.writer,
        }
        fields |= {"pid": os.getpid(), "pids_of": _pid_space()}
        with contextlib.suppress(OSError):  # The writers of real results report a full disk.
            if not self.lost.is_set():
                self.run.write("state", fields | {"time": time.time()})


def is_alive(state: dict[str, Any] | None) -> bool:
    if state is None or state["status"] != "running" or time.time() - state["time"] >= SILENCE_SECONDS:
        return False
    if not (_pid_space() and state.get("pids_of") == _pid_space() and isinstance(state.get("pid"), int)):
        return True
    try:  # On the writer's own machine there is no need to wait for the silence.
        return psutil.Process(state["pid"]).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return psutil.pid_exists(state["pid"])  # Another user's process may be hidden.


@functools.cache
def _pid_space() -> str:
    """The same for two processes only if they mean the same by a pid: one boot of a Linux machine, one container."""
    with contextlib.suppress(OSError):
        return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {Path('/proc/self/ns/pid').readlink()}"
    return ""


@contextlib.contextmanager
def every(seconds: float, action: Callable[[], None]) -> Iterator[None]:
    """Repeats `action` in a thread for the length of the block."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(seconds):
            try:
                with remote.impatient(), contextlib.suppress(remote.StorageError):
                    action()
            except Exception:
                traceback.print_exc()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@contextlib.contextmanager
def exclusive(run: Run) -> Iterator[threading.Event]:
    """The event is set if another command takes the run over, which only a long silence in an object store allows."""
    if not storage.is_local(run.root):
        ticket = _Ticket(run)
        try:
            with every(BEAT_SECONDS, ticket.renew):
                yield ticket.lost
        finally:
            with remote.impatient(), contextlib.suppress(OSError):
                ticket.give_back()
        return
    run.root.mkdir(parents=True, exist_ok=True)
    with Path(run.lock.path).open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # The system releases it however the process ends.
        except BlockingIOError:
            raise taken(run) from None
        yield threading.Event()


class _Ticket:
    """A lock for object stores. Writers hold numbered objects, and the store lets only one create the next number.

    A holder keeps rewriting its object, and empties it when done. No clocks are compared.
    """

    def __init__(self, run: Run) -> None:
        self.run, self.lost = run, threading.Event()
        self.number = self._wait_for_silence() + 1
        self.path = run.lock / str(self.number)
        signature = uuid.uuid4().hex.encode()
        self.path.fs.create(self.path.path, signature)
        if storage.read(self.path) != signature:  # A refusal may have been for our own first try.
            raise taken(run)

    def renew(self) -> None:
        storage.write_atomically(self.path, uuid.uuid4().hex.encode())
        if self._latest()[0] > self.number:
            self.lost.set()

    def give_back(self) -> None:
        storage.write_atomically(self.path, b"")

    def _latest(self) -> tuple[int, int]:
        """The highest number, and its object's size."""
        return max(((int(name), size) for name, size in storage.sizes(self.run.lock).items()), default=(0, 0))

    def _wait_for_silence(self) -> int:
        first, deadline = None, time.monotonic() + SILENCE_SECONDS
        while True:
            number, size = self._latest()
            # state.json is the only sign of a writer from release 0.1.
            state = self.run.read("state")
            signs = number, storage.read(self.run.lock / str(number)) if size else b"", state
            if not (size or is_alive(state)) or time.monotonic() > deadline:
                return number
            if (first := first or signs) != signs:
                raise taken(self.run)
            time.sleep(BEAT_SECONDS / 2)


@contextlib.contextmanager
def running(run: Run, lost: threading.Event | None = None) -> Iterator[State]:
    """Keeps state.json current, and records how the block ended."""
    state = State(run, lost or threading.Event())
    state.save()
    try:
        with every(BEAT_SECONDS, state.save):
            yield state
        state.status, state.detail = "finished", ""
    except (Stopped, KeyboardInterrupt):
        state.status, state.detail = "stopped", ""
        raise
    except Exception as error:
        state.status, state.detail = "failed", str(error)
        raise
    finally:
        with contextlib.nullcontext() if state.status == "finished" else remote.impatient():
            state.save()


def taken(run: Run) -> RunError:
    state = run.read("state")
    writer = state.get("writer") if state and is_alive(state) else None
    return RunError(
        f"{run.root} is being trained by {writer or 'another command'}. Stop that first, or choose another --out."
    )
