from typing import Literal

import pydantic

from t2igan.gan.settings import StagedSettings


class PpanSettings(StagedSettings):
    name: Literal["ppan"] = "ppan"
    """PPAN."""
    generator_width: int = pydantic.Field(64, ge=1, le=1024)
    """Channels of the finest features."""
    discriminator_width: int = pydantic.Field(64, ge=1, le=1024)
    """An eighth of the channels of each discriminator's 4×4 features."""
    condition_size: pydantic.PositiveInt = 128
    """Length of the augmented sentence code, and of the discriminators' text features."""
    cumulative_blocks: bool = True
    """The top-down pyramid (CB)."""
    perceptual_weight: pydantic.NonNegativeFloat = 0.04
    """Weight of L4, the mean squared distance of VGG16 features; 0 removes it."""
    class_head: bool = True
    """The class loss L3. Data without labels has none."""
    class_weight: pydantic.NonNegativeFloat = 1e-7
    """λ₃, the weight of L3 for the generator."""
    discriminator_class_weight: pydantic.PositiveFloat = 100.0
    """β₃, the weight of L3 for the discriminator."""
    kl_weight: pydantic.NonNegativeFloat = 4.0
    """λ₄, the weight of the conditioning's KL loss."""
    rescaled: bool = False
    """Scale the first weights and the discriminators for narrow networks at high rates (models.md)."""
