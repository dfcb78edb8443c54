"""Keeps a run's workers going: restarts them after a fault, and follows the size of the cluster."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait

from ray.autoscaler.sdk import request_resources

from t2igan.cluster.errors import RunError, Stopped
from t2igan.cluster.ray import nodes
from t2igan.cluster.ray.workers import WorkersFailed, train_on_workers
from t2igan.cluster.run import admission, lease
from t2igan.cluster.run.directory import Run


def in_background[T](work: Callable[[], T]) -> Future[T]:
    """In a thread that, unlike an executor's, does not keep an interrupted program from ending."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class Supervisor:
    def __init__(
        self, run: Run, state: lease.State, on_gpu: bool, stop: threading.Event, say: Callable[[str], None]
    ) -> None:
        self.run, self.config, self.state = run, run.config().train, state
        self.on_gpu, self.stop, self.say = on_gpu, stop, say
        self._asked_autoscaler = False

    def train(self) -> None:
        """Returns when the last step is saved."""
        failures, saved_before = 0, self._saved()
        try:
            while not self.run.is_trained():
                try:
                    self._attempt(self._wait_for_workers())
                except WorkersFailed as failure:
                    failures, saved_before = (failures + 1 if self._saved() == saved_before else 1), self._saved()
                    if failures > self.config.max_restarts:
                        raise RunError(
                            f"The workers keep failing: {failure}\nThe details are in {self.run.log}."
                        ) from failure
                    self.say(f"A worker failed: {failure}")
                if not self.run.is_trained():
                    self._leave_if_asked()
                    self.state.restarts += 1
                    admission.set_aside_damaged_checkpoints(self.run, self.say)
        finally:
            if self._asked_autoscaler:
                request_resources(bundles=[])

    def _saved(self) -> dict[str, int | None]:
        return {name: series.latest() for name, series in self.run.checkpoints.items()}

    def _leave_if_asked(self) -> None:
        if self.stop.is_set():
            raise Stopped

    def _fitting(self) -> int:
        count = nodes.workers_that_fit(self.config, self.on_gpu)
        if count < self.config.workers and not self._asked_autoscaler:
            self._asked_autoscaler = True
            request_resources(bundles=[{"CPU": 1, "GPU": 1} if self.on_gpu else {"CPU": 1}] * self.config.workers)
        return count

    def _wait_for_workers(self) -> int:
        while True:
            self._leave_if_asked()
            count, free = self._fitting(), nodes.free_slots(self.on_gpu)
            if 0 < count <= free:
                return count
            self.state.detail = (
                f"waiting for {nodes.describe(count or self.config.min_workers, self.on_gpu)}, {free} free"
            )
            self.stop.wait(0.25)

    def _attempt(self, count: int) -> None:
        """Returns when the workers have finished, or have saved and stopped."""
        saved = [f" from {name} step {step}" for name, step in self._saved().items() if step]
        resumed = saved[-1] if saved else ""
        self.say(f"Training on {count} {'GPU' if self.on_gpu else 'CPU'} worker{'s' * (count > 1)}{resumed}.")
        self.state.detail = "starting workers"
        self.run.stop_request.unlink(missing_ok=True)
        before, started, asked = self.run.read("progress"), False, False
        attempt = in_background(lambda: train_on_workers(self.run, count, self.on_gpu))
        while not wait([attempt], timeout=0.5).done:
            if not started and self.run.read("progress") != before:
                started, self.state.detail = True, ""
            if not started:
                self._leave_if_asked()  # Nothing is lost yet.
            elif not asked and (self.stop.is_set() or self._can_grow(count)):
                asked, self.state.detail = True, "saving a checkpoint"
                self.run.stop_request.write_bytes(b"")
        self.state.detail = ""
        self.run.stop_request.unlink(missing_ok=True)
        attempt.result()

    def _can_grow(self, count: int) -> bool:
        return count < self.config.workers and 0 < self._fitting() - count <= nodes.free_slots(self.on_gpu)
