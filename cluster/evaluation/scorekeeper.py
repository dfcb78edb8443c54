"""Scores a run's snapshots as they appear, marks the best, and prunes the rest.

The best is chosen on the data's choice split. Only then is it scored on the test split, which so decides nothing.
"""

import threading
import time
import traceback
from collections.abc import Callable

from t2igan.cluster.errors import USER_ERRORS
from t2igan.cluster.evaluation.collector import Collector
from t2igan.cluster.evaluation.record import record
from t2igan.cluster.evaluation.request import conditions, of_snapshot
from t2igan.cluster.monitor.status import describe_score
from t2igan.cluster.run import ranking
from t2igan.cluster.run.directory import Run
from t2igan.cluster.run.journal import Line
from t2igan.shards.dataset import Dataset

ATTEMPTS = 3


class Backlog:
    """From the run directory alone, so a restarted run scores what it missed, what failed, and what is out of date."""

    def __init__(self, run: Run, dataset: Dataset) -> None:
        self.run, self.config, self.choice_split = run, run.config(), dataset.choice_split
        self.scores = {score["step"]: score for score in run.scores.read()}
        self._conditions = {
            split: conditions(dataset, self.config.eval, split, self.config.model.resolution)
            for split in (self.choice_split, "test")
        }

    def __bool__(self) -> bool:
        return bool(self.unscored() or self.untested())

    def unscored(self) -> list[int]:
        return [
            step for step in self.run.snapshots.steps() if not self._holds(self.scores.get(step), self.choice_split)
        ]

    def untested(self) -> Line | None:
        """The best snapshot's line, while that has no score on the test split."""
        best = self.best(self.run.snapshots.steps())
        return best if best and not self._holds(best.get("test"), "test") else None

    def comparable(self, steps: list[int]) -> list[Line]:
        return [self.scores[step] for step in steps if self._holds(self.scores.get(step), self.choice_split)]

    def best(self, steps: list[int]) -> Line | None:
        return ranking.best_score(self.comparable(steps), steps)

    def _holds(self, score: Line | None, split: str) -> bool:
        return score is not None and self._conditions[split].items() <= score.items()


class Scorekeeper:
    def __init__(self, run: Run, dataset: Dataset, collector: Collector, say: Callable[[str], None]) -> None:
        self.run, self.dataset, self.collector, self.say = run, dataset, collector, say
        self.backlog, self.config = Backlog(run, dataset), run.config()
        self._tried: set[int] = set()
        self._start = time.time()

    def follow(self, training_over: threading.Event, abandoned: threading.Event) -> None:
        """Returns when training is over and nothing is left to score."""
        while not abandoned.is_set() and not training_over.wait(1.0):
            try:
                if self._trainers_have_their_memory():
                    self._catch_up(abandoned)
            except Exception:  # Storage may be away for a moment. If it still is at the end, that raises.
                traceback.print_exc()
        self._catch_up(abandoned)
        if not abandoned.is_set():
            self._mark_best_and_prune()
            self._test_the_best(abandoned)

    def _trainers_have_their_memory(self) -> bool:
        """Until they take steps, a GPU that scoring may share looks emptier than it will be."""
        progress = self.run.read("progress") or {}
        return bool(progress.get("steps_per_second")) and progress["time"] > self._start

    def _catch_up(self, abandoned: threading.Event) -> None:
        for step in sorted(set(self.backlog.unscored()) - self._tried):
            score = self._score(step, self.backlog.choice_split, abandoned)
            if abandoned.is_set():
                return
            before = dict(self.backlog.scores.get(step, {}))
            earlier = before.pop("earlier", []) + [before] * (before.get("fid") is not None)
            self._record(score | ({"earlier": earlier} if earlier else {}))
            self._tried.add(step)
            self.say(f"step {step}: {describe_score(score)}")

    def _test_the_best(self, abandoned: threading.Event) -> None:
        if best := self.backlog.untested():
            score = self._score(best["step"], "test", abandoned)
            if abandoned.is_set():
                return
            if "failed" not in score:
                self._record(best | {"test": score})
            self.say(f"The best snapshot is of step {best['step']}. On the test split: {describe_score(score)}")

    def _score(self, step: int, split: str, abandoned: threading.Event) -> Line:
        config, cache_gb, reason = self.config.eval, self.config.data.cache_gb, ""
        for attempt in range(ATTEMPTS):
            if abandoned.wait(attempt):
                break
            try:
                request = of_snapshot(self.run.snapshots[step], self.dataset, config, split=split, cache_gb=cache_gb)
                return record(request, self.collector.evidence(request))
            except Exception as error:  # Training goes on, whatever went wrong here.
                traceback.print_exc()
                reason = str(error) if isinstance(error, USER_ERRORS) else repr(error)[:300]
        return {"step": step, "fid": None, "is": None, "extractor": config.extractor, "samples": 0, "failed": reason}

    def _record(self, score: Line) -> None:
        scores = self.backlog.scores | {score["step"]: score}
        self.run.scores.replace(scores[step] for step in sorted(scores))
        self.backlog.scores = scores
        self._mark_best_and_prune()

    def _mark_best_and_prune(self) -> None:
        """A snapshot goes only once another has beaten it under the same conditions."""
        steps = self.run.snapshots.steps()
        if best := self.backlog.best(steps):
            self.run.write("best", best)
            kept = {best["step"], *steps[-self.config.checkpoint.keep_snapshots :]}
            for step in {score["step"] for score in self.backlog.comparable(steps)} - kept:
                self.run.snapshots.remove(step)
