from typing import Literal, NamedTuple

import pydantic

from t2igan.gan.files import weights
from t2igan.gan.settings import Settings


class Backbone(NamedTuple):
    weights: str
    maps: tuple[int, ...]  # timm's indices. The last is pooled, and the one before it has the regions.
    region_width: int
    pooled_width: int


BACKBONES = {
    "inception": Backbone(weights.INCEPTION, (2, 3, 4), 768, 2048),
    "resnet18": Backbone(weights.RESNET18, (1, 2, 3), 128, 256),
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
