"""What the configs of all models share."""

from typing import TYPE_CHECKING, Self

import pydantic

from t2igan.gan.errors import ModelError

if TYPE_CHECKING:
    from t2igan.gan.generator import Generator
    from t2igan.gan.task import GanTask
    from t2igan.gan.text.encoder import TextEncoder
    from t2igan.gan.text.pair import Encoders

MIN_RESOLUTION = 16


class Settings(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class GanConfig(Settings):
    resolution: int = pydantic.Field(256, le=2048)
    """Side of the finest image, a power of two."""
    stages: int = pydantic.Field(3, ge=1, le=8)
    """Number of image sizes, each half the next. Each has a discriminator."""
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
    halve_rate_every: pydantic.NonNegativeInt = 0
    """Epochs between halvings of both rates; 0 keeps them."""
    text_first: bool = False
    """Start the sentence code as nearly all text, not nearly all noise. Short runs need it to follow captions."""
    average_decay: float = pydantic.Field(0.999, ge=0, lt=1)
    """Decay of the generator's moving average, which snapshots hold."""

    @pydantic.model_validator(mode="after")
    def _sizes_halve_evenly(self) -> Self:
        if self.resolution.bit_count() != 1 or self.sizes[0] < MIN_RESOLUTION:
            raise ValueError(
                f"resolution must be a power of two, and at least {MIN_RESOLUTION << (self.stages - 1)} "
                f"with {self.stages} stages, not {self.resolution}"
            )
        return self

    @property
    def sizes(self) -> list[int]:
        """Coarsest first."""
        return [self.resolution >> halvings for halvings in reversed(range(self.stages))]

    def size_or_finest(self, size: int | None) -> int:
        if size is not None and size not in self.sizes:
            raise ModelError(f"This model makes images of {', '.join(map(str, self.sizes))} px, not {size}.")
        return size or self.resolution

    @property
    def needs_words(self) -> bool:
        return False

    @property
    def needs_image_encoder(self) -> bool:
        return False

    @property
    def pretrained_networks(self) -> list[str]:
        """What training loads from the model hub, apart from the encoders' needs."""
        return []

    def build_generator(self, text: "TextEncoder") -> "Generator":
        raise NotImplementedError

    def build_task(self, encoders: "Encoders", classes: int) -> "GanTask":
        raise NotImplementedError
