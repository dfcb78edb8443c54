"""One training step of a task."""

import time
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from t2igan.cluster.run.config.train import TrainConfig
from t2igan.cluster.trainer import precision
from t2igan.cluster.trainer.engine import Engine
from t2igan.cluster.trainer.graphs import Graphs
from t2igan.cluster.trainer.ranks import Ranks
from t2igan.gan.files.bundle import under, with_prefix
from t2igan.gan.task import Batch, Task, Update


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
        # ZeRO's hooks, a sum over passes and a loss across ranks all need Python in every step.
        on_its_own = passes == 1 and not config.zero_stage and not (task.spans_ranks and ranks.count > 1)
        replays = config.cuda_graphs and ranks.device.type == "cuda" and on_its_own
        self.graphs = Graphs(self._forward, self.engines) if replays else None

    def step(self, step: int, batch: Batch, epochs: float = 0.0, timed: bool = False) -> list[dict[str, Tensor]]:
        """Returns the terms to log, still on the device and valid until the next step. Only a `timed` step waits."""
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
            engine = self.engines[update.network]
            if not self.graphs:
                engine.backward(update.loss)
            update = update.detached()
            logged.append({f"{update.network}_loss": update.loss, **update.terms})
            if engine.step():
                logged[-1][f"{update.network}_gradient_norm"] = engine.gradient_norm
        return logged

    def _updates(self, step: int, batch: Batch) -> Iterator[Update]:
        if self.passes == 1:
            forward = self.graphs.recorded_for(batch) if self.graphs else self._forward
            seed_torch(self.seed, step, self.ranks.rank, 0)  # So a checkpoint needs no random state.
            yield from forward(batch)
            return
        # A network's passes must all end before the next network's begin. Keeping their graphs until then would save
        # no memory, so each pass is run again for each network, with the same noise.
        for network in self.engines:
            for number, part in enumerate(batch.split(self.passes)):
                seed_torch(self.seed, step, self.ranks.rank, number)
                yield next(update for update in self._forward(part) if update.network == network)

    def _forward(self, batch: Batch) -> Iterator[Update]:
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
