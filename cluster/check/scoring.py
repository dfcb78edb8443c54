"""How long a score takes, from a few images of the trial's snapshot."""

import time

import torch

from t2igan.cluster.check.findings import ScoringPlace, ScoringTrial
from t2igan.cluster.check.gradients import on_all_cores
from t2igan.cluster.evaluation.chunks import Chunk, Pairs
from t2igan.cluster.evaluation.collector import CHUNK_IMAGES
from t2igan.cluster.evaluation.features import FeatureWorker
from t2igan.cluster.evaluation.request import of_snapshot
from t2igan.cluster.trainer.phases import Worker
from t2igan.gan.scores.judges import Judge


def time_scoring(worker: Worker, place: ScoringPlace) -> ScoringTrial:
    """On the leader's GPU or CPU, in place of the replica's."""
    device = worker.ranks.device if place.on_gpu else torch.device("cpu")
    config, extract = worker.config, FeatureWorker(device=device)
    snapshot, split = worker.run.best_snapshot(), worker.dataset.choice_split
    request = of_snapshot(snapshot, worker.dataset, config.eval, split=split, cache_gb=config.data.cache_gb)
    measures, start_seconds = request.measures.values(), 0.0

    def seconds(images: object, judges: list[Judge]) -> float:
        nonlocal start_seconds
        assert isinstance(images, Pairs), "a run's scores are of shards"
        count = min(len(images), CHUNK_IMAGES if device.type == "cuda" else 2 * extract.batch_size)
        chunk, times = Chunk.of(images, range(count), request.resolved(judges)), [time.perf_counter()]
        for _ in "cold", "warm":
            extract(chunk)
            times.append(time.perf_counter())
        cold, warm = times[1] - times[0], times[2] - times[1]
        start_seconds += max(0, cold - warm)
        return warm / count * len(images)

    with on_all_cores():
        score = seconds(request.scored, [judge for measure in measures for judge in measure.scored])
        real = seconds(request.real, [judge for measure in measures for judge in measure.real])
        real += sum(seconds(pairs, list(kind.judges)) for kind, pairs in request.examples.items())
    return ScoringTrial(place, start_seconds, real, score)
