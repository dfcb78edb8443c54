"""How long a phase of training lasts."""

import math
from typing import Any, NamedTuple, Self

import pydantic

from t2igan.gan.settings import Settings

LENGTH_KEYS = ("steps", "epochs", "minutes")


class Done(NamedTuple):
    """What a phase has behind it. Checkpoints hold these fields."""

    step: int = 0
    images: int = 0
    epochs: float = 0.0
    seconds: float = 0.0

    @classmethod
    def of(cls, fields: dict[str, Any]) -> "Done":
        return cls(**{name: fields[name] for name in cls._fields if name in fields})


class Length(Settings):
    steps: pydantic.NonNegativeInt = 100_000
    """Length in steps. Of `steps`, `epochs` and `minutes`, the first reached ends it, and 0 leaves one out."""
    epochs: pydantic.NonNegativeFloat = 0.0
    """Length in passes through the training images. Any length that you set replaces the preset's."""
    minutes: pydantic.NonNegativeFloat = 0.0
    """Length in training time, counted across resumes."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _a_given_length_replaces_the_default(cls, fields: Any) -> Any:
        return with_whole_length(fields) if isinstance(fields, dict) else fields

    @pydantic.model_validator(mode="after")
    def _ends(self) -> Self:
        if not (self.steps or self.epochs or self.minutes):
            raise ValueError("one of steps, epochs and minutes must be greater than 0")
        return self

    def share(self, done: Done) -> float:
        limits = (done.step, self.steps), (done.epochs, self.epochs), (done.seconds / 60, self.minutes)
        return min(1.0, max(value / limit for value, limit in limits if limit))

    def is_reached(self, done: Done) -> bool:
        return done.step > 0 and self.share(done) >= 1

    def expected_steps(self, done: Done, epochs_a_step: float, seconds_a_step: float | None = None) -> int | None:
        """In all. It is exact unless `minutes` ends it, and unknown if there is only that and no speed yet."""
        if self.is_reached(done):
            return done.step
        left = [self.steps - done.step] if self.steps else []
        if self.epochs:
            left.append(max(1, math.ceil(round((self.epochs - done.epochs) / epochs_a_step, 6))))
        if self.minutes and seconds_a_step:
            left.append(math.ceil((60 * self.minutes - done.seconds) / seconds_a_step))
        return done.step + min(left) if left else None


def with_whole_length(table: dict[str, Any]) -> dict[str, Any]:
    """A table that gives one of the lengths leaves out the others."""
    return dict.fromkeys(LENGTH_KEYS, 0) | table if table.keys() & LENGTH_KEYS else table
