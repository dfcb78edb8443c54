"""From a request to the features that its measures need, chunk by chunk."""

import contextlib
import functools
import io
import json
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from upath import UPath

from t2igan.cluster.errors import RunError
from t2igan.cluster.evaluation.chunks import Chunk, Extract, Findings, Images, Pairs
from t2igan.cluster.evaluation.request import Request
from t2igan.gan.scores.distances import Gaussian
from t2igan.gan.scores.judges import Judge
from t2igan.gan.scores.measure import Evidence, Features
from t2igan.gan.scores.statistics import Statistics
from t2igan.shards import storage

CHUNK_IMAGES = 32
FEATURES_VERSION = 2  # Raise it when cached features would come out differently.

Report = Callable[[str, float, float], None]  # What is going on, how much is done, and of how much.
Keep = Callable[[int, np.ndarray, str], None]  # Takes each image's number, pixels and caption.


class Collector:
    def __init__(self, extract: Extract, report: Report = lambda *_: None) -> None:
        self.extract, self.report = extract, report

    def evidence(self, request: Request, keep: Keep | None = None) -> dict[str, Evidence]:
        """For each of the request's measures."""
        measures, real, statistics = request.measures.values(), {}, None
        if isinstance(request.real, Statistics):
            statistics = Gaussian.from_covariance(request.real.mean, request.real.covariance)
        else:
            real = self.real(request.real, request.resolved(j for measure in measures for j in measure.real))
        examples = {kind: self.real(pairs, request.resolved(kind.judges)) for kind, pairs in request.examples.items()}
        judges = request.resolved(judge for measure in measures for judge in measure.scored)
        scored = _merged(self.features(request.scored, judges, "scored", keep=keep))
        return {
            name: Evidence(scored, real, {kind.split: examples[kind] for kind in measure.examples}, statistics)
            for name, measure in request.measures.items()
        }

    def real(self, images: Images, judges: list[Judge]) -> Features:
        """Cached by content, for each judge apart."""
        content = _content(images)
        paths = {judge.name: _cache_file(judge, content) for judge in judges if judge.checksums}
        found = {name: features for name, path in paths.items() if (features := _read(path))}
        if missing := [judge for judge in judges if judge.name not in found]:
            made = self.features(images, missing, "real")
            for name in made.keys() & paths.keys():
                _write(paths[name], made[name])
            found |= made
        return _merged(found)

    def features(
        self,
        images: Images,
        judges: list[Judge],
        label: str,
        numbers: Sequence[int] | None = None,
        keep: Keep | None = None,
    ) -> Findings:
        """By judge."""
        numbers = range(len(images)) if numbers is None else numbers
        starts, count = range(0, len(numbers), CHUNK_IMAGES), len(numbers)
        chunks = [Chunk.of(images, numbers[start : start + CHUNK_IMAGES], judges, bool(keep)) for start in starts]
        whole: Findings = {}
        for start, chunk, part in zip(starts, chunks, self.extract(chunks), strict=True):
            end = start + len(chunk.numbers)
            if keep:
                for image in zip(chunk.numbers, part["shown"]["pixels"], part["shown"]["captions"], strict=True):
                    keep(*image)
            for judge in judges:
                columns = whole.setdefault(judge.name, {})
                for name, values in (part.get("pairs", {}) | part[judge.name]).items():
                    if not np.isfinite(values).all():
                        raise RunError(f"{judge.name} gave non-finite features. Are its weights damaged?")
                    if name not in columns:
                        columns[name] = np.empty((count, *values.shape[1:]), values.dtype)
                    columns[name][start:end] = values
            self.report(f"{end}/{count} {label} images", end, count)
        return whole


def in_this_process(batch_size: int | None = None) -> Extract:
    """Loads nothing until it is first used, so that mistakes are found before torch is imported."""

    @functools.cache
    def worker() -> Callable[[Chunk], Findings]:
        from t2igan.cluster.evaluation.features import FeatureWorker

        return FeatureWorker(batch_size)

    return lambda chunks: map(worker(), chunks)


def _merged(by_judge: Findings) -> Features:
    return {name: values for features in by_judge.values() for name, values in features.items()}


def _content(images: Images) -> list[object]:
    if isinstance(images, Pairs):
        return [images.shards.fingerprint, images.split, images.resolution, images.count]
    return [storage.sha256(Path(path).read_bytes()) for path in images]


def _cache_file(judge: Judge, content: list[object]) -> UPath:
    key = json.dumps([FEATURES_VERSION, judge.name, judge.checksums, content])
    return storage.cache_folder("features") / f"{storage.sha256(key.encode())}.npz"


def _read(path: UPath) -> Features | None:
    with contextlib.suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(path.path) as stored:
        return dict(stored)
    return None


def _write(path: UPath, features: Features) -> None:
    np.savez(content := io.BytesIO(), allow_pickle=False, **features)
    with contextlib.suppress(OSError):  # A full or read-only cache is no reason to lose a score.
        storage.write_atomically(path, content.getvalue())
