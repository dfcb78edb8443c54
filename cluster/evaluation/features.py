"""Turns a chunk of images into features. A replica of the pool does nothing else."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from t2igan.cluster import machine
from t2igan.cluster.batches import pixels_on
from t2igan.cluster.evaluation.request import Chunk, Extractor, Features, Pairs
from t2igan.gan.nn.layers import to_unit_range
from t2igan.gan.scores.extractors import ClipImageEncoder, build_extractor
from t2igan.gan.snapshot import Snapshot, default_device
from t2igan.shards import images, storage
from t2igan.shards.dataset import Dataset
from t2igan.shards.errors import DataError
from t2igan.shards.stream import fixed_batch

MAX_BATCH_PIXELS = 2**24


class FeatureWorker:
    def __init__(self, batch_size: int | None = None) -> None:
        self.device = default_device()
        self.batch_size = batch_size or (64 if self.device.type == "cuda" else 4)  # A CPU gains nothing from more.
        self._dataset = functools.lru_cache(2)(lambda data, _versions: Dataset(data))
        self._snapshot = functools.lru_cache(1)(
            lambda path, _versions: Snapshot.load(storage.locate(path), self.device)
        )
        self._damsm = functools.lru_cache(1)(self._load_damsm)
        self._inception = functools.lru_cache(2)(self._load_inception)
        if self.device.type == "cpu":
            machine.keep_freed_memory()
        torch.backends.cudnn.allow_tf32 = False  # Full precision, so that scores agree with a CPU's.

    def __call__(self, chunk: Chunk) -> Features:
        source, columns = chunk.images, defaultdict(list)
        parts = self._of_pairs(chunk, source) if isinstance(source, Pairs) else self._of_files(chunk, source)
        with torch.no_grad():
            for features in parts:
                for name, values in features.items():
                    columns[name].append(values.cpu().numpy() if isinstance(values, Tensor) else values)
        return {name: np.concatenate(parts) for name, parts in columns.items()}

    def _of_pairs(self, chunk: Chunk, pairs: Pairs) -> Iterator[dict[str, Any]]:
        dataset = self._dataset(pairs.data, chunk.versions)
        for start in range(0, len(chunk.numbers), self.batch_size):
            numbers = chunk.numbers[start : start + self.batch_size]
            batch = fixed_batch(dataset, pairs.split, numbers, None if pairs.snapshot else pairs.resolution)
            features: dict[str, Any] = {"ids": batch.ids, "labels": batch.labels}
            if pairs.snapshot:
                snapshot = self._snapshot(pairs.snapshot, chunk.versions)
                text = snapshot.encode(batch.captions, batch.vectors)
                pixels = snapshot.render(text, [(pairs.seed << 32) + n for n in numbers]).pixels[pairs.resolution]
                if "damsm" in chunk.networks:
                    image = self._damsm(pairs.snapshot, chunk.versions)(to_unit_range(pixels))
                    features |= {"damsm_image": image.whole, "damsm_text": text.sentence}
            else:
                pixels = pixels_on(self.device, batch.images)
            if "clip_text" in chunk.networks:
                features["clip_text"] = self._clip_text(self._clip_text.inputs(batch.captions).to(self.device)).sentence
            yield features | self._of_pixels(chunk, pixels)

    def _of_files(self, chunk: Chunk, paths: tuple[str, ...]) -> Iterator[dict[str, Any]]:
        """Each image reaches the extractor at its own size, so only neighbours of one size share a batch."""
        for shape, same_size in groupby(map(_read_image, paths), key=lambda pixels: pixels.shape):
            size = max(1, min(self.batch_size, MAX_BATCH_PIXELS // (shape[0] * shape[1])))
            while batch := list(islice(same_size, size)):
                yield self._of_pixels(chunk, pixels_on(self.device, np.stack(batch)))

    def _of_pixels(self, chunk: Chunk, pixels: Tensor) -> dict[str, Tensor]:
        features = {}
        if "inception" in chunk.networks:
            features["inception"], features["logits"] = self._inception(chunk.extractor)(pixels)
        if "clip_image" in chunk.networks:
            features["clip_image"] = self._clip_image(pixels)
        return features

    def _load_inception(self, extractor: Extractor) -> nn.Module:
        return build_extractor(extractor.name, extractor.file).to(self.device)

    def _load_damsm(self, path: str, versions: str) -> nn.Module:
        encoder = self._snapshot(path, versions).encoders.image_encoder()
        assert encoder is not None, "only asked of snapshots that have DAMSM"
        return encoder.to(self.device)

    @functools.cached_property
    def _clip_image(self) -> nn.Module:
        return ClipImageEncoder().to(self.device)

    @functools.cached_property
    def _clip_text(self) -> Any:
        from t2igan.gan.text.clip import ClipEncoder

        return ClipEncoder.pretrained().to(self.device)


def _read_image(path: str) -> np.ndarray:
    try:
        return np.asarray(images.decode(Path(path).read_bytes()))
    except (OSError, images.UnreadableImage) as error:
        raise DataError(
            f"Cannot read {path}: {error}. Mend or remove it: a score of fewer images would differ."
        ) from None
