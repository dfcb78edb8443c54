"""What a measure is: the features that it needs, and a function of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from t2igan.gan.scores.distances import Gaussian
from t2igan.gan.scores.judges import Judge

# By the names that the judges give them, a row an image. Images from shards also have "ids" and "labels".
Features = dict[str, np.ndarray]


@dataclass(frozen=True)
class Examples:
    """The first real images of a split, whichever split is being scored."""

    split: str
    judges: tuple[Judge, ...]
    most: int | None = 10_000


@dataclass(frozen=True)
class Evidence:
    scored: Features
    real: Features
    examples: Mapping[str, Features]  # By split.
    statistics: Gaussian | None = None  # From a file, in place of `real`.


@dataclass(frozen=True)
class Measure:
    """`compute` returns the values to record. `titles` names those to show; KEY_std is shown as KEY's deviation."""

    titles: Mapping[str, str]
    compute: Callable[[Evidence], Mapping[str, Any]]
    scored: tuple[Judge, ...]  # The judges of the generated images.
    real: tuple[Judge, ...] = ()  # Those of the real images that they are compared with.
    examples: tuple[Examples, ...] = ()
    needs_labels: bool = False
    with_own_encoders: "Measure | None" = None  # Takes its place where a snapshot holds an image encoder too.

    @property
    def judges(self) -> list[Judge]:
        return [*self.scored, *self.real, *(judge for examples in self.examples for judge in examples.judges)]

    @property
    def needs_captions(self) -> bool:
        return any(judge.reads_captions for judge in self.judges)

    @property
    def needs_shards(self) -> bool:
        return bool(self.examples) or self.needs_labels or self.needs_captions
