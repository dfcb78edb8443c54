"""Measures of a set of images, from their features. NumPy only."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

BLOCK = 1024  # Rows handled at once, which bounds memory.


@dataclass(frozen=True)
class Gaussian:
    """Its covariance is `factor.T @ factor`. With few samples the factor has few rows, and the distance is quick."""

    mean: np.ndarray
    factor: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray) -> Self:
        count, width = features.shape
        mean = features.mean(axis=0, dtype=np.float64)
        if count <= width:
            return cls(mean, (features - mean) / np.sqrt(count - 1))
        centred = (features[rows] - mean for rows in blocks(count))
        return cls.from_covariance(
            mean, sum((part.T @ part for part in centred), np.zeros((width, width))) / (count - 1)
        )

    @classmethod
    def from_covariance(cls, mean: np.ndarray, covariance: np.ndarray) -> Self:
        variances, axes = np.linalg.eigh(covariance)
        return cls(mean, (axes * np.sqrt(variances.clip(min=0))).T)


def blocks(count: int) -> Iterator[slice]:
    return (slice(start, start + BLOCK) for start in range(0, count, BLOCK))


def frechet_distance(first: Gaussian, second: Gaussian) -> float:
    """FID (Heusel et al., 2017). tr √(Σ₁Σ₂) is the sum of the singular values of F₁F₂ᵀ."""
    product = first.factor @ second.factor.T
    gram = product @ product.T if len(product) <= product.shape[1] else product.T @ product
    cross = np.sqrt(np.linalg.eigvalsh(gram).clip(min=0)).sum()
    spread = np.square(first.factor).sum() + np.square(second.factor).sum() - 2 * cross
    return max(float(np.square(first.mean - second.mean).sum() + spread), 0.0)


def inception_score(logits: np.ndarray, splits: int = 10) -> tuple[float, float]:
    """IS (PPAN eq. 15): the mean and deviation over splits.

    The rows are shuffled first, as in torch-fidelity and with its seed: a folder is often sorted by class.
    """
    order = np.random.RandomState(2020).permutation(len(logits))
    splits = min(splits, len(logits))
    scores = []
    for split in range(splits):
        part = logits[order[split * len(logits) // splits : (split + 1) * len(logits) // splits]].astype(np.float64)
        log_p = part - np.logaddexp.reduce(part, axis=1, keepdims=True)
        log_marginal = np.logaddexp.reduce(log_p, axis=0) - np.log(len(part))
        scores.append(np.exp((np.exp(log_p) * (log_p - log_marginal)).sum(axis=1).mean()))
    return float(np.mean(scores)), float(np.std(scores))


def kernel_distance(
    fake: np.ndarray, real: np.ndarray, subsets: int = 100, subset_size: int = 1000
) -> tuple[float, float | None]:
    """KID (Bińkowski et al., 2018): the unbiased MMD² with a cubic kernel, on torch-fidelity's subsets.

    Where a subset is all of either side, the subsets cannot show how much it varies, and there is no deviation.
    """
    size, random = min(subset_size, len(fake), len(real)), np.random.RandomState(2020)

    def kernel(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        base = (a @ b.T).astype(np.float64) / a.shape[1] + 1
        return base * base * base

    def estimate() -> float:
        x, y = (features[random.choice(len(features), size, replace=False)] for features in (fake, real))
        within = sum(k.sum() - k.trace() for k in (kernel(x, x), kernel(y, y))) / (size * (size - 1))
        return within - 2 * kernel(x, y).mean()

    estimates = [estimate() for _ in range(1 if len(fake) == len(real) == size else subsets)]
    return float(np.mean(estimates)), float(np.std(estimates)) if min(len(fake), len(real)) > size else None


def precision_and_recall(fake: np.ndarray, real: np.ndarray, neighbours: int = 3) -> tuple[float, float]:
    """Kynkäänniemi et al., 2019: the share of each set that lies within the other's nearest-neighbour balls."""

    def squared_distances(rows: np.ndarray, others: np.ndarray) -> Iterator[np.ndarray]:
        row_norms, other_norms = (np.einsum("nd,nd->n", x, x) for x in (rows, others))
        return (row_norms[part, None] + other_norms - 2 * rows[part] @ others.T for part in blocks(len(rows)))

    def covered(points: np.ndarray, centres: np.ndarray) -> float:
        k = min(neighbours, len(centres) - 1)
        radii = np.concatenate([np.partition(d, k, axis=1)[:, k].copy() for d in squared_distances(centres, centres)])
        return float(np.concatenate([(d <= radii).any(axis=1) for d in squared_distances(points, centres)]).mean())

    return covered(fake, real), covered(real, fake)
