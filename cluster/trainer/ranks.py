"""This process's place among the workers."""

import datetime
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import distributed

from t2igan.cluster import machine
from t2igan.cluster.errors import USER_ERRORS, RunError
from t2igan.cluster.trainer import compiler

# A first compilation or a slow save outlasts NCCL's ten minutes. `train.stall_seconds` is what ends a hung worker.
NO_TIMEOUT = datetime.timedelta(days=1)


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
        if not rendezvous and (interface := machine.interface_towards(os.environ["MASTER_ADDR"])):
            # By itself gloo goes by the host's name, which often means loopback.
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=NO_TIMEOUT, **rendezvous)
        hosts = distributed.new_group(backend="gloo", timeout=NO_TIMEOUT)
        return cls(distributed.get_rank(), distributed.get_world_size(), device, hosts)

    @property
    def leads(self) -> bool:
        """The leader alone writes to the run directory."""
        return self.rank == 0

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value, on every rank."""
        values = [None] * self.count
        distributed.all_gather_object(values, value, group=self.hosts)
        return values

    def from_leader[T](self, compute: Callable[[], T]) -> T:
        """Computed once, so that all ranks agree and storage is asked once. Its error is raised on all."""
        outcome: list[Any] = [None, None]
        if self.leads:
            try:
                outcome[0] = compute()
            except USER_ERRORS as error:
                outcome[1] = error
        distributed.broadcast_object_list(outcome, src=0, group=self.hosts)
        if outcome[1]:
            raise outcome[1]
        return outcome[0]

    def wait_for_device(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
