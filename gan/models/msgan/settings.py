from typing import Literal

import pydantic

from t2igan.gan.settings import StagedSettings


class MsganSettings(StagedSettings):
    name: Literal["msgan"] = "msgan"
    """MS-GAN, or AttnGAN."""
    generator_width: int = pydantic.Field(32, ge=2, le=1024)
    """Channels of each stage's output features."""
    discriminator_width: int = pydantic.Field(64, ge=1, le=1024)
    """An eighth of the channels of each discriminator's 4×4 features."""
    blocks: int = pydantic.Field(2, ge=1, le=64)
    """Residual blocks in each stage after the first."""
    condition_size: pydantic.PositiveInt = 100
    """Length of the augmented sentence code."""
    modulation: bool = True
    """The attention-modulated generator (AMG)."""
    similarity_weight: pydantic.NonNegativeFloat = 0.1
    """λ of the similarity-aware discriminators (SAD); 0 removes them."""
    damsm_weight: pydantic.NonNegativeFloat = 5.0
    """λ₁ of the DAMSM loss, which exists with the DAMSM encoder only."""
    kl_weight: pydantic.NonNegativeFloat = 1.0
    """Weight of the conditioning's KL loss."""
    feature_discriminators: bool = False
    """Not in the paper: judge the finest image by the feature maps of DAMSM's frozen backbone, not by its pixels."""
