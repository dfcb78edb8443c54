"""One group's way through a task's updates."""

import functools
from collections.abc import Callable, Hashable, Iterator

import numpy as np
import torch

from t2igan.cluster.trainer import precision
from t2igan.cluster.trainer.engine import Engine
from t2igan.gan.task import Batch, Task, Update

# Each update comes with the function that adds its gradients to the network's. Leaving that out skips the update.
Pass = Iterator[tuple[Update, Callable[..., None]]]


def seed_torch(*numbers: int) -> None:
    """Not `torch.manual_seed`, which takes a stack trace for each kind of device that is not in use."""
    seed = int(np.random.SeedSequence([len(numbers), *numbers]).generate_state(1, np.uint64)[0])
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)


def autocast_updates(task: Task, batch: Batch, plan: Hashable, dtype: torch.dtype) -> Iterator[Update]:
    updates = task.updates(batch, plan)
    while True:
        # Autocast ends before each step. It caches its copies of the weights, which the step makes stale.
        with precision.autocast(batch.pixels.device, dtype):
            update = next(updates, None)
        if update is None:
            return
        yield update


def eager_pass(task: Task, engines: dict[str, Engine], dtype: torch.dtype, batch: Batch, plan: Hashable) -> Pass:
    for update in autocast_updates(task, batch, plan, dtype):
        yield update.detached(), functools.partial(engines[update.network].backward, update.loss)
