"""Every setting of a run. docs/configuration.md is generated from these classes."""

from typing import Any, Literal, Self

import pydantic
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from gan.config import Settings
from gan.damsm.config import DamsmConfig
from gan.models import ModelConfig
from gan.scores.extractor_files import ExtractorName

Measure = Literal["kid", "precision_recall", "r_precision", "clip_score", "vs", "class_is"]
MAX_SAMPLES = 500_000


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


class DataConfig(Settings):
    flip: bool = True
    """Mirror half of the training images. Turn it off if captions say left or right."""
    cache_gb: NonNegativeFloat = 10.0
    """Limit of each node's cache of shards from S3 or HTTP."""


class TrainConfig(Settings):
    steps: PositiveInt = 100_000
    """Steps of GAN training."""
    batch_size: PositiveInt = 20
    """Images a step, over all workers."""
    workers: PositiveInt = 1
    """Training processes, each with one GPU if there are GPUs."""
    min_workers: PositiveInt = 1
    """After losing nodes, go on with as few as this."""
    accumulate: PositiveInt = 1
    """Split each worker's batch into this many passes, to save memory."""
    device: Literal["auto", "cpu", "gpu"] = "auto"
    """`auto` takes GPUs where the cluster has any."""
    precision: Literal["auto", "bf16", "fp16", "fp32"] = "auto"
    """`auto` is bf16 where the hardware has it, else fp32. Weights and losses are always fp32."""
    zero_stage: int = pydantic.Field(0, ge=0, le=2)
    """DeepSpeed ZeRO: 1 shards Adam's state, 2 the gradients too. Both wait for the device in every step."""
    compile: bool | Literal["auto"] = "auto"
    """Use `torch.compile`. `auto` does on a GPU, given a C++ compiler and a run long enough to repay it."""
    cuda_graphs: bool = False
    """Replay each step's GPU kernels from a recording. Off until it has passed the GPU check (performance.md)."""
    seed: NonNegativeInt = 0
    """Decides the first weights, the order of the data and all noise."""
    log_every: PositiveInt = 100
    """Steps between lines of metrics.jsonl."""
    max_skipped_in_a_row: PositiveInt = 25
    """This many non-finite updates in a row stop the run."""
    stall_seconds: PositiveFloat = 1200.0
    """A worker that finishes no step for this long counts as hung."""
    max_restarts: NonNegativeInt = 3
    """Give up after this many restarts in a row that reach no new checkpoint."""

    @pydantic.model_validator(mode="after")
    def _batch_divides(self) -> Self:
        if not self.divides_among(self.workers):
            passes = f" × {self.accumulate} passes" if self.accumulate > 1 else ""
            parts = self.workers * self.accumulate
            raise ValueError(
                f"a batch of {self.batch_size} does not divide among {self.workers} workers{passes} with at least "
                f"2 images each; try train.batch_size={max(2, round(self.batch_size / parts)) * parts}"
            )
        if self.min_workers > self.workers:
            raise ValueError(f"min_workers ({self.min_workers}) is more than workers ({self.workers})")
        return self

    def divides_among(self, workers: int) -> bool:
        each, rest = divmod(self.batch_size, workers * self.accumulate)
        return each >= 2 and not rest  # BatchNorm and the wrong pairs need two images.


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


class EvalConfig(Settings):
    every: NonNegativeInt = 10_000
    """Steps between scored snapshots. 0 is off: snapshots then follow `checkpoint.every`."""
    samples: int = pydantic.Field(30_000, ge=2, le=MAX_SAMPLES)
    """Generated images a score. They are compared with at most as many real ones."""
    extractor: ExtractorName = "standard"
    """The Inception network of FID, IS and the other image measures."""
    weights: str = ""
    """A local copy of the standard extractor's weights."""
    measures: tuple[Measure, ...] = ()
    """Measures beyond FID and IS."""
    replicas: PositiveInt = 1
    """Most scoring replicas. The pool shrinks to none when idle."""
    gpus: NonNegativeFloat | Literal["auto"] = "auto"
    """Share of a GPU for each replica. `auto` is a half if training leaves a GPU free, else the CPU."""
    resource: str = ""
    """A custom Ray resource that marks the nodes on which replicas may run."""


class RunConfig(Settings):
    model: ModelConfig
    encoder: EncoderConfig = EncoderConfig()
    data: DataConfig = DataConfig()
    train: TrainConfig = TrainConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    eval: EvalConfig = EvalConfig()

    @pydantic.model_validator(mode="after")
    def _encoder_fits_model(self) -> Self:
        if self.encoder.kind == "vectors" and self.model.needs_words:
            raise ValueError(f"{self.model.name} attends to words, which encoder.kind=vectors lacks; use damsm or clip")
        if self.encoder.kind != "damsm" and self.model.needs_image_encoder:
            raise ValueError("this model's discriminators use DAMSM's backbone, so encoder.kind must be damsm")
        if self.encoder.path and self.encoder.kind != "damsm":
            raise ValueError(f"encoder.path names a DAMSM encoder, but encoder.kind is {self.encoder.kind}")
        return self

    def by_key(self) -> dict[str, Any]:
        """As in `--set`: {"train.steps": 1000, ...}."""
        return {f"{name}.{key}": value for name, table in self.model_dump().items() for key, value in table.items()}
