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
from t2igan.cluster.run.directory import PhaseName, Run
from t2igan.cluster.trainer.ranks import Ranks

SPEED_WINDOW_STEPS = 50


class Timekeeper:
    def __init__(self, run: Run, config: RunConfig, ranks: Ranks, must_leave: Callable[[], bool]) -> None:
        self.run, self.config, self.ranks, self.must_leave = run, config, ranks, must_leave
        self.progress: dict[str, Any] = {}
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

    def begin(self, phase: PhaseName, step: int, batch_size: int) -> None:
        self.progress = {"phase": phase, "step": step, "batch_size": batch_size, "workers": self.ranks.count}
        self._step_times.clear()

    def after_step(self, step: int) -> tuple[bool, bool]:
        """Whether to stop, and whether a checkpoint is due: the same answers on every rank.

        The ranks vote now and read the result a step later, so that no step waits for the vote.
        """
        self._step_times.append(now := time.monotonic())
        seconds = now - self._step_times[0]
        speed = (len(self._step_times) - 1) / seconds if seconds else None
        self.progress = self.progress | {"step": step, "steps_per_second": speed}
        if now - self._watchdog_armed > 1:
            self._arm_watchdog()

        stop = due = False
        if self._vote:
            self._vote[0].wait()
            stop, due = map(bool, self._vote[1].numpy())
        if due:
            self.checkpoint_begun()
        ballot = torch.tensor([self._stop_wanted, now - self._checkpoint_asked > 60 * self.config.checkpoint.minutes])
        ballot = ballot.int()
        self._vote = distributed.all_reduce(ballot, group=self.ranks.hosts, async_op=True), ballot
        return stop, due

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
                if self.progress:
                    self.run.write(
                        "progress", self.progress | {"checkpoint_time": self.checkpoint_time, "time": time.time()}
                    )
