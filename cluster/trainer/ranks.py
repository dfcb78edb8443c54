"""This process's place among the workers."""

import os
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import distributed

from t2igan.cluster import machine
from t2igan.cluster.errors import RunError
from t2igan.cluster.trainer import compiler


def require_gpu() -> None:
    if not torch.cuda.is_available():
        raise RunError("train.device is gpu, but PyTorch finds none here. Set train.device=cpu, or use a cluster.")


@dataclass(frozen=True)
class Ranks:
    rank: int
    count: int
    device: torch.device
    hosts: Any  # A gloo group, for agreeing on things without waiting for the device.

    @classmethod
    def join(cls, device: torch.device, **rendezvous: Any) -> Self:
        """Without arguments for `init_process_group`, it reads torchrun's variables."""
        os.environ["DS_ACCELERATOR"] = device.type
        os.environ["LOCAL_RANK"] = str(device.index or 0)  # DeepSpeed takes this for the GPU's index.
        compiler.keep_cache()
        if device.type == "cuda":
            torch.cuda.set_device(device)
            torch.backends.cudnn.benchmark = True
        else:
            machine.keep_freed_memory()
            torch.set_num_threads(max(1, machine.cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))))
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", **rendezvous)
        return cls(distributed.get_rank(), distributed.get_world_size(), device, distributed.new_group(backend="gloo"))

    @property
    def leads(self) -> bool:
        """The leader alone writes to the run directory."""
        return self.rank == 0

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value, on every rank."""
        values = [None] * self.count
        distributed.all_gather_object(values, value, group=self.hosts)
        return values

    def wait_for_device(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
