"""Every setting of a run. docs/configuration.md is generated from these classes."""

from typing import Any, Self

import pydantic
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from t2igan.cluster.run.config.encoder import EncoderConfig
from t2igan.cluster.run.config.evaluation import EvalConfig
from t2igan.cluster.run.config.train import TrainConfig
from t2igan.gan.plugins import STORED
from t2igan.gan.registry import ModelConfig
from t2igan.gan.settings import Settings


class DataConfig(Settings):
    flip: bool = True
    """Mirror half of the training images. Turn it off if captions say left or right."""
    epochs_a_caption: NonNegativeInt = 0
    """Start with each image's first caption, and admit one more after so many epochs; 0 admits all at once."""
    cache_gb: NonNegativeFloat = 10.0
    """Limit of each node's cache of shards from S3 or HTTP."""


class CheckpointConfig(Settings):
    every: NonNegativeInt = 5000
    """Steps between checkpoints; 0 leaves it to the clock."""
    minutes: PositiveFloat = 10.0
    """The longest time between checkpoints."""
    keep: int = pydantic.Field(3, ge=2)
    """Newest checkpoints kept."""
    keep_every: NonNegativeInt = 50_000
    """Also keep one for good at each multiple of this step, to branch from; 0 keeps none."""
    keep_snapshots: PositiveInt = 10
    """Newest snapshots kept. The best one, and any not yet scored, are kept too."""


class RunConfig(Settings):
    model: ModelConfig
    encoder: EncoderConfig = EncoderConfig()
    data: DataConfig = DataConfig()
    train: TrainConfig = TrainConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    eval: EvalConfig = EvalConfig()

    @pydantic.model_validator(mode="after")
    def _encoder_fits_model(self, info: pydantic.ValidationInfo) -> Self:
        if info.context != STORED:
            self.encoder.require_fit(self.model)
        return self

    def by_key(self) -> dict[str, Any]:
        """As in `--set`: {"train.steps": 1000, ...}."""
        return {f"{name}.{key}": value for name, table in self.model_dump().items() for key, value in table.items()}
