"""What happens by the clock: progress reports, timed checkpoints, requests to stop, and noticing a hang."""

import contextlib
import faulthandler
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import distributed

from t2igan.cluster.run import lease
from t2igan.cluster.run.config import RunConfig
from t2igan.cluster.run.config.length import Done
from t2igan.cluster.run.directory import Run
from t2igan.cluster.trainer.phases import Phase
from t2igan.cluster.trainer.ranks import Ranks

SPEED_WINDOW_STEPS = 50


class Timekeeper:
    def __init__(self, run: Run, config: RunConfig, ranks: Ranks, must_leave: Callable[[], bool]) -> None:
        self.run, self.config, self.ranks, self.must_leave = run, config, ranks, must_leave
        self.done = Done()
        self.notices: list[str] = []
        self._phase: Phase | None = None
        self._agreed_seconds = self._zero_time = 0.0
        self.checkpoint_time = time.time()  # When the last one was safely stored.
        self._checkpoint_asked = time.monotonic()
        self._step_times: deque[float] = deque(maxlen=SPEED_WINDOW_STEPS)
        self._stop_wanted = False
        self._watchdog_armed = 0.0
        self._vote: tuple[Any, torch.Tensor] | None = None

    @contextlib.contextmanager
    def beating(self) -> Iterator[None]:
        self._arm_watchdog()
        try:
            with lease.every(1.0, self._beat):
                yield
        finally:
            faulthandler.cancel_dump_traceback_later()
            self._beat()

    def say(self, notice: str) -> None:
        """The leader's notices reach the user's terminal, and the others' the log."""
        if self.ranks.leads:
            self.notices = [*self.notices, notice]
        else:
            print(f"Worker {self.ranks.rank}: {notice}", file=sys.stderr)

    def begin(self, phase: Phase, done: Done) -> None:
        self._step_times.clear()
        self._vote = None
        self._agreed_seconds, self._zero_time = done.seconds, time.monotonic() - done.seconds
        self.done, self._phase = done, phase

    def after_step(self, step: int) -> tuple[bool, bool, float]:
        """Whether to stop, whether a checkpoint is due, and the training time: the same answers on every rank.

        Several ranks vote now and read the result a step later, so that no step waits for the vote.
        """
        self._step_times.append(now := time.monotonic())
        if now - self._watchdog_armed > 1:
            self._arm_watchdog()
        seconds = now - self._zero_time
        if self.ranks.count == 1:
            return self._stop_wanted, self._is_checkpoint_due(now), seconds

        stop = due = False
        if self._vote:
            self._vote[0].wait()
            stop, due, self._agreed_seconds = self._vote[1].numpy().tolist()
        if due:
            self.checkpoint_begun()
        ballot = torch.tensor([self._stop_wanted, self._is_checkpoint_due(now), seconds], dtype=torch.float64)
        self._vote = distributed.all_reduce(ballot, distributed.ReduceOp.MAX, self.ranks.hosts, async_op=True), ballot
        return bool(stop), bool(due), self._agreed_seconds

    def _is_checkpoint_due(self, now: float) -> bool:
        return now - self._checkpoint_asked > 60 * self.config.checkpoint.minutes

    def checkpoint_begun(self) -> None:
        self._checkpoint_asked = time.monotonic()

    def _arm_watchdog(self) -> None:
        """It prints every thread's stack and ends the process, even from inside a collective that never returns."""
        self._watchdog_armed = time.monotonic()
        faulthandler.dump_traceback_later(self.config.train.stall_seconds + 1, exit=True, file=sys.__stderr__ or 2)

    def _beat(self) -> None:
        with contextlib.suppress(OSError):  # Storage that is full or away is reported by the checkpoint writer.
            self._stop_wanted = self._stop_wanted or self.must_leave()
            if self.ranks.leads:
                self._stop_wanted = self._stop_wanted or self.run.stop_request.exists()
                if self._phase:
                    self.run.write("progress", self._progress(self._phase, self.done))

    def _progress(self, phase: Phase, done: Done) -> dict[str, Any]:
        times = self._step_times.copy()
        seconds_a_step = (times[-1] - times[0]) / (len(times) - 1) if len(times) > 1 else None
        return {
            "phase": phase.name,
            "step": done.step,
            "steps": phase.expected_steps(done, seconds_a_step),
            "share": phase.length.share(done),
            "batch_size": phase.batch_size,
            "workers": self.ranks.count,
            "steps_per_second": seconds_a_step and 1 / seconds_a_step,
            "notices": self.notices,
            "checkpoint_time": self.checkpoint_time,
            "time": time.time(),
        }
