"""The two measures that first fit a small model to features of real images."""

import warnings

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch.nn import functional as F

from t2igan.gan.errors import ModelError
from t2igan.gan.scores.alignment import cosines, unit

SPACE, MARGIN = 512, 0.2


def class_logits(real: np.ndarray, labels: np.ndarray, fake: np.ndarray) -> np.ndarray:
    """Fits a softmax classifier to the real features' classes, and applies it to the fake ones."""
    if len(np.unique(labels)) < 2:
        raise ModelError("class_is needs test images of at least two classes.")
    mean, scale = real.mean(axis=0), real.std()
    with warnings.catch_warnings(action="ignore"):  # Of classes with few images, and of the limit on iterations.
        classifier = LogisticRegression(fit_intercept=False).fit((real - mean) / scale, labels)
    logits = classifier.decision_function((fake - mean) / scale)
    return logits if logits.ndim == 2 else np.stack([np.zeros_like(logits), logits], axis=1)  # Two classes share one.


class VisualSemanticSpace:
    """PPAN eq. 16: two linear maps, fitted to real pairs with a two-way hinge over the negatives in each batch."""

    def __init__(self, images: np.ndarray, captions: np.ndarray, groups: np.ndarray, steps: int = 600) -> None:
        random = torch.Generator().manual_seed(0)
        self.means = images.mean(axis=0), captions.mean(axis=0)
        inputs = [torch.from_numpy(x) for x in self._centred(images, captions)]
        maps = [(0.02 * torch.randn(x.shape[1], SPACE, generator=random)).requires_grad_() for x in inputs]
        optimizer = torch.optim.Adam(maps, lr=1e-3, fused=True)
        for _ in range(steps):
            rows = torch.randperm(len(images), generator=random)[:128]
            image, caption = (F.normalize(x[rows] @ matrix, dim=1) for x, matrix in zip(inputs, maps, strict=True))
            similarity, group = image @ caption.T, torch.from_numpy(groups)[rows]
            own = similarity.diagonal()
            hinge = F.relu(MARGIN + similarity - own[:, None]) + F.relu(MARGIN + similarity - own)
            optimizer.zero_grad()
            (hinge * (group[:, None] != group)).mean().backward()
            optimizer.step()
        self.maps = [matrix.detach().numpy() for matrix in maps]

    def similarity(self, images: np.ndarray, captions: np.ndarray) -> tuple[float, float]:
        """The mean and deviation of the pairs' cosines."""
        values = cosines(*(x @ matrix for x, matrix in zip(self._centred(images, captions), self.maps, strict=True)))
        return float(values.mean()), float(values.std())

    def _centred(self, *both: np.ndarray) -> list[np.ndarray]:
        return [unit(features - mean) for features, mean in zip(both, self.means, strict=True)]
