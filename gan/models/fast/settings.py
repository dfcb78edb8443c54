from typing import Literal

import pydantic

from t2igan.gan.settings import GanSettings


class FastSettings(GanSettings):
    name: Literal["fast"] = "fast"
    """Our own model."""
    resolution: int = pydantic.Field(256, ge=32, le=512)
    """Side of the image, a power of two."""
    noise_size: pydantic.PositiveInt = 32
    """Length of the noise vector z."""
    code_size: int = pydantic.Field(128, ge=1, le=512)
    """How many principal directions of the captions' vectors the networks see."""
    generator_width: int = pydantic.Field(192, ge=8, multiple_of=8)
    """Channels of the generator's coarsest maps."""
    discriminator_width: int = pydantic.Field(128, ge=8, multiple_of=8)
    """Channels of each discriminator."""
    moment_weight: pydantic.NonNegativeFloat = 1.0
    """Weight of the loss that draws the mean and covariance of generated images' features to those of real ones."""
    matching_weight: pydantic.NonNegativeFloat = 0.2
    """Weight of the contrastive loss by which each generated image must pick out its own caption."""
    generator_rate: pydantic.PositiveFloat = 3e-2
    """Muon's learning rate for the generator."""
    discriminator_rate: pydantic.PositiveFloat = 1e-2
    """Muon's learning rate for the discriminators."""
    first_beta: float = pydantic.Field(0.0, ge=0, lt=1)
    """Adam's β₁."""
    second_beta: float = pydantic.Field(0.99, ge=0, lt=1)
    """Adam's β₂."""
    average_decay: float = pydantic.Field(0.99, ge=0, lt=1)
    """Decay of the generator's moving average, which snapshots hold."""
    cooling: float = pydantic.Field(0.4, ge=0, le=1)
    """The last share of the run, over which both rates fall to nearly nothing."""
