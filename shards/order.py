"""The order of training samples, as a pure function of the seed and a position.

Epochs follow each other in one endless sequence, and each is a shuffle of the whole split. A step takes the next
`batch_size` positions, so its samples do not depend on how many workers share them.
"""

import functools
from typing import NamedTuple

import numpy as np

SEED_RANGE = 2**31


class Draw(NamedTuple):
    """One sample and how to show it. The floats are uniform in [0, 1)."""

    id: int
    epoch: int
    caption: float
    x: float
    y: float
    flip: float
    seed: int  # For what else is random about it.


class Order:
    def __init__(self, images: int, seed: int) -> None:
        self.images, self.seed = images, seed
        self._epoch = functools.lru_cache(maxsize=2)(self._plan_epoch)

    def __getitem__(self, position: int) -> Draw:
        epoch, offset = divmod(position, self.images)
        ids, chances = self._epoch(epoch)
        caption, x, y, flip, seed = chances[offset].tolist()
        return Draw(int(ids[offset]), epoch, caption, x, y, flip, int(seed * SEED_RANGE))

    def _plan_epoch(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        random = np.random.default_rng([self.seed, epoch])
        return random.permutation(self.images), random.random((self.images, 5), np.float32)
