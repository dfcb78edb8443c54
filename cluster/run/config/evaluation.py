"""The [eval] table."""

from typing import Annotated, Literal

import pydantic
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from t2igan.gan.scores.extractors import ExtractorName
from t2igan.gan.scores.registry import ALL, MEASURES
from t2igan.gan.settings import Settings

MAX_SAMPLES = 500_000

MeasureName = Annotated[
    str,
    pydantic.AfterValidator(lambda name, info: name if name == ALL else MEASURES.known(name, info)),
    pydantic.WithJsonSchema({"type": "string", "enum": [*MEASURES.built_in, ALL]}),
]


class EvalConfig(Settings):
    every: NonNegativeInt = 10_000
    """Steps between scored snapshots. 0 is off: snapshots then follow `checkpoint.every`."""
    samples: int = pydantic.Field(30_000, ge=2, le=MAX_SAMPLES)
    """Generated images a score. They are compared with at most as many real ones."""
    extractor: ExtractorName = "standard"
    """The Inception network of FID, IS and the other image measures."""
    weights: str = ""
    """A local copy of the standard extractor's weights."""
    measures: tuple[MeasureName, ...] = ()
    """Measures beyond FID and IS, built in or from a plug-in."""
    replicas: PositiveInt = 1
    """Most scoring replicas while training goes on. The pool shrinks to none when idle."""
    gpus: NonNegativeFloat | Literal["auto"] = "auto"
    """Share of a GPU for each replica. `auto` takes a spare GPU or shares a trainer's, and all of theirs at the end."""
    resource: str = ""
    """A custom Ray resource that marks the nodes on which replicas may run."""
