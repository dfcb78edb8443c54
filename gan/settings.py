"""The settings that models share. Networks and tasks read these; `GanConfig` adds the building of them."""

from typing import Self

import pydantic

from t2igan.gan.errors import ModelError

MIN_RESOLUTION = 16


class Settings(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class GanSettings(Settings):
    name: str
    resolution: int = pydantic.Field(256, ge=MIN_RESOLUTION, le=2048)
    """Side of the finest image, a power of two."""
    noise_size: pydantic.PositiveInt = 100
    """Length of the noise vector z."""
    generator_rate: pydantic.PositiveFloat = 2e-4
    """Adam's learning rate for the generator."""
    discriminator_rate: pydantic.PositiveFloat = 2e-4
    """Adam's learning rate for the discriminators."""
    first_beta: float = pydantic.Field(0.5, ge=0, lt=1)
    """Adam's β₁."""
    second_beta: float = pydantic.Field(0.999, ge=0, lt=1)
    """Adam's β₂."""
    average_decay: float = pydantic.Field(0.999, ge=0, lt=1)
    """Decay of the generator's moving average, which snapshots hold."""

    @pydantic.model_validator(mode="after")
    def _resolution_halves_evenly(self) -> Self:
        if self.resolution.bit_count() != 1:
            raise ValueError(f"resolution must be a power of two, not {self.resolution}")
        return self

    @property
    def sizes(self) -> list[int]:
        """Of the images that the generator makes, coarsest first."""
        return [self.resolution]

    def size_or_finest(self, size: int | None) -> int:
        if size is not None and size not in self.sizes:
            raise ModelError(f"This model makes images of {', '.join(map(str, self.sizes))} px, not {size}.")
        return size or self.resolution

    def rate_factor(self, epochs: float) -> float:
        """What both learning rates are multiplied by, after so many epochs."""
        return 1.0


class StagedSettings(GanSettings):
    """For StackGAN's descendants: several image sizes, made from an augmented sentence code."""

    stages: int = pydantic.Field(3, ge=1, le=8)
    """Number of image sizes, each half the next. Each has a discriminator."""
    halve_rate_every: pydantic.NonNegativeInt = 0
    """Epochs between halvings of both rates; 0 keeps them."""
    text_first: bool = False
    """Start the sentence code as nearly all text, not nearly all noise. Short runs need it to follow captions."""

    @pydantic.model_validator(mode="after")
    def _coarsest_stage_is_large_enough(self) -> Self:
        if self.resolution < (least := MIN_RESOLUTION << (self.stages - 1)):
            raise ValueError(f"resolution must be at least {least} with {self.stages} stages, not {self.resolution}")
        return self

    @property
    def sizes(self) -> list[int]:
        return [self.resolution >> halvings for halvings in reversed(range(self.stages))]

    def rate_factor(self, epochs: float) -> float:
        return 0.5 ** (epochs // self.halve_rate_every) if self.halve_rate_every else 1.0
