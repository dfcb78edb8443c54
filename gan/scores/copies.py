"""Whether images are copies of training images. NumPy only.

Nearness alone says little: a good sample of a common subject is near many photographs. A copy is much nearer to one
than to the next few.
"""

from typing import NamedTuple

import numpy as np

from t2igan.gan.scores.alignment import unit
from t2igan.gan.scores.distances import blocks

NEIGHBOURS = 10
COPY_RATIO = 0.6


class Neighbours(NamedTuple):
    ids: np.ndarray  # [images, neighbours]: the training images, nearest first
    ratios: np.ndarray  # [images]: the distance to the nearest, over the median distance to them all


def nearest(images: np.ndarray, train: np.ndarray) -> Neighbours:
    images, train, count = unit(images), unit(train), min(NEIGHBOURS, len(train))
    ids, ratios = [], []
    for rows in blocks(len(images)):
        squares = 2 - 2 * images[rows] @ train.T
        near = np.argpartition(squares, range(count), axis=1)[:, :count].copy()
        lengths = np.sqrt(np.take_along_axis(squares, near, axis=1).clip(min=0))
        ids.append(near)
        ratios.append(lengths[:, 0] / np.median(lengths, axis=1).clip(min=1e-2))
    return Neighbours(np.concatenate(ids), np.concatenate(ratios))


def share_of_copies(images: np.ndarray, train: np.ndarray) -> float:
    return float((nearest(images, train).ratios < COPY_RATIO).mean())
