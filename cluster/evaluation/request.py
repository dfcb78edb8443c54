"""What to score, and the pieces of work that it falls into. These cross process borders, so they hold no tensors."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from t2igan.cluster.run.config.evaluation import EvalConfig
from t2igan.gan.files import weights
from t2igan.gan.scores.extractor_files import ExtractorName, extractor_file, file_checksum

Features = dict[str, np.ndarray]
Network = Literal["inception", "clip_image", "clip_text", "damsm"]


@dataclass(frozen=True)
class Extractor:
    name: ExtractorName
    local_file: str = ""

    @property
    def file(self) -> Path:
        return extractor_file(self.name, self.local_file)

    @property
    def checksum(self) -> str:
        return file_checksum(self.file)


@dataclass(frozen=True)
class Pairs:
    """Captions of a split, in `fixed_batch`'s order, with their real images or with a snapshot's."""

    data: str
    split: str
    resolution: int
    snapshot: str | None = None
    seed: int = 0


@dataclass(frozen=True)
class Chunk:
    """Its features do not depend on how the whole was cut up."""

    images: Pairs | tuple[str, ...]  # The second is image files.
    numbers: range
    extractor: Extractor
    networks: frozenset[Network]
    versions: str = ""  # Changes when other content appears at the same paths, so that no replica reuses the old.


def fetch_weights(config: EvalConfig) -> None:
    """Raises now, with the ways out, if scoring would fail later for want of weights."""
    extractor_file(config.extractor, config.weights)
    if {"clip_score", "vs"} & set(config.measures):
        weights.hub_file(weights.CLIP)
