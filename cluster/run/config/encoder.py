"""The [encoder] table."""

from typing import Literal

import pydantic
from pydantic import PositiveFloat, PositiveInt

from t2igan.gan.models.damsm.config import DamsmConfig


class EncoderConfig(DamsmConfig):
    kind: Literal["damsm", "clip", "vectors"] = "damsm"
    """DAMSM, frozen CLIP, or the precomputed vectors in the shards (PPAN only)."""
    path: str = ""
    """A run or an imported encoder whose DAMSM to use. Without one, DAMSM is pretrained first."""
    steps: PositiveInt = 36_900
    """Steps of DAMSM pretraining."""
    batch_size: int = pydantic.Field(48, ge=2)
    """Its global batch: cut to the number of images, then rounded up to a multiple of the workers."""
    rate: PositiveFloat = 2e-3
    """Its first learning rate, which falls by 2% an epoch to a tenth."""
    validate_every: PositiveInt = 1000
    """Steps between measurements of held-out retrieval. The best encoder is kept."""

    @property
    def is_pretrained_here(self) -> bool:
        return self.kind == "damsm" and not self.path

    @property
    def damsm(self) -> DamsmConfig:
        return DamsmConfig(**self.model_dump(include=set(DamsmConfig.model_fields)))
