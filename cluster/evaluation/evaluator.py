"""From features to a score, with the record of how it was made."""

import contextlib
import functools
import io
import json
import zipfile
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from upath import UPath

from t2igan.cluster.errors import RunError
from t2igan.cluster.evaluation.request import Chunk, Extractor, Features, Network, Pairs
from t2igan.cluster.run.config.evaluation import Measure
from t2igan.cluster.run.journal import Line
from t2igan.gan.files import bundle, weights
from t2igan.gan.registry import read_model
from t2igan.gan.scores import alignment, distances
from t2igan.gan.scores.extractor_files import file_checksum
from t2igan.shards import storage
from t2igan.shards.dataset import Dataset
from t2igan.shards.sources.folder import Folder

Extract = Callable[[list[Chunk]], Iterable[Features]]  # In the chunks' order.

CHUNK_IMAGES = 32
MIN_MEANINGFUL_SAMPLES = 2048  # Below the features' width, their covariance is singular.
MAX_FITTING_PAIRS = 10_000
IMAGE_MEASURES: tuple[Measure, ...] = ("kid", "precision_recall")
FEATURES_VERSION = 1  # Raise it when cached features would come out differently.


class Evaluator:
    def __init__(
        self, extractor: Extractor, extract: Extract, report: Callable[[str, float, float], None] = lambda *_: None
    ) -> None:
        self.extractor, self.extract, self.report = extractor, extract, report

    def score_snapshot(
        self,
        snapshot: UPath,
        dataset: Dataset,
        samples: int,
        measures: Collection[Measure] = (),
        *,
        split: str = "test",
        resolution: int | None = None,
        seed: int = 0,
        statistics: Path | None = None,
    ) -> Line:
        fields = bundle.read_fields(snapshot, "snapshot")
        resolution = read_model(fields["model"]).size_or_finest(resolution)
        check_measures(measures, dataset, statistics)
        dataset.require_resolution(resolution)
        matcher = "damsm" if fields["text"]["kind"] == "damsm" else "clip"
        networks: set[Network] = {"inception"}
        if "clip_score" in measures or ("r_precision" in measures and matcher == "clip"):
            networks |= {"clip_image", "clip_text"}
        if "r_precision" in measures and matcher == "damsm":
            networks.add("damsm")
        if "vs" in measures:
            networks.add("clip_text")

        real = statistics or self._real(dataset, split, resolution, samples, {"inception"})
        generated = Pairs(str(dataset.root), split, resolution, str(snapshot), seed)
        fake = self._features(
            generated, samples, networks, "generated", fields["sha256"] + dataset.manifest.fingerprint
        )

        score = {"step": fields["step"], **self._image_measures(fake, real, measures)}
        if "r_precision" in measures:
            value = alignment.r_precision(fake[f"{matcher}_image"], fake[f"{matcher}_text"], _groups(fake))
            score |= {"r_precision": value, "r_precision_encoder": matcher}
        if "clip_score" in measures:
            score["clip_score"] = alignment.clip_score(fake["clip_image"], fake["clip_text"])
        if "vs" in measures:
            from t2igan.gan.scores.fitted import (
                VisualSemanticSpace,  # Only the fitted measures need torch in this process.
            )

            pairs = self._real(dataset, "train", resolution, MAX_FITTING_PAIRS, {"inception", "clip_text"})
            space = VisualSemanticSpace(pairs["inception"], pairs["clip_text"], _groups(pairs))
            score["vs"], score["vs_std"] = space.similarity(fake["inception"], fake["clip_text"])
        if "class_is" in measures:
            from t2igan.gan.scores.fitted import class_logits

            test = self._real(dataset, "test", resolution, MAX_FITTING_PAIRS, {"inception"})
            known = test["labels"] >= 0
            logits = class_logits(test["inception"][known], test["labels"][known], fake["inception"])
            score["class_is"], score["class_is_std"] = distances.inception_score(logits)
        if "clip_text" in networks:
            score["clip_sha256"] = file_checksum(weights.hub_file(weights.CLIP))
        return score | {"data": dataset.manifest.fingerprint, "split": split, "resolution": resolution, "seed": seed}

    def score_folder(self, images: Path, reference: Path, measures: Collection[Measure] = ()) -> Line:
        """`reference` is a folder too, or an .npz file of statistics."""
        if others := set(measures) - set(IMAGE_MEASURES):
            raise RunError(f"{', '.join(sorted(others))} cannot be measured without captions and labels.")
        paths = _image_files(images)
        real: Features | Path = reference
        if reference.suffix == ".npz":
            check_measures(measures, None, reference)
        else:
            files = _image_files(reference)
            key = [storage.sha256(Path(path).read_bytes()) for path in files]
            real = self._cached(key, lambda: self._features(files, len(files), {"inception"}, "reference"))
        score = self._image_measures(self._features(paths, len(paths), {"inception"}, "scored"), real, measures)
        return score | {"images": str(images), "reference": str(reference)}

    def _image_measures(self, fake: Features, real: Features | Path, measures: Collection[Measure]) -> Line:
        features = fake["inception"]
        if not np.isfinite(features).all():
            raise RunError("The extractor gave non-finite features. Are its weights damaged?")
        score: Line = {}
        if isinstance(real, Path):
            reference = distances.Gaussian.from_covariance(*distances.read_statistics(real))
        else:
            reference = distances.Gaussian.fit(real["inception"])
        score["fid"] = distances.frechet_distance(distances.Gaussian.fit(features), reference)
        score["is"], score["is_std"] = distances.inception_score(fake["logits"])
        real_samples = None
        if not isinstance(real, Path):
            real_samples = len(real["inception"])
            if "kid" in measures:
                score["kid"], score["kid_std"] = distances.kernel_distance(features, real["inception"])
            if "precision_recall" in measures:
                score["precision"], score["recall"] = distances.precision_and_recall(features, real["inception"])
        if (fewest := min(len(features), real_samples or len(features))) < MIN_MEANINGFUL_SAMPLES:
            score["warning"] = f"too few samples for a meaningful FID: {fewest}, under {MIN_MEANINGFUL_SAMPLES}"
        extractor = {"extractor": self.extractor.name, "extractor_sha256": self.extractor.checksum}
        return score | extractor | {"samples": len(features), "real_samples": real_samples}

    def _real(self, dataset: Dataset, split: str, resolution: int, most: int, networks: set[Network]) -> Features:
        count, version = min(most, dataset.manifest.splits[split].images), dataset.manifest.fingerprint
        pairs = Pairs(str(dataset.root), split, resolution)
        key = [version, split, resolution, count, sorted(networks)]
        return self._cached(key, lambda: self._features(pairs, count, networks, "real", version))

    def _features(
        self, images: Pairs | tuple[str, ...], count: int, networks: set[Network], label: str, versions: str = ""
    ) -> Features:
        ranges = [range(start, min(start + CHUNK_IMAGES, count)) for start in range(0, count, CHUNK_IMAGES)]
        chunks = [
            Chunk(
                images if isinstance(images, Pairs) else images[r.start : r.stop],
                r,
                self.extractor,
                frozenset(networks),
                versions,
            )
            for r in ranges
        ]
        whole: Features = {}
        for rows, part in zip(ranges, self.extract(chunks), strict=True):
            for name, values in part.items():
                if name not in whole:
                    whole[name] = np.empty((count, *values.shape[1:]), values.dtype)
                whole[name][rows.start : rows.stop] = values
            self.report(f"{rows.stop}/{count} {label} images", rows.stop, count)
        return whole

    def _cached(self, key: list[Any], compute: Callable[[], Features]) -> Features:
        """Real images' features, by content."""
        whole_key = json.dumps([FEATURES_VERSION, self.extractor.name, self.extractor.checksum, key])
        path = storage.cache_folder("features") / f"{storage.sha256(whole_key.encode())}.npz"
        with contextlib.suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(path.path) as stored:
            return dict(stored)
        features = {name: values for name, values in compute().items() if name != "logits"}
        np.savez(content := io.BytesIO(), allow_pickle=False, **features)
        with contextlib.suppress(OSError):
            storage.write_atomically(path, content.getvalue())
        return features


def in_this_process(batch_size: int | None = None) -> Extract:
    """Loads nothing until it is first used, so that mistakes are found before torch is imported."""

    @functools.cache
    def worker() -> Callable[[Chunk], Features]:
        from t2igan.cluster.evaluation.features import FeatureWorker

        return FeatureWorker(batch_size)

    return lambda chunks: map(worker(), chunks)


def check_measures(measures: Collection[Measure], dataset: Dataset | None, statistics: Path | None = None) -> None:
    if statistics:
        distances.read_statistics(statistics)
        if needy := set(measures) & set(IMAGE_MEASURES):
            raise RunError(f"{', '.join(sorted(needy))} needs real images, but {statistics} has only their statistics.")
    elif dataset and min(split.images for split in dataset.manifest.splits.values()) < 2:
        raise RunError(f"A score needs two images in each split of {dataset.root}. Add some, or set eval.every=0.")
    if dataset and "class_is" in measures and not dataset.manifest.classes:
        raise RunError(f"class_is needs class labels, and {dataset.root} has none.")


def _groups(features: Features) -> np.ndarray:
    return alignment.groups_of(features["ids"], features["labels"])


def _image_files(folder: Path) -> tuple[str, ...]:
    names = Folder(folder).images if folder.is_dir() else []
    if len(names) < 2:
        raise RunError(f"{folder} is not a folder with at least two images.")
    return tuple(str(folder.resolve() / name) for name in names)
