"""What a check says of a run."""

import dataclasses
from dataclasses import dataclass, field

from t2igan.cluster.check.findings import Agreement


@dataclass(frozen=True)
class PhaseForecast:
    name: str
    steps: int
    hours: float
    images_per_second: float
    start_seconds: float
    precision: str
    fast_paths: list[str]
    gradients: list[Agreement]


@dataclass(frozen=True)
class ScoringForecast:
    place: str
    scores: int
    seconds_each: float
    seconds_after_training: float


@dataclass(frozen=True)
class Report:
    """What a problem kept from being measured is None."""

    problems: list[str] = field(default_factory=list)  # Each with its mend. Empty when the run can start.
    warnings: list[str] = field(default_factory=list)  # The run would work, but more slowly than it could.
    workers: int | None = None
    device: str | None = None
    batch_size: int | None = None
    group_size: int | None = None
    groups: int | None = None
    passes: int | None = None  # The groups that a worker takes in a step.
    steps: int | None = None
    epochs: float | None = None
    hours: float | None = None  # Of the whole command, from where the run now is.
    images_per_second: float | None = None
    peak_memory_gb: float | None = None  # Of one worker.
    disk_gb: float | None = None
    all_reduce_share: float | None = None
    transports: list[str] = field(default_factory=list)
    slowest_rank: int | None = None
    slowest_host: str | None = None
    slowest_by: float | None = None  # Its step against the median rank's.
    phases: list[PhaseForecast] = field(default_factory=list)
    scoring: ScoringForecast | None = None

    def with_problems(self, *problems: str) -> "Report":
        return dataclasses.replace(self, problems=[*self.problems, *problems])

    def table(self) -> str:
        if self.hours is None or self.workers is None:
            return ""
        rows = [
            ("workers", f"{self.workers} × {self.device}"),
            ("batch", f"{self.batch_size}: {self.groups} × {self.group_size}, {self.passes} a worker"),
            ("length", f"{self.steps} steps, {self.epochs:.1f} epochs"),
        ]
        for phase in self.phases:
            how = ", ".join([phase.precision, *phase.fast_paths])
            speed = f"{phase.images_per_second:.{2 if phase.images_per_second < 10 else 0}f} images/s"
            rows.append((phase.name, f"{phase.steps} steps, {duration(3600 * phase.hours)}, {speed} ({how})"))
            rows += [
                ("  gradient", f"{each.network}: cosine {each.cosine:.4f}, norm × {each.norm_ratio:.3f} of plain fp32")
                for each in phase.gradients
            ]
        if self.workers > 1:
            rows += [
                ("all-reduce", f"{self.all_reduce_share:.0%} of a step, by {' and '.join(self.transports)}"),
                ("slowest rank", f"{self.slowest_rank} on {self.slowest_host}, {self.slowest_by:.2f} × the median"),
            ]
        rows += [
            ("scoring", self._scoring()),
            ("peak memory", f"{self.peak_memory_gb:.1f} GB a worker"),
            ("disk", f"{self.disk_gb:.2f} GB"),
            ("expected time", duration(3600 * self.hours)),
        ]
        return "\n".join(f"{name:<15}{value}" for name, value in rows)

    def _scoring(self) -> str:
        if not (scoring := self.scoring):
            return "none"
        each, after = duration(scoring.seconds_each), duration(scoring.seconds_after_training)
        return f"{scoring.scores} × {each} on {scoring.place}; it ends {after} after training"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
