"""Training: speed and memory against the plain models."""

import functools
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from benchmarks.measure import ON_GPU, Clock, Row, compared, take_turns
from t2igan.cluster import machine
from t2igan.cluster.batches import model_batch
from t2igan.cluster.check.plain import plain_models
from t2igan.cluster.run import admission
from t2igan.cluster.run.config import RunConfig
from t2igan.cluster.run.directory import Run, write_files
from t2igan.cluster.trainer.passes import autocast_updates
from t2igan.cluster.trainer.ranks import Ranks
from t2igan.cluster.trainer.timekeeper import Timekeeper
from t2igan.gan.files import bundle
from t2igan.gan.task import Batch, Progress, Task
from t2igan.gan.text.pair import Encoders
from t2igan.gan.text.vocabulary import build_vocabulary
from t2igan.settings import load_config
from t2igan.shards.dataset import Dataset
from t2igan.shards.stream import fixed_batch

DEVICE = torch.device("cuda:0" if ON_GPU else "cpu")
MODELS = ("attngan-cub", "msgan-cub", "msgan-coco", "ppan-cub", "damsm")
# Nothing but steps. Both clocks run on during the others' turns.
PATIENT = "checkpoint.minutes=1000", "train.stall_seconds=10000", "checkpoint.every=0", "eval.every=0"


@dataclass(frozen=True)
class Case:
    model: str  # A preset, or the DAMSM pretraining of msgan-cub.
    shards: Path
    batch_multiple: int = 1
    changes: tuple[str, ...] = ()  # As after --set.

    @property
    def preset(self) -> str:
        return "msgan-cub" if self.model == "damsm" else self.model

    @property
    def batch_size(self) -> int:
        config = load_config(self.preset, self.changes)
        return self.batch_multiple * (config.encoder if self.model == "damsm" else config.train).batch_size

    @property
    def settings(self) -> list[str]:
        table = "encoder" if self.model == "damsm" else "train"
        return [*self.changes, f"{table}.batch_size={self.batch_size}", "train.steps=1000000", "encoder.steps=1000000"]

    def config(self, *more: str) -> RunConfig:
        return load_config(self.preset, [*self.settings, *more])

    def damsm(self) -> Any:
        from t2igan.gan.models.damsm.task import DamsmTask

        encoder = self.config().encoder
        return DamsmTask(encoder.damsm, build_vocabulary(Dataset(self.shards).captions("train")), encoder.rate)

    def encoders(self) -> Encoders:
        kind = self.config().encoder.traits
        return self.damsm().encoders() if kind.is_pair else Encoders(kind.pretrained(None))

    def skip_pretraining(self, folder: Path) -> list[str]:
        """The settings that do, with an untrained encoder stored in `folder`."""
        if self.model == "damsm" or not self.config().encoder.is_pretrained_here:
            return []
        encoders = self.damsm().encoders()
        fields = {"step": 0, "r_precision": 0.0, "text": encoders.text.description()}
        write_files(Run(folder).root, bundle.pack("encoder", fields, encoders.tensors()))
        return [f"encoder.path={folder}"]

    def task_and_batch(self) -> tuple[Task, Batch]:
        dataset, model = Dataset(self.shards), self.config().model
        task = (
            self.damsm() if self.model == "damsm" else model.build_task(self.encoders(), len(dataset.manifest.classes))
        )
        task.to(DEVICE)
        batch = fixed_batch(dataset, "train", range(self.batch_size), model.resolution)
        return task, model_batch(batch, task, DEVICE)

    def __str__(self) -> str:
        return f"{self.model}, batch {self.batch_size}"


def bare_step(task: Task, batch: Batch, dtype: torch.dtype = torch.float32, **adam: bool) -> Callable[[], None]:
    """Forward, backward and the optimizer on one batch, and nothing else."""
    optimizers = {
        name: each.optimizer(each.module)
        if each.optimizer
        else torch.optim.Adam(each.module.parameters(), each.rate(Progress()), each.betas, **adam)
        for name, each in task.networks.items()
    }
    task.advance(Progress())

    def step() -> None:
        for update in autocast_updates(task, batch, task.plan(1), dtype):
            optimizers[update.network].zero_grad()
            update.loss.backward()
            optimizers[update.network].step()

    return step


def our_loop(case: Case, clock: Clock) -> None:
    """What a worker of `t2igan train` runs, with the preset's settings."""
    ranks = Ranks.join(DEVICE, store=torch.distributed.HashStore(), rank=0, world_size=1)
    from t2igan.cluster.trainer.loop import train

    def after_step(timekeeper: Timekeeper, step: int, original: Callable[..., Any] = Timekeeper.after_step) -> Any:
        clock.tick(case.batch_size)
        return original(timekeeper, step)

    folder = Path(tempfile.mkdtemp(dir=case.shards.parent))
    config = case.config(*case.skip_pretraining(folder / "encoder"), *PATIENT)
    run = Run(folder / "run")
    with admission.admitted(run, config, Dataset(case.shards)), mock.patch.object(Timekeeper, "after_step", after_step):
        train(run, ranks)


def plain_loop(case: Case, clock: Clock, our_allocator: bool = False) -> None:
    torch.backends.cudnn.benchmark = True
    if our_allocator:
        machine.keep_freed_memory()
    with plain_models():
        task, batch = case.task_and_batch()
        step = bare_step(task, batch._replace(pixels=batch.pixels.contiguous()))
        while True:
            step()
            clock.tick(case.batch_size)


def against_plain(cases: list[Case], rounds: int, baselines: dict[str, Any] | None = None) -> Iterator[Row]:
    """`baselines` are loops like `plain_loop`, by name."""
    baselines = baselines or {"plain": plain_loop}
    loops = {"t2igan": our_loop} | baselines
    contenders = {(case, name): functools.partial(loop, case) for case in cases for name, loop in loops.items()}
    results = take_turns(contenders, rounds, in_line=lambda key: key[1] != "t2igan" or not ON_GPU)
    for case in cases:
        ours = results[case, "t2igan"]
        for name in baselines:
            yield compared(f"train {case}, against {name}: images/s", ours.rate, results[case, name].rate)
            yield compared(f"train {case}, against {name}: peak GB", ours.gigabytes, results[case, name].gigabytes)
        yield {"what": f"train {case}: seconds to the first step", "t2igan": ours.first_seconds}
