"""One training step of a task."""

import time
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from cluster.config import TrainConfig
from cluster.trainer import precision
from cluster.trainer.engine import Engine
from cluster.trainer.ranks import Ranks
from gan.bundle import under, with_prefix
from gan.task import Batch, Task, Update


def seed_torch(*numbers: int) -> None:
    torch.manual_seed(int(np.random.SeedSequence([len(numbers), *numbers]).generate_state(1, np.uint64)[0]))


class Stepper:
    def __init__(self, task: Task, config: TrainConfig, ranks: Ranks, passes: int = 1) -> None:
        self.task, self.seed, self.ranks, self.passes = task, config.seed, ranks, passes
        self.dtype = precision.compute_type(config.precision, ranks.device)
        self.engines = {
            name: Engine(trainable, ranks, config.zero_stage, passes, scale_loss=self.dtype == torch.float16)
            for name, trainable in task.networks.items()
        }
        self.forward_seconds = 0.0
        if config.compile:
            for module in task.compilable:
                module.compile(dynamic=False)

    def step(self, step: int, batch: Batch, epochs: float = 0.0, timed: bool = False) -> list[dict[str, Tensor]]:
        """Returns the terms to log, still on the device. Only a `timed` step waits for it."""
        for engine in self.engines.values():
            engine.set_rate(epochs)
        if timed:
            self.ranks.wait_for_device()
        started = time.perf_counter()
        logged: list[dict[str, Tensor]] = []
        for update in self._updates(step, batch):
            if timed and not logged:
                self.ranks.wait_for_device()
                self.forward_seconds = time.perf_counter() - started
            terms = {f"{update.network}_loss": update.loss, **update.terms}
            engine = self.engines[update.network]
            if engine.update(update.loss):
                terms[f"{update.network}_gradient_norm"] = engine.gradient_norm
            logged.append({name: term.detach() for name, term in terms.items()})
        return logged

    def _updates(self, step: int, batch: Batch) -> Iterator[Update]:
        if self.passes == 1:
            yield from self._forward(step, 0, batch)
            return
        # A network's passes must all end before the next network's begin. Keeping their graphs until then would save
        # no memory, so each pass is run again for each network, with the same noise.
        for network in self.engines:
            for number, part in enumerate(batch.split(self.passes)):
                yield next(update for update in self._forward(step, number, part) if update.network == network)

    def _forward(self, step: int, number: int, batch: Batch) -> Iterator[Update]:
        seed_torch(self.seed, step, self.ranks.rank, number)  # So a checkpoint needs no random state.
        updates = self.task.updates(batch)
        for _ in self.engines:
            # Autocast ends before each step. It caches its copies of the weights, which the step makes stale.
            with precision.autocast(self.ranks.device, self.dtype):
                update = next(updates)
            yield update

    def state(self) -> dict[str, Tensor]:
        return {key: value for name, e in self.engines.items() for key, value in with_prefix(name, e.state()).items()}

    def load(self, state: dict[str, Tensor]) -> None:
        for name, engine in self.engines.items():
            engine.load(under(name, state))
