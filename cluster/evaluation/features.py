"""Turns a chunk of images into features. A replica of the pool does nothing else."""

import functools
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from t2igan.cluster import machine
from t2igan.cluster.batches import pixels_on
from t2igan.cluster.evaluation.chunks import Chunk, Drawing, Findings, Pairs, Shards
from t2igan.gan.nn.exact import full_precision
from t2igan.gan.nn.layers import to_pixels, to_unit_range
from t2igan.gan.nn.packed import packed
from t2igan.gan.scores.judges import OWN_ENCODERS, Judge
from t2igan.gan.scores.protocols import PROTOCOLS
from t2igan.gan.snapshot import Sampling, Snapshot, default_device
from t2igan.shards import images, storage
from t2igan.shards.dataset import Dataset
from t2igan.shards.errors import DataError
from t2igan.shards.stream import fixed_batch

MAX_BATCH_PIXELS = 2**24
ANY_CAPTION = 720_720  # Every count of captions up to 16 divides it.

Part = dict[str, dict[str, Any]]  # A batch's findings, still on the device.


class FeatureWorker:
    def __init__(self, batch_size: int | None = None, device: torch.device | None = None) -> None:
        self.device = device or default_device()
        self.batch_size = batch_size or (64 if self.device.type == "cuda" else 4)  # A CPU gains nothing from more.
        self._dataset = functools.lru_cache(2)(_open)
        self._snapshot = functools.lru_cache(1)(self.load_snapshot)
        self._own_encoder = functools.lru_cache(1)(self._load_own_encoder)
        self._networks: dict[tuple[str, ...], nn.Module] = {}
        if self.device.type == "cpu":
            machine.keep_freed_memory()

    def __call__(self, chunk: Chunk) -> Findings:
        source = chunk.images
        with torch.inference_mode(), full_precision(self.device):
            parts = list(self._of_pairs(chunk, source) if isinstance(source, Pairs) else self._of_files(chunk, source))
        return {
            group: {name: np.concatenate([_on_host(part[group][name]) for part in parts]) for name in columns}
            for group, columns in parts[0].items()
        }

    def load_snapshot(self, drawing: Drawing) -> Snapshot:
        return Snapshot.load(storage.locate(drawing.snapshot), self.device)

    def _of_pairs(self, chunk: Chunk, pairs: Pairs) -> Iterator[Part]:
        dataset, drawing = self._dataset(pairs.shards), pairs.drawing
        for start in range(0, len(chunk.numbers), self.batch_size):
            numbers = chunk.numbers[start : start + self.batch_size]
            places = numbers
            if drawing and drawing.protocol:
                places = _with_random_captions(numbers, dataset.manifest.splits[pairs.split].images, drawing.seed)
            batch = fixed_batch(dataset, pairs.split, places, None if drawing else pairs.resolution)
            part: Part = {"pairs": {"ids": batch.ids, "labels": batch.labels}}
            if drawing:
                snapshot = self._snapshot(drawing)
                text = snapshot.encode(batch.captions, batch.vectors)
                made = snapshot.generator(text, _noise(snapshot, drawing, numbers)).images
                drawn = made[snapshot.config.sizes.index(pairs.resolution)]
                pixels = (drawn.clamp(-1, 1) + 1) * 127.5 if drawing.protocol else to_pixels(drawn)
                if OWN_ENCODERS in chunk.judges:
                    image = self._own_encoder(drawing)(to_unit_range(pixels))
                    part[OWN_ENCODERS.name] = {"own_image": image.whole, "own_text": text.sentence}
            else:
                pixels = pixels_on(self.device, batch.images)
            if chunk.with_pixels:
                rounded = to_pixels(to_unit_range(pixels)).permute(0, 2, 3, 1)
                part["shown"] = {"pixels": rounded, "captions": np.array(batch.captions, dtype=object)}
            yield part | self._judged(chunk, pixels, batch.captions)

    def _of_files(self, chunk: Chunk, paths: tuple[str, ...]) -> Iterator[Part]:
        """Each image reaches the judges at its own size, so only neighbours of one size share a batch."""
        for shape, same_size in groupby(map(_read_image, paths), key=lambda pixels: pixels.shape):
            size = max(1, min(self.batch_size, MAX_BATCH_PIXELS // (shape[0] * shape[1])))
            while batch := list(islice(same_size, size)):
                yield self._judged(chunk, pixels_on(self.device, np.stack(batch)), [])

    def _judged(self, chunk: Chunk, pixels: Tensor, captions: list[str]) -> Part:
        return {judge.name: self._network(judge)(pixels, captions) for judge in chunk.judges if judge != OWN_ENCODERS}

    def _network(self, judge: Judge) -> nn.Module:
        if (key := (judge.name, *judge.checksums)) not in self._networks:
            self._networks[key] = packed(judge.load().eval()).to(self.device)
        return self._networks[key]

    def _load_own_encoder(self, drawing: Drawing) -> nn.Module:
        encoder = self._snapshot(drawing).encoders.image_encoder()
        assert encoder is not None, "only asked of snapshots that have one"
        return encoder.to(self.device)


def _open(shards: Shards) -> Dataset:
    dataset = Dataset(shards.location, shards.cache_gb)
    if dataset.manifest.fingerprint != shards.fingerprint:
        raise DataError(f"{dataset.root} no longer holds the data that this score is for.")
    return dataset


def _noise(snapshot: Snapshot, drawing: Drawing, numbers: Sequence[int]) -> Tensor:
    protocol = PROTOCOLS.get(drawing.protocol or "")
    sampling, scale = (Sampling(protocol.truncation), protocol.noise_scale) if protocol else (Sampling(), 1.0)
    noise = torch.stack([snapshot.noise((drawing.seed << 32) + number, sampling) for number in numbers])
    return (scale * noise).to(snapshot.device)


def _with_random_captions(numbers: Sequence[int], images: int, seed: int) -> list[int]:
    return [n % images + images * int(np.random.default_rng([seed, n, 1]).integers(ANY_CAPTION)) for n in numbers]


def _on_host(values: Tensor | np.ndarray) -> np.ndarray:
    return values.cpu().numpy() if isinstance(values, Tensor) else values


def _read_image(path: str) -> np.ndarray:
    try:
        return np.asarray(images.decode(Path(path).read_bytes()))
    except (OSError, images.UnreadableImage) as error:
        raise DataError(
            f"Cannot read {path}: {error}. Mend or remove it: a score of fewer images would differ."
        ) from None
