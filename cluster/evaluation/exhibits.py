"""What `evaluate` can write beside a score, so that others can check it."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from t2igan.cluster.errors import RunError
from t2igan.cluster.evaluation.chunks import Pairs
from t2igan.cluster.evaluation.collector import Collector
from t2igan.cluster.evaluation.request import Request
from t2igan.gan.files import pictures
from t2igan.gan.scores import copies
from t2igan.gan.scores.measure import Evidence
from t2igan.shards import storage

SHEET_ROWS, SHEET_NEIGHBOURS = 12, 3


class ImageFolder:
    """generated/ and real/ hold the very pixels that were scored, as PNG files, and captions.jsonl their captions."""

    def __init__(self, root: Path) -> None:
        if root.exists() and (not root.is_dir() or any(root.iterdir())):
            raise RunError(f"{root} is not an empty folder, and other images there would change a score. Name another.")
        self.root, self._lines = storage.locate(root), list[str]()

    def keep(self, side: str, number: int, pixels: np.ndarray, caption: str) -> None:
        name = f"{side}/{number:06d}.png"
        storage.write_atomically(self.root / name, pictures.png(Image.fromarray(pixels)))
        self._lines.append(json.dumps({"file_name": name, "caption": caption}) + "\n")

    def finish(self) -> None:
        storage.write_atomically(self.root / "captions.jsonl", "".join(self._lines).encode())


def nearest_sheet(request: Request, seen: Evidence, collector: Collector) -> Image.Image:
    """The samples that are most like copies, each beside its nearest training images. `seen` is that of `copies`."""

    def shown(pairs: Pairs, numbers: np.ndarray) -> dict[int, Image.Image]:
        found: dict[int, Image.Image] = {}
        wanted = np.unique(numbers).tolist()
        collector.features(pairs, [], "shown", wanted, lambda n, pixels, _: found.update({n: Image.fromarray(pixels)}))
        return found

    assert isinstance(request.scored, Pairs)
    (train,) = (request.examples[kind] for kind in request.measures["copies"].examples if kind.split == "train")
    near = copies.nearest(seen.scored["dinov2"], seen.examples["train"]["dinov2"])
    rows = np.argsort(near.ratios, kind="stable")[:SHEET_ROWS]
    ids = near.ids[rows, :SHEET_NEIGHBOURS]
    samples, photographs = shown(request.scored, rows), shown(train, ids)
    cells, labels = [], []
    for row, neighbours in zip(rows, ids, strict=True):
        cells += [samples[row], *(photographs[id] for id in neighbours)]
        labels += [f"sample {row}, ratio {near.ratios[row]:.2f}", *(f"training image {id}" for id in neighbours)]
    return pictures.captioned_grid(cells, labels, columns=2 * (1 + ids.shape[1]))
