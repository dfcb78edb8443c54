"""Batches of a data set: an endless shuffled stream to train on, and a fixed order to evaluate on."""

import itertools
import math
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from t2igan.shards import images
from t2igan.shards.dataset import Dataset, Sample
from t2igan.shards.order import Draw, Order
from t2igan.shards.seek import Seeker

REQUESTS_AT_ONCE = 32


class Batch(NamedTuple):
    images: np.ndarray  # uint8 [batch, height, width, 3]
    captions: list[str]
    ids: np.ndarray  # [batch]; equal for two views of one image
    labels: np.ndarray  # [batch]; -1 where there is none
    vectors: np.ndarray | None  # [batch, width]; the captions' precomputed vectors
    seeds: list[int] | None = None  # In training, one for each sample.

    def split(self, parts: int) -> list["Batch"]:
        size = len(self.ids) // parts
        columns: tuple[Any, ...] = self
        return [
            Batch._make(None if column is None else column[start : start + size] for column in columns)
            for start in range(0, len(self.ids), size)
        ]


def stream(
    dataset: Dataset,
    *,
    resolution: int,
    batch_size: int,
    seed: int,
    consumed: int = 0,
    rank: int = 0,
    ranks: int = 1,
    group_size: int = 1,
    flip: bool = True,
    epochs_a_caption: int = 0,
    threads: int = 1,
) -> Generator[Batch, None, None]:
    """One rank's part of each batch of `batch_size`, after all ranks together have `consumed` that many samples.

    The parts are equal, and whole groups: where the batch does not divide, its first samples fill the last ones up.
    The stream never ends, so no rank runs dry before another. Threads suffice: reading and decoding release the GIL.
    """
    dataset.require_resolution(resolution)
    order, seeker = Order(dataset.manifest.splits["train"].images, seed), Seeker(dataset)
    part = math.ceil(batch_size / (ranks * group_size)) * group_size
    places = [place % batch_size for place in range(rank * part, (rank + 1) * part)]
    fetcher, decoder = ThreadPoolExecutor(REQUESTS_AT_ONCE, "fetch"), ThreadPoolExecutor(threads, "decode")
    fetch = fetcher.map if seeker.is_remote else map

    def caption(sample: Sample, draw: Draw) -> int:
        admitted = 1 + draw.epoch // epochs_a_caption if epochs_a_caption else math.inf
        return int(draw.caption * min(len(sample.captions), admitted))

    def decode(draws: list[Draw], fetched: Iterator[Sample]) -> Batch:
        samples, size = list(fetched), dataset.manifest.size
        pairs = list(zip(samples, draws, strict=True))
        pixels = np.empty((len(pairs), resolution, resolution, 3), np.uint8)
        for row, (s, d) in zip(pixels, pairs, strict=True):  # One by one, while each is still in the CPU's cache.
            row[:] = images.crop(s.jpeg, size, resolution, d.x, d.y, flip and d.flip < 0.5)
        batch = _collate(samples, [caption(*pair) for pair in pairs], pixels)
        return batch._replace(seeds=[draw.seed for draw in draws])

    ready: deque[Future[Batch]] = deque()
    try:
        for first in itertools.count(consumed, batch_size):
            draws = [order[first + place] for place in places]
            ready.append(decoder.submit(decode, draws, fetch(seeker.sample, [draw.id for draw in draws])))
            if len(ready) > threads + 1:
                yield ready.popleft().result()
    finally:
        fetcher.shutdown(wait=False, cancel_futures=True)
        decoder.shutdown(cancel_futures=True)


def fixed_batch(dataset: Dataset, split: str, numbers: Iterable[int], resolution: int | None = None) -> Batch:
    """Pairs from a fixed sequence: every image with its first caption, then with its second, and so on.

    Images are centre crops. With no resolution they are not decoded, and the array is empty.
    """
    turns = [divmod(number, dataset.manifest.splits[split].images) for number in numbers]
    samples = list(dataset.samples(split, (id for _, id in turns)))
    choices = [turn % len(sample.captions) for (turn, _), sample in zip(turns, samples, strict=True)]
    if resolution is None:
        return _collate(samples, choices, np.empty((len(samples), 0, 0, 3), np.uint8))
    dataset.require_resolution(resolution)
    pixels = [images.crop(sample.jpeg, dataset.manifest.size, resolution) for sample in samples]
    return _collate(samples, choices, np.stack(pixels))


def _collate(samples: Sequence[Sample], choices: Sequence[int], pixels: np.ndarray) -> Batch:
    chosen = list(zip(samples, choices, strict=True))
    vectors = [sample.vectors[choice] for sample, choice in chosen if sample.vectors is not None]
    return Batch(
        images=pixels,
        captions=[sample.captions[choice] for sample, choice in chosen],
        ids=np.array([sample.id for sample in samples]),
        labels=np.array([-1 if sample.label is None else sample.label for sample in samples]),
        vectors=np.stack(vectors) if vectors else None,
    )
