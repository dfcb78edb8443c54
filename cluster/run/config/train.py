"""The [train] table."""

from typing import Literal, Self

import pydantic
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from t2igan.gan.config import Settings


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
    gradient_bits: Literal["auto", 16, 32] = "auto"
    """Of the gradients that workers exchange. `auto` is 16 on GPUs that compute in 16 bits."""
    zero_stage: int = pydantic.Field(0, ge=0, le=2)
    """DeepSpeed ZeRO: 1 shards Adam's state, 2 the gradients too. Both wait for the device in every step."""
    compile: bool | Literal["auto"] = "auto"
    """Use `torch.compile`. `auto` does on a GPU, given a C++ compiler and a run long enough to repay it."""
    cuda_graphs: bool = True
    """Replay each step's GPU kernels from a recording, once that has matched an eager step on the same GPU."""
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
