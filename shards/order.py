"""The order of training samples, as a pure function of the seed and a position.

Epochs follow each other in one endless sequence. An epoch shuffles the shards, groups them into windows of about
`WINDOW_IMAGES`, and shuffles each window. The sequence is dealt to the ranks in blocks of at most one shard's length.
"""

import bisect
import functools
import itertools
from typing import NamedTuple

import numpy as np

WINDOW_IMAGES = 1000


class Draw(NamedTuple):
    """One sample and how to show it. The floats are uniform in [0, 1)."""

    shard: int
    sample: int
    caption: float
    x: float
    y: float
    flip: float


class Order:
    def __init__(self, shard_lengths: list[int], seed: int) -> None:
        self.shard_lengths = shard_lengths
        self.seed = seed
        self.images = sum(shard_lengths)
        self.longest_shard = max(shard_lengths)
        self.window_shards = max(1, WINDOW_IMAGES // self.longest_shard)
        self._windows = functools.lru_cache(maxsize=4)(self._plan_epoch)
        self._draws = functools.lru_cache(maxsize=6)(self._plan_window)

    def block(self, ranks: int) -> int:
        """Short enough that the ranks, together, never span more than an epoch."""
        return max(1, min(self.longest_shard, self.images // ranks))

    def position(self, nth: int, rank: int, ranks: int) -> int:
        """Where in the sequence a rank's nth sample lies."""
        block = self.block(ranks)
        turn, offset = divmod(nth, block)
        return (turn * ranks + rank) * block + offset

    def __getitem__(self, position: int) -> Draw:
        epoch, offset = divmod(position, self.images)
        _, starts = self._windows(epoch)
        window = bisect.bisect_right(starts, offset) - 1
        return self._draws(epoch, window)[offset - starts[window]]

    def _plan_epoch(self, epoch: int) -> tuple[list[list[int]], list[int]]:
        shards = np.random.default_rng([self.seed, 0, epoch]).permutation(len(self.shard_lengths)).tolist()
        windows = [shards[start : start + self.window_shards] for start in range(0, len(shards), self.window_shards)]
        lengths = (sum(self.shard_lengths[shard] for shard in window) for window in windows)
        return windows, list(itertools.accumulate(lengths, initial=0))

    def _plan_window(self, epoch: int, window: int) -> list[Draw]:
        windows, _ = self._windows(epoch)
        samples = [(shard, sample) for shard in windows[window] for sample in range(self.shard_lengths[shard])]
        random = np.random.default_rng([self.seed, 1, epoch, window])
        shuffled, chances = random.permutation(len(samples)).tolist(), random.random((len(samples), 4)).tolist()
        return [Draw(*samples[index], *chance) for index, chance in zip(shuffled, chances, strict=True)]
