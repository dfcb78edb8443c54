"""What the HTTP API takes and gives, and how it words a refusal."""

from collections.abc import Mapping
from typing import Annotated, Any

import pydantic

from t2igan.cluster.run.config.evaluation import MeasureName
from t2igan.gan.settings import Settings

MAX_IMAGES, MAX_SAMPLES = 64, 50_000


class GenerateRequest(Settings):
    captions: list[Annotated[str, pydantic.Field(min_length=1)]] = pydantic.Field(min_length=1)
    """The texts to draw."""
    count: int = pydantic.Field(1, ge=1)
    """Images for each caption. A request may ask for 64 in all."""
    seed: int = 0
    """The seed of each caption's first image; the others count up from it."""
    truncation: float | None = None
    """Draw noise within this many standard deviations."""
    same_noise: bool = False
    """Give all captions the same noise for a seed, to compare them."""


class Picture(Settings):
    caption: str
    seed: int
    name: str
    png: str


class GenerateAnswer(Settings):
    step: int
    """The snapshot's training step."""
    images: list[Picture]
    """Each has its caption, its seed, a name for its file, and png: the file in base64."""
    warnings: list[str]
    """Unknown words, and captions that were cut."""


class ScoreRequest(Settings):
    step: int | None = None
    """Which of the run's snapshots. By default, the one that generates."""
    samples: int | None = pydantic.Field(None, ge=2, le=MAX_SAMPLES)
    """Images to generate. By default, the run's eval.samples."""
    measures: tuple[MeasureName, ...] = ()
    """Measures beyond FID and IS."""
    seed: pydantic.NonNegativeInt = 0
    """Decides the noise."""


_WORDINGS = {  # By how pydantic's name for the problem begins.
    "json_invalid": "The request is not valid JSON.",
    "model": "The request must be a JSON object.",
    "missing": "The {field} must be given.",
    "extra_forbidden": "There is no field {field!r}. /docs lists them.",
    "too_short": "Give at least one caption.",
    "int": "The {field} must be a whole number.",
    "float": "The {field} must be a number.",
    "finite": "The {field} must be a number.",
    "bool": "{field} must be true or false.",
    "string_too_short": "A caption must not be empty.",
    "string": "The {field} must be plain text.",
    "list": "The {field} must be a list.",
    "tuple": "The {field} must be a list.",
    "greater_than_equal": "The {field} must be at least {ge:,}.",
    "less_than_equal": "The {field} must be at most {le:,}.",
    "value_error": "{error}",
}


def in_plain_words(problem: Mapping[str, Any]) -> str:
    field = problem["loc"][1] if len(problem["loc"]) > 1 else "request's body"
    wording = next((text for kind, text in _WORDINGS.items() if problem["type"].startswith(kind)), "{field}: {msg}")
    return wording.format_map({"field": field, "msg": problem["msg"], **problem.get("ctx", {})})
