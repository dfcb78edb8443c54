"""The [encoder] table."""

from typing import Annotated

import pydantic
from pydantic import PositiveFloat, PositiveInt

from t2igan.cluster.run.config.length import Length
from t2igan.gan.config import GanConfig
from t2igan.gan.text.damsm.config import DamsmConfig
from t2igan.gan.text.kinds import TEXT_ENCODERS, TextEncoderKind


class EncoderConfig(Length, DamsmConfig):
    kind: Annotated[str, pydantic.AfterValidator(TEXT_ENCODERS.known)] = "damsm"
    """`damsm`, frozen `clip`, the precomputed `vectors` in the shards (not for MS-GAN), or a plug-in's."""
    path: str = ""
    """A run or an imported encoder whose DAMSM to use. Without one, DAMSM is pretrained first."""
    steps: pydantic.NonNegativeInt = 0
    """Length of DAMSM pretraining in steps. As for `train`, the first length reached ends it."""
    epochs: pydantic.NonNegativeFloat = 200.0
    """Its length in epochs."""
    minutes: pydantic.NonNegativeFloat = 0.0
    """Its length in minutes. Without one, it takes at most a quarter of `train.minutes`."""
    batch_size: int = pydantic.Field(48, ge=2)
    """Its global batch, at any number of workers; at most the number of images."""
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
