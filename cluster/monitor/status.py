"""How a run is doing, from its directory alone. The progress line, `status` and Prometheus all show this."""

import datetime
import time
from dataclasses import dataclass, field

from t2igan.cluster.monitor.metrics import main_losses
from t2igan.cluster.run import lease, ranking
from t2igan.cluster.run.directory import Run
from t2igan.cluster.run.journal import Line

STALE_SECONDS = 10


@dataclass(frozen=True)
class Status:
    run: str
    status: str  # running, finished, stopped, failed, or dead: its writer vanished
    detail: str
    phase: str | None
    step: int
    steps: int  # Expected in this phase; 0 until the workers know.
    workers: int
    images_per_second: float | None
    seconds_left: float | None  # In this phase.
    restarts: int
    checkpoint_time: float | None
    unscored: list[int]
    failed_scores: list[int]
    latest_score: Line | None
    best_score: Line | None
    best_snapshot: str | None  # Its folder.
    metrics: Line | None
    notices: list[str]  # From the workers.
    damaged: list[str] = field(default_factory=list)  # Files that the next `resume` rebuilds.

    @property
    def throughput(self) -> str:
        rate = self.images_per_second
        return f"{rate:.{2 if rate < 10 else 0}f} images/s" if rate else "-"

    def summary(self) -> str:
        parts = [f"{self.phase} step {self.step}/{self.steps or '?'}"] if self.phase else []
        if self.images_per_second:
            parts.append(self.throughput)
        if self.metrics and self.metrics["phase"] == self.phase and (losses := main_losses(self.metrics)):
            parts.append(" ".join(["loss", *(f"{name[0].upper()} {loss:.3g}" for name, loss in losses.items())]))
        if self.seconds_left:
            parts.append(f"{datetime.timedelta(seconds=round(self.seconds_left))} left")
        if self.latest_score:
            parts.append(f"FID {self.latest_score['fid']:.1f} at step {self.latest_score['step']}")
        return ", ".join(parts + ([self.detail] if self.detail else []))

    def table(self) -> str:
        def scored(score: Line | None) -> str:
            return f"step {score['step']}: {describe_score(score)}" if score else "none"

        rows = {
            "status": f"{self.status} ({self.detail})" if self.detail else self.status,
            "phase": self.phase or "not started",
            "step": f"{self.step} of {self.steps or '?'}",
            "workers": self.workers,
            "throughput": self.throughput,
            "time left": datetime.timedelta(seconds=round(self.seconds_left)) if self.seconds_left else "-",
            "restarts": self.restarts,
            "latest score": scored(self.latest_score),
            "best score": scored(self.best_score),
            "best snapshot": self.best_snapshot or "none",
            "to score": ", ".join(map(str, self.unscored)) or "none",
            "failed scores": ", ".join(map(str, self.failed_scores)) or "none",
        }
        if self.damaged:
            rows["damaged"] = f"{', '.join(self.damaged)} (`t2igan resume` rebuilds what it can)"
        return "\n".join(f"{name:<15}{value}" for name, value in rows.items())


def describe_score(score: Line) -> str:
    if "failed" in score:
        return f"scoring failed: {score['failed']}"
    caveat = f"; {score['warning']}" if "warning" in score else ""
    measured = f"FID {score['fid']:.2f}, IS {score['is']:.2f} ± {score['is_std']:.2f}"
    return f"{measured} ({score['extractor']}, {score['samples']} samples{caveat})"


def read_status(run: Run, look_for_damage: bool = False) -> Status:
    config, state, progress = run.config(), run.read("state"), run.read("progress") or {}
    status = state["status"] if state else "stopped"
    if status == "running" and not lease.is_alive(state):
        status = "dead"
    scores, snapshots = run.scores.read(), run.snapshots.steps()
    best = ranking.best_score(scores, snapshots)
    good = [score for score in scores if "failed" not in score]
    length = config.encoder if progress.get("phase") == "encoder" else config.train
    steps = min(filter(None, (length.steps, progress.get("steps"))), default=0)
    step = progress.get("step", 0)
    step = min(step, steps or step)  # A killed run may have been further, and then told to end sooner.
    speed = progress.get("steps_per_second")
    if status == "running" and time.time() - progress.get("time", 0) > STALE_SECONDS:
        speed = None  # No workers are running just now.
    return Status(
        run=run.name,
        status=status,
        detail=state["detail"] if state and status != "dead" else "",
        phase=progress.get("phase"),
        step=step,
        steps=steps,
        workers=progress.get("workers", 0),
        images_per_second=speed and speed * progress["batch_size"],
        seconds_left=(steps - step) / speed if speed and steps and status == "running" else None,
        restarts=state["restarts"] if state else 0,
        checkpoint_time=progress.get("checkpoint_time"),
        unscored=sorted(set(snapshots) - {score["step"] for score in scores}) if config.eval.every else [],
        failed_scores=[score["step"] for score in scores if "failed" in score],
        latest_score=good[-1] if good else None,
        best_score=best,
        best_snapshot=str(run.best_among(snapshots, best)) if snapshots else None,
        metrics=run.metrics.last(),
        notices=progress.get("notices", []),
        damaged=run.damaged_files() if look_for_damage else [],
    )
