"""The [eval] table."""

from typing import Literal

import pydantic
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from t2igan.gan.config import Settings
from t2igan.gan.scores.extractor_files import ExtractorName

Measure = Literal["kid", "precision_recall", "r_precision", "clip_score", "vs", "class_is"]
MAX_SAMPLES = 500_000


class EvalConfig(Settings):
    every: NonNegativeInt = 10_000
    """Steps between scored snapshots. 0 is off: snapshots then follow `checkpoint.every`."""
    samples: int = pydantic.Field(30_000, ge=2, le=MAX_SAMPLES)
    """Generated images a score. They are compared with at most as many real ones."""
    extractor: ExtractorName = "standard"
    """The Inception network of FID, IS and the other image measures."""
    weights: str = ""
    """A local copy of the standard extractor's weights."""
    measures: tuple[Measure, ...] = ()
    """Measures beyond FID and IS."""
    replicas: PositiveInt = 1
    """Most scoring replicas. The pool shrinks to none when idle."""
    gpus: NonNegativeFloat | Literal["auto"] = "auto"
    """Share of a GPU for each replica. `auto` is a half if training leaves a GPU free, else the CPU."""
    resource: str = ""
    """A custom Ray resource that marks the nodes on which replicas may run."""
