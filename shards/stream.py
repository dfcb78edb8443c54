"""Batches of a data set: an endless shuffled stream to train on, and a fixed order to evaluate on."""

import itertools
from collections import OrderedDict, deque
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from t2igan.shards import images
from t2igan.shards.dataset import Dataset, Sample
from t2igan.shards.order import Draw, Order


@dataclass(frozen=True)
class Batch:
    images: np.ndarray  # uint8 [batch, height, width, 3]
    captions: list[str]
    ids: np.ndarray  # [batch]; equal for two views of one image
    labels: np.ndarray  # [batch]; -1 where there is none
    vectors: np.ndarray | None  # [batch, width]; the captions' precomputed vectors


def stream(
    dataset: Dataset,
    *,
    resolution: int,
    batch_size: int,
    seed: int,
    consumed: int = 0,
    rank: int = 0,
    ranks: int = 1,
    flip: bool = True,
    threads: int = 1,
) -> Generator[Batch, None, None]:
    """One rank's batches of `batch_size`, after all ranks together have `consumed` that many samples.

    It never ends, so no rank can run dry before another. Threads suffice: hashing and decoding release the GIL.
    """
    dataset.require_resolution(resolution)
    order = Order([shard.images for shard in dataset.manifest.splits["train"].shards], seed)
    shards: OrderedDict[int, Future[list[Sample]]] = OrderedDict()
    fetcher, decoder = ThreadPoolExecutor(2, "fetch"), ThreadPoolExecutor(threads, "decode")

    def fetch(number: int) -> Future[list[Sample]]:
        if number not in shards:
            shards[number] = fetcher.submit(dataset.shard, "train", number)
        shards.move_to_end(number)
        if len(shards) > 4 * order.window_shards:  # This block and the next each touch at most two windows.
            shards.popitem(last=False)
        return shards[number]

    def decode(draws: list[Draw], sources: list[Future[list[Sample]]]) -> Batch:
        samples = [source.result()[draw.sample] for draw, source in zip(draws, sources, strict=True)]
        pairs = list(zip(samples, draws, strict=True))
        size = dataset.manifest.size
        pixels = [images.crop(s.jpeg, size, resolution, d.x, d.y, flip and d.flip < 0.5) for s, d in pairs]
        return _collate(samples, [int(d.caption * len(s.captions)) for s, d in pairs], np.stack(pixels))

    ready: deque[Future[Batch]] = deque()
    try:
        for first in itertools.count(consumed // ranks, batch_size):
            draws = [order[order.position(nth, rank, ranks)] for nth in range(first, first + batch_size)]
            ready.append(decoder.submit(decode, draws, [fetch(draw.shard) for draw in draws]))
            fetch(order[order.position(first + order.block(ranks), rank, ranks)].shard)  # Hides the next download.
            if len(ready) > threads + 1:
                yield ready.popleft().result()
    finally:
        decoder.shutdown(cancel_futures=True)
        fetcher.shutdown(cancel_futures=True)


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
