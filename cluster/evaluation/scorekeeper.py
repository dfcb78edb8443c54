"""Scores a run's snapshots as they appear, marks the best, and prunes the rest."""

import threading
import traceback
from collections.abc import Callable

from t2igan.cluster.errors import USER_ERRORS
from t2igan.cluster.evaluation.evaluator import Evaluator
from t2igan.cluster.monitor.status import describe_score
from t2igan.cluster.run.directory import Run
from t2igan.cluster.run.journal import Line
from t2igan.shards.dataset import Dataset

ATTEMPTS = 3
PROTOCOL = ("extractor", "extractor_sha256", "samples", "real_samples", "data", "split", "resolution", "seed")


def protocol(score: Line) -> tuple[object, ...]:
    """Two FIDs can be compared only if this is equal."""
    return tuple(score.get(key) for key in PROTOCOL)


class Scorekeeper:
    """Works from the run directory alone, so a restarted run scores what it missed and what failed."""

    def __init__(self, run: Run, dataset: Dataset, evaluator: Evaluator, say: Callable[[str], None]) -> None:
        self.run, self.config, self.dataset, self.evaluator, self.say = run, run.config(), dataset, evaluator, say
        self.scores = {score["step"]: score for score in run.scores.read()}
        self._settled = {step for step, score in self.scores.items() if "failed" not in score}

    def waiting(self) -> list[int]:
        return sorted(set(self.run.snapshots.steps()) - self._settled)

    def follow(self, training_over: threading.Event, abandoned: threading.Event) -> None:
        """Returns when training is over and no snapshot waits."""
        while not abandoned.is_set() and not training_over.wait(1.0):
            try:
                self._catch_up(abandoned)
            except Exception:  # Storage may be away for a moment. If it still is at the end, that raises.
                traceback.print_exc()
        self._catch_up(abandoned)
        if not abandoned.is_set():
            self._mark_best_and_prune()

    def _catch_up(self, abandoned: threading.Event) -> None:
        for step in self.waiting():
            score = self._score(step, abandoned)
            if abandoned.is_set():
                return
            self._record(score)

    def _score(self, step: int, abandoned: threading.Event) -> Line:
        config, reason = self.config.eval, ""
        for attempt in range(ATTEMPTS):
            if abandoned.wait(attempt):
                break
            try:
                return self.evaluator.score_snapshot(
                    self.run.snapshots[step], self.dataset, config.samples, config.measures
                )
            except Exception as error:  # Training goes on, whatever went wrong here.
                traceback.print_exc()
                reason = str(error) if isinstance(error, USER_ERRORS) else repr(error)[:300]
        return {"step": step, "fid": None, "is": None, "extractor": config.extractor, "samples": 0, "failed": reason}

    def _record(self, score: Line) -> None:
        self.scores[score["step"]] = score
        self.run.scores.replace(self.scores[step] for step in sorted(self.scores))
        self._settled.add(score["step"])
        self._mark_best_and_prune()
        self.say(f"step {score['step']}: {describe_score(score)}")

    def _mark_best_and_prune(self) -> None:
        steps = self.run.snapshots.steps()
        good = [self.scores[step] for step in steps if step in self.scores and "failed" not in self.scores[step]]
        if not good:
            return
        best = {protocol(score): score for score in sorted(good, key=lambda score: (-score["fid"], score["step"]))}
        self.run.write("best", best[protocol(good[-1])])
        kept = {*steps[-self.config.checkpoint.keep_snapshots :], *(score["step"] for score in best.values())}
        for score in good:
            if score["step"] not in kept:
                self.run.snapshots.remove(score["step"])
