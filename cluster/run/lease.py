"""One writer a run, and that writer's sign of life."""

import contextlib
import fcntl
import os
import socket
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from t2igan.cluster.errors import RunError, Stopped
from t2igan.cluster.run.directory import Run
from t2igan.shards import storage

BEAT_SECONDS = 2.0
SILENCE_SECONDS = 20.0


class State:
    """What state.json says. The writer changes the fields, and a thread saves them."""

    def __init__(self, run: Run) -> None:
        self.run = run
        before = run.read("state") or {}
        self.restarts: int = before.get("restarts", 0) + (before.get("status") == "running")
        self.status = "running"  # Then "finished", "stopped" or "failed".
        self.detail = "starting"
        self.writer = f"{socket.gethostname()}, process {os.getpid()}"

    def save(self) -> None:
        fields = {"status": self.status, "detail": self.detail, "restarts": self.restarts, "writer": self.writer}
        with contextlib.suppress(OSError):  # The writers of real results report a full disk.
            self.run.write("state", fields | {"time": time.time()})


def is_alive(state: dict[str, Any] | None) -> bool:
    return state is not None and state["status"] == "running" and time.time() - state["time"] < SILENCE_SECONDS


@contextlib.contextmanager
def every(seconds: float, action: Callable[[], None]) -> Iterator[None]:
    """Repeats `action` in a thread for the length of the block."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(seconds):
            try:
                action()
            except Exception:  # Storage that is away for a moment must not end the repetition.
                traceback.print_exc()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@contextlib.contextmanager
def exclusive(run: Run) -> Iterator[None]:
    if not storage.is_local(run.root):
        # An object store has no locks. A killed writer's last sign of life goes stale; a live one renews it.
        first = run.read("state")
        while is_alive(state := run.read("state")):
            if state != first:
                raise _taken(run)
            time.sleep(BEAT_SECONDS / 2)
        yield
        return
    run.root.mkdir(parents=True, exist_ok=True)
    with Path(run.lock.path).open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # The system releases it however the process ends.
        except BlockingIOError:
            raise _taken(run) from None
        yield


@contextlib.contextmanager
def running(run: Run) -> Iterator[State]:
    """Keeps state.json current, and records how the block ended."""
    state = State(run)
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
        state.save()


def _taken(run: Run) -> RunError:
    writer = (run.read("state") or {}).get("writer", "another process")
    return RunError(f"{run.root} is being trained by {writer}. Stop that first, or choose another --out.")
