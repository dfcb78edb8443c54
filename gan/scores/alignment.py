"""How well images fit their captions, from embeddings in a common space. NumPy only."""

from typing import Any

import numpy as np

from t2igan.gan.scores.distances import blocks

DISTRACTORS = 99


def groups_of(ids: Any, labels: Any) -> Any:
    """Equal for samples of one class or one image, whose captions are no mismatch. Takes arrays or tensors."""
    return labels * (labels >= 0) + (-1 - ids) * (labels < 0)


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-12)


def cosines(images: np.ndarray, captions: np.ndarray) -> np.ndarray:
    return (unit(images) * unit(captions)).sum(axis=1)


def clip_score(images: np.ndarray, captions: np.ndarray) -> float:
    """100 times the mean cosine, with negative ones counted as 0."""
    return float(100 * cosines(images, captions).clip(min=0).mean())


def r_precision(images: np.ndarray, captions: np.ndarray, groups: np.ndarray) -> float:
    """The share of images whose own caption beats 99 drawn from other groups, or all of those if there are fewer.

    This is the exact expectation over the draw, so it needs no seed. A tie counts as a loss.
    """
    images, captions = unit(images), unit(captions)
    chances = []
    for rows in blocks(len(images)):
        similarity, other = images[rows] @ captions.T, groups[rows, None] != groups
        own = similarity[:, rows].diagonal()[:, None]
        candidates, beaten = other.sum(axis=1)[:, None], (other & (similarity < own)).sum(axis=1)[:, None]
        draws = np.arange(DISTRACTORS)
        each_draw = (beaten - draws).clip(min=0) / (candidates - draws).clip(min=1)
        chances.append(np.where(draws < candidates, each_draw, 1).prod(axis=1))
    return float(np.concatenate(chances).mean())
