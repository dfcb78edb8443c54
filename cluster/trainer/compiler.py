"""When and how `torch.compile` is used."""

import os
from typing import Literal

import torch

from t2igan.cluster import machine
from t2igan.gan.task import Task
from t2igan.shards import storage

PIXELS_A_SECOND = 5e7  # About what a GPU trains on.
REPAYING_PIXELS = 3600 * PIXELS_A_SECOND  # A first compilation takes minutes, and saves a part of each step.


def is_wanted(setting: bool | Literal["auto"], device: torch.device, pixels: int) -> bool:
    """`pixels` are a worker's in the whole run, not in what is left, so that a resumed run rounds as it did before.

    On a CPU it gains too little to repay its minutes.
    """
    if setting != "auto":
        return setting
    return device.type == "cuda" and pixels >= REPAYING_PIXELS and machine.has_compiler()


def compile_task(task: Task) -> None:
    from torch._functorch import config as functorch_config
    from torch._inductor import config as inductor_config

    # The compiler assumes that backward runs under its forward's autocast. Ours does not, so float32 losses stay so.
    functorch_config.backward_pass_autocast = "off"
    inductor_config.fallback_random = True  # Else a compiled method draws other noise than an eager one.
    for name in task.compilable:
        setattr(task, name, torch.compile(getattr(task, name), dynamic=False))


def keep_cache() -> None:
    """PyTorch's own place is a temporary folder. It settles on that as soon as its compiler is imported."""
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", storage.cache_folder("compiled").path)
