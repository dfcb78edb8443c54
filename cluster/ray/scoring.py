"""Scoring on the pool: beside a run's training, or for `evaluate`."""

import contextlib
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import wait

from t2igan.cluster.background import in_background
from t2igan.cluster.errors import Stopped
from t2igan.cluster.evaluation.chunks import Extract
from t2igan.cluster.evaluation.collector import Collector
from t2igan.cluster.evaluation.scorekeeper import Scorekeeper
from t2igan.cluster.ray.connection import connected
from t2igan.cluster.run import lease
from t2igan.cluster.run.config.evaluation import EvalConfig
from t2igan.cluster.run.directory import Run
from t2igan.shards.dataset import Dataset


@contextlib.contextmanager
def pool_on_cluster(address: str, config: EvalConfig) -> Iterator[Extract]:
    with connected(address):
        from t2igan.cluster.ray.pool import scoring_pool

        with scoring_pool(f"t2igan-{uuid.uuid4().hex[:12]}", config) as extract:
            yield extract


@contextlib.contextmanager
def scoring_beside(
    run: Run, dataset: Dataset, state: lease.State, stop: threading.Event, gpus_taken: int, say: Callable[[str], None]
) -> Iterator[None]:
    """Scores snapshots as the block writes them, and afterwards those that are left."""
    if not (config := run.config().eval).every:
        yield
        return

    from t2igan.cluster.ray.placement import Training
    from t2igan.cluster.ray.pool import scoring_pool

    training_over, abandoned = threading.Event(), threading.Event()

    def report(text: str, *_: float) -> None:
        if training_over.is_set():
            state.detail = f"scoring: {text}"

    with scoring_pool(f"t2igan-{run.key}", config, Training(run, gpus_taken, training_over)) as extract:
        scorekeeper = Scorekeeper(run, dataset, Collector(extract, report), say)
        scoring = in_background(lambda: scorekeeper.follow(training_over, abandoned))
        try:
            yield
            state.detail = "scoring"
            training_over.set()
            while not wait([scoring], timeout=0.25).done:
                if stop.is_set():
                    raise Stopped
            state.detail = ""
            scoring.result()
        finally:
            abandoned.set()
