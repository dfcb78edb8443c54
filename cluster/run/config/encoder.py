"""The [encoder] table."""

from typing import Annotated

import pydantic
from pydantic import PositiveFloat, PositiveInt

from t2igan.gan.config import GanConfig
from t2igan.gan.models.damsm.config import DamsmConfig
from t2igan.gan.text.kinds import TEXT_ENCODERS, TextEncoderKind


class EncoderConfig(DamsmConfig):
    kind: Annotated[str, pydantic.AfterValidator(TEXT_ENCODERS.known)] = "damsm"
    """`damsm`, frozen `clip`, the precomputed `vectors` in the shards (not for MS-GAN), or a plug-in's."""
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
    def traits(self) -> TextEncoderKind:
        return TEXT_ENCODERS[self.kind]

    @property
    def is_pretrained_here(self) -> bool:
        return self.kind in TEXT_ENCODERS.built_in and self.traits.is_pair and not self.path

    def require_fit(self, model: GanConfig) -> None:
        if model.needs_words and not self.traits.has_words:
            raise ValueError(f"{model.name} needs the words, which encoder.kind={self.kind} lacks; use damsm or clip")
        if model.needs_image_encoder and not self.traits.is_pair:
            raise ValueError("this model's discriminators use DAMSM's backbone, so encoder.kind must be damsm")
        if self.path and not self.traits.is_pair:
            raise ValueError(f"encoder.path names a DAMSM encoder, but encoder.kind is {self.kind}")

    @property
    def damsm(self) -> DamsmConfig:
        return DamsmConfig(**self.model_dump(include=set(DamsmConfig.model_fields)))
