"""Which of a run's scores is the best."""

from collections.abc import Collection, Iterable

from t2igan.cluster.run.journal import Line

PROTOCOL = ("extractor", "extractor_sha256", "samples", "real_samples", "data", "split", "resolution", "seed")


def protocol(score: Line) -> tuple[object, ...]:
    """Two FIDs can be compared only if this is equal."""
    return tuple(score.get(key) for key in PROTOCOL)


def best_scores(scores: Iterable[Line], steps: Collection[int]) -> list[Line]:
    """The best under each protocol, among the snapshots at `steps`. The protocol last used comes last."""
    groups: dict[tuple[object, ...], list[Line]] = {}
    for score in sorted(scores, key=lambda score: score["step"]):
        if score["step"] in steps and "failed" not in score:
            groups[protocol(score)] = [*groups.pop(protocol(score), []), score]
    return [min(group, key=lambda score: (score["fid"], -score["step"])) for group in groups.values()]


def best_score(scores: Iterable[Line], steps: Collection[int]) -> Line | None:
    return next(reversed(best_scores(scores, steps)), None)
