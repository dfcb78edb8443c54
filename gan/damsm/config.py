from typing import Literal

import pydantic

from gan import weights
from gan.config import Settings

# Each backbone's weights, then timm's index and the width of its region map and of its pooled map.
BACKBONES = {
    "inception": (weights.INCEPTION, (3, 768), (4, 2048)),
    "resnet18": (weights.RESNET18, (2, 128), (3, 256)),
}


class DamsmConfig(Settings):
    max_words: int = pydantic.Field(18, ge=1, le=512)
    """Words of a caption that DAMSM reads."""
    embedding_size: pydantic.PositiveInt = 300
    """Width of the word embedding."""
    size: int = pydantic.Field(256, gt=0, multiple_of=2)
    """Width of the word and sentence features."""
    backbone: Literal["inception", "resnet18"] = "inception"
    """The frozen image network."""
    backbone_resolution: int = pydantic.Field(299, ge=16, le=1024)
    """The size to which images are scaled for it."""
