"""Writes to the run directory in the background, in the order asked."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from torch import Tensor

from t2igan.cluster.errors import RunError
from t2igan.cluster.run.directory import Run, Series
from t2igan.gan.files import bundle


class Saver:
    def __init__(self, run: Run) -> None:
        self.run = run
        self._thread = ThreadPoolExecutor(1, "saver")
        self._pending: deque[Future[None]] = deque()
        self._last_of_kind: dict[str, Future[None]] = {}
        self._failed = False

    def submit(self, write: Callable[[], None]) -> None:
        def guarded() -> None:
            # Nothing follows a failed write: a checkpoint vouches for the snapshot and metrics before it.
            if not self._failed:
                self._failed = True
                write()
                self._failed = False

        self._pending.append(self._thread.submit(guarded))

    def publish(
        self,
        series: Series,
        step: int,
        fields: dict[str, Any],
        tensors: dict[str, Tensor],
        kept: Callable[[list[int]], set[int]] = set,
    ) -> None:
        """Copies the tensors now. Once they are stored, removes the steps of the series that are not `kept`."""
        if before := self._last_of_kind.get(series.kind):
            before.exception()  # Waits, so that slow storage cannot pile copies up in memory.
        copies = bundle.host_copy(tensors)

        def write() -> None:
            series.publish(step, bundle.pack(series.kind, fields | {"step": step}, copies))
            copies.clear()
            steps = series.steps()
            for old in set(steps) - kept(steps):
                series.remove(old)

        self.submit(write)
        self._last_of_kind[series.kind] = self._pending[-1]

    def check(self, wait: bool = False) -> None:
        """Raises if a write has failed."""
        while self._pending and (wait or self._pending[0].done()):
            try:
                self._pending.popleft().result()
            except OSError as error:
                raise RunError(
                    f"Cannot write to {self.run.root}: {error.strerror or error}. What was saved before is whole.\n"
                    "Mend that, then run the same command to go on."
                ) from error
