"""What one command asks of a run."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from t2igan.cluster.run import admission, lease
from t2igan.cluster.run.config import RunConfig
from t2igan.cluster.run.directory import Run
from t2igan.cluster.run.journal import Line
from t2igan.cluster.run.warm_start import Origin
from t2igan.shards.dataset import Dataset


@dataclass(frozen=True)
class Launch:
    run: Run
    config: RunConfig
    dataset: Dataset
    origin: Origin = None
    source: Line | None = None  # What the settings came from.
    notice: str = ""

    def admitted(self, say: Callable[[str], None]) -> AbstractContextManager[lease.State]:
        if self.notice:
            say(self.notice)
        return admission.admitted(self.run, self.config, self.dataset, self.origin, say, self.source)
