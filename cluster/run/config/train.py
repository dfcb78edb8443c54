"""The [train] table."""

import math
from typing import Any, Literal, Self

import pydantic
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from t2igan.cluster.run.config.length import LENGTH_KEYS, Length

DEFAULT_GROUP_SIZE = 20


def is_count(value: Any) -> bool:
    return isinstance(value, int) and value > 0


class TrainConfig(Length):
    batch_size: PositiveInt = DEFAULT_GROUP_SIZE
    """Images a step, over all workers: a whole number of groups. Unless you set it, one group a worker."""
    group_size: int = pydantic.Field(DEFAULT_GROUP_SIZE, ge=2)
    """Images that share BatchNorm statistics and wrong pairs. A worker takes whole groups, one in each pass."""
    workers: PositiveInt = 1
    """Training processes, each with one GPU if there are GPUs."""
    min_workers: PositiveInt = 1
    """After losing nodes, go on with as few as this."""
    accumulate: PositiveInt = pydantic.Field(1, exclude=True)
    """Another way to give `group_size`: split each worker's batch into at least this many groups."""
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

    _inherited_group_size: int | None = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _batch_and_group_follow_each_other(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        workers, passes = fields.get("workers", 1), fields.get("accumulate", 1)
        batch, group = fields.get("batch_size"), fields.get("group_size", DEFAULT_GROUP_SIZE)
        if not all(map(is_count, (workers, passes, group, batch or 1))):
            return fields  # Each field's own check names the fault.
        if batch is None:
            return fields | {"batch_size": group * workers * passes}
        return {"group_size": max(2, batch // (workers * passes))} | fields

    @pydantic.model_validator(mode="after")
    def _batch_is_whole_groups(self) -> Self:
        if self.batch_size % self.group_size:
            passes = f" × {self.accumulate} passes" if self.accumulate > 1 else ""
            raise ValueError(
                f"a batch of {self.batch_size} does not divide among {self.workers} workers{passes} in groups of "
                f"{self.group_size}; try train.batch_size={self.even_batch_size}"
            )
        if self.min_workers > self.workers:
            raise ValueError(f"min_workers ({self.min_workers}) is more than workers ({self.workers})")
        return self

    @property
    def key(self) -> str:
        """The setting that gives the length."""
        return " and ".join(f"train.{key}" for key in LENGTH_KEYS if getattr(self, key))

    @property
    def groups(self) -> int:
        return self.batch_size // self.group_size

    @property
    def even_batch_size(self) -> int:
        """The nearest that gives every worker as many groups."""
        unit = self.group_size * self.workers * self.accumulate
        return max(1, round(self.batch_size / unit)) * unit

    def passes(self, workers: int) -> int:
        return math.ceil(self.groups / workers)

    @property
    def worker_counts(self) -> list[int]:
        """Those worth running with: the least and the most allowed, and each between that saves a pass."""
        least, most = min(self.min_workers, self.groups), min(self.workers, self.groups)
        counts = range(least, most + 1)
        return [count for count in counts if count in (least, most) or self.passes(count) < self.passes(count - 1)]

    @property
    def notices(self) -> list[str]:
        """What to tell the user at the start."""
        notices = []
        if self._inherited_group_size not in (None, self.group_size):
            notices.append(
                f"A batch of {self.batch_size} on {self.workers} worker{'s' * (self.workers > 1)} makes "
                f"train.group_size {self.group_size}, not {self._inherited_group_size}. "
                "That changes what BatchNorm and the wrong pairs see."
            )
        if self.accumulate > self.passes(self.workers):
            notices.append(f"train.accumulate changes nothing, since train.group_size is fixed at {self.group_size}.")
        if (enough := math.ceil(self.groups / self.passes(self.workers))) < self.workers:
            notices.append(
                f"A worker takes whole groups, and the batch of {self.batch_size} is {self.groups} × "
                f"{self.group_size}. So train.workers={self.workers} is no faster than {enough}."
            )
        return notices

    def note_inherited_group(self, size: int | None) -> None:
        self._inherited_group_size = size
