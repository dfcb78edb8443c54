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
    layout_weight: pydantic.NonNegativeFloat = 0.5
    """Weight, in the generator's loss, of the discriminator that sees the whole picture at once."""
    matching_weight: pydantic.NonNegativeFloat = 0.3
    """Weight of the contrastive loss by which each generated image must pick out its own caption."""
    variety_weight: pydantic.NonNegativeFloat = 0.5
    """Weight of the same for its own noise. Without it, a caption comes to give one picture whatever the seed."""
    generator_rate: pydantic.PositiveFloat = 1e-2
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
