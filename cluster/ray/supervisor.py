"""Keeps a run's workers going: restarts them after a fault, and follows the size of the cluster."""

import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import wait

from t2igan.cluster.background import in_background
from t2igan.cluster.errors import RunError, Stopped
from t2igan.cluster.ray.room import Room
from t2igan.cluster.ray.workers import NoRoom, WorkersFailed, attempts
from t2igan.cluster.run import lease, repair
from t2igan.cluster.run.directory import Run
from t2igan.shards import storage


class Supervisor:
    def __init__(
        self, run: Run, state: lease.State, on_gpu: bool, stop: threading.Event, say: Callable[[str], None]
    ) -> None:
        self.run, self.config, self.state = run, run.config().train, state
        self.on_gpu, self.stop, self.say = on_gpu, stop, say
        self.room = Room(self.config, on_gpu)

    def train(self) -> None:
        """Returns when the last step is saved."""
        failures, saved_before = 0, self._saved()
        with contextlib.closing(self.room), attempts(self.run, self.on_gpu) as train_on:
            while not self.run.is_trained():
                try:
                    self._attempt(train_on, self._wait_for_workers())
                except NoRoom:
                    continue
                except WorkersFailed as failure:
                    failures, saved_before = (failures + 1 if self._saved() == saved_before else 1), self._saved()
                    if failures > self.config.max_restarts:
                        raise RunError(
                            f"The workers keep failing: {failure}\nThe details are in {storage.locate(self.run.log)}."
                        ) from failure
                    self.say(f"A worker failed: {failure}")
                if not self.run.is_trained():
                    self._leave_if_asked()
                    self.state.restarts += 1
                    repair.saved_steps(self.run, self.say)

    def _saved(self) -> dict[str, int | None]:
        return {name: series.latest() for name, series in self.run.checkpoints.items()}

    def _leave_if_asked(self) -> None:
        if self.stop.is_set():
            raise Stopped

    def _wait_for_workers(self) -> int:
        while not (count := self.room.for_more_than(0)):
            self._leave_if_asked()
            self.state.detail = self.room.describe_wait()
            self.stop.wait(0.25)
        self._leave_if_asked()
        self.room.close()
        return count

    def _attempt(self, train_on: Callable[[int], None], count: int) -> None:
        """Returns when the workers have finished, or have saved and stopped."""
        saved = [f" from {name} step {step}" for name, step in self._saved().items() if step]
        resumed = saved[-1] if saved else ""
        self.say(f"Training on {count} {'GPU' if self.on_gpu else 'CPU'} worker{'s' * (count > 1)}{resumed}.")
        self.state.detail = "starting workers"
        self.run.stop_request.unlink(missing_ok=True)
        root, before, started, asked = self.run.root, self.run.read("progress"), False, False
        attempt = in_background(lambda: train_on(count))
        while not wait([attempt], timeout=0.5).done:
            if self.state.lost.is_set():
                raise lease.taken(self.run)
            if not started and self.run.read("progress") != before:
                started, self.state.detail = True, ""
            if not started:
                self._leave_if_asked()  # Nothing is lost yet.
            elif not asked and (self.stop.is_set() or self.room.for_more_than(count)):
                asked, self.state.detail = True, "saving a checkpoint"
                storage.write_atomically(self.run.stop_request, b"")
        self.state.detail = ""
        self.run.stop_request.unlink(missing_ok=True)
        if started or self.run.root == root:  # Else the workers looked for it under its old name.
            attempt.result()
