"""One training step of a task, on this rank's groups."""

import functools
import itertools
import time
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from t2igan.cluster.run.config.train import TrainConfig
from t2igan.cluster.trainer import precision
from t2igan.cluster.trainer.buffers import Buffers
from t2igan.cluster.trainer.engine import Engine
from t2igan.cluster.trainer.graphs import Graphs, Passes
from t2igan.cluster.trainer.passes import Pass, eager_pass, seed_torch
from t2igan.cluster.trainer.ranks import Ranks
from t2igan.gan.files.bundle import under, with_prefix
from t2igan.gan.task import Batch, Progress, Task, Update


class Stepper:
    def __init__(
        self,
        task: Task,
        config: TrainConfig,
        ranks: Ranks,
        passes: int = 1,
        say: Callable[[str], None] = print,
        groups: int | None = None,
    ) -> None:
        """Where the ranks have more passes than the batch has `groups`, the last ones are spare and weigh nothing."""
        self.task, self.seed, self.ranks, self.passes = task, config.seed, ranks, passes
        self.groups = groups or passes * ranks.count
        self._pass_weight = torch.ones((), device=ranks.device) if self.groups < passes * ranks.count else None
        self.dtype = precision.compute_type(config.precision, ranks.device)
        wire = precision.wire_type(config.gradient_bits, self.dtype, ranks.device)
        scale_loss = self.dtype == torch.float16
        self.engines = {
            name: Engine(trainable, ranks, config.zero_stage, passes, scale_loss, wire, self._pass_weight)
            for name, trainable in task.networks.items()
        }
        self.buffers = Buffers(task)
        self.forward_seconds = 0.0
        self.eager: Passes = functools.partial(eager_pass, task, self.engines, self.dtype)
        # ZeRO's hooks and a loss across ranks need Python in every step.
        on_its_own = not any(e.sharded for e in self.engines.values()) and not (task.spans_ranks and ranks.count > 1)
        replays = config.cuda_graphs and ranks.device.type == "cuda" and on_its_own
        self.graphs = Graphs(self.eager, self.engines, self.buffers, say) if replays else None

    def step(self, progress: Progress, groups: Sequence[Batch], timed: bool = False) -> list[dict[str, Tensor]]:
        """Returns the terms to log, still on the device and valid until the next step. Only a `timed` step waits.

        An update needs all its passes before the next update can begin. Keeping their activations until then would
        save no memory, so for each update every pass but the last one is run again, with the same noise.
        """
        self.task.advance(progress)
        plan = self.task.plan(progress.step)
        for engine in self.engines.values():
            engine.set_rate(progress)
        if self.graphs:
            self._weigh_pass(is_spare=False)
            for batch in groups:
                self.graphs.prepare(batch, plan)
        several = len(groups) > 1
        at_start = before_update = self.buffers.copy() if several else {}

        def begin(number: int, skipped: int) -> Pass:
            group = 0 if self.task.spans_ranks else self._group(number) % self.groups
            seed_torch(self.seed, progress.step, group, 0)  # So a checkpoint needs no random state.
            self.buffers.restore(at_start)
            updates = (self.graphs or self.eager)(groups[number], plan)
            for _ in range(skipped):
                next(updates)
            return updates

        started = self._time() if timed else 0.0
        logged: list[dict[str, Tensor]] = []
        order, running = list(range(len(groups))), begin(0, 0)
        for done in itertools.count():
            for place, number in enumerate(order):
                if place:
                    del running  # Frees its activations.
                    running = begin(number, done)
                self.buffers.restore(before_update)
                if (following := next(running, None)) is None:
                    if self.ranks.count > 1:
                        self.buffers.take_the_leaders()
                    return logged
                if timed and not logged:
                    self.forward_seconds = self._time() - started
                logged.append(self._finish_pass(*following, is_spare=self._group(number) >= self.groups))
                del following
                if several and number == 0:
                    after_update = self.buffers.copy()
            order.reverse()  # The last pass goes on from where it is.
            before_update = after_update if several else {}
        raise AssertionError

    def _group(self, number: int) -> int:
        return self.ranks.rank * self.passes + number

    def _weigh_pass(self, is_spare: bool) -> None:
        if self._pass_weight is not None:
            self._pass_weight.fill_(0 if is_spare else self.passes * self.ranks.count / self.groups)

    def _finish_pass(self, update: Update, backward: Callable[[], None], is_spare: bool) -> dict[str, Tensor]:
        engine = self.engines[update.network]
        terms = {} if is_spare else {f"{update.network}_loss": update.loss, **update.terms}
        if self.passes > 1 and self.graphs:  # The next replay overwrites them.
            terms = {name: term.clone() for name, term in terms.items()}
        self._weigh_pass(is_spare)
        backward()
        is_last = engine.deepspeed.is_last_pass
        engine.end_pass()
        return terms | {f"{update.network}_gradient_norm": engine.gradient_norm} if is_last else terms

    def _time(self) -> float:
        self.ranks.wait_for_device()
        return time.perf_counter()

    def state(self) -> dict[str, Tensor]:
        state = self.buffers.named()
        for name, engine in self.engines.items():
            state |= with_prefix(name, engine.state())
        return state

    def load(self, state: dict[str, Tensor]) -> None:
        for name, engine in self.engines.items():
            engine.load(under(name, state))
        self.buffers.restore(state)
