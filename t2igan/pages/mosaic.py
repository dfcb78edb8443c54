"""PPAN's t-SNE mosaic (its figure 5): a collapsed mode shows as a patch of nearly equal pictures."""

import numpy as np
import torch
from PIL import Image
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.manifold import TSNE

from t2igan.gan.files import pictures
from t2igan.gan.nn.packed import packed
from t2igan.gan.scores.extractors import Extractor
from t2igan.gan.snapshot import Snapshot
from t2igan.shards.dataset import Dataset
from t2igan.shards.stream import fixed_batch

CELL, BATCH = 64, 8


def mosaic(snapshot: Snapshot, dataset: Dataset, side: int) -> Image.Image:
    inception, cells, features = packed(Extractor("torchvision").judge.load()).to(snapshot.device), [], []
    for start in range(0, side * side, BATCH):
        numbers = range(start, min(start + BATCH, side * side))
        batch = fixed_batch(dataset, "test", numbers)
        pixels = snapshot.generate(batch.captions, numbers, vectors=batch.vectors)[snapshot.config.resolution]
        with torch.inference_mode():
            features.append(inception(pixels.to(snapshot.device))["inception"].cpu().numpy())
        cells += [picture.resize((CELL, CELL)) for picture in pictures.to_pictures(pixels)]

    sheet = Image.new("RGB", (side * CELL, side * CELL))
    for cell, place in zip(cells, grid_places(np.concatenate(features), side), strict=True):
        sheet.paste(cell, (place % side * CELL, place // side * CELL))
    return sheet


def grid_places(features: np.ndarray, side: int) -> list[int]:
    """A place for each row, such that similar rows lie close together."""
    plane = TSNE(perplexity=min(30, (len(features) - 1) / 3), init="random", random_state=0).fit_transform(features)
    plane = (plane - plane.min(axis=0)) / np.ptp(plane, axis=0).clip(min=1e-9)
    grid = np.indices((side, side)).reshape(2, -1).T / (side - 1)
    return linear_sum_assignment(cdist(plane, grid, "sqeuclidean"))[1].tolist()
