"""When and how `torch.compile` is used."""

import os
from typing import Literal

import torch

from cluster import machine
from gan.task import Task
from shards import storage

# The pixels that a worker trains on in the time that repays a first compilation (docs/performance.md).
REPAYING_PIXELS = {"cpu": 2e8, "cuda": 5e9}


def is_wanted(setting: bool | Literal["auto"], device: torch.device, pixels: int) -> bool:
    """It looks at the whole run, not at what is left, so that a resumed run rounds as it did before."""
    return pixels >= REPAYING_PIXELS[device.type] and machine.has_compiler() if setting == "auto" else setting


def compile_task(task: Task) -> None:
    for name in task.compilable:
        setattr(task, name, torch.compile(getattr(task, name), dynamic=False))


def keep_cache() -> None:
    """PyTorch's own place is a temporary folder. It settles on that as soon as its compiler is imported."""
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", storage.cache_folder("compiled").path)
