"""Training: speed and memory against the plain models, what the machinery adds, and a second worker."""

import functools
import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from benchmarks.measure import ON_GPU, T2IGAN, Clock, Row, compared, interleaved, take_turns, timed
from benchmarks.plain import bare_step, plain_models
from cluster import admission, machine
from cluster.batches import model_batch
from cluster.config import RunConfig
from cluster.run import Run, write_files
from cluster.trainer import compiler, precision
from cluster.trainer.pulse import Pulse
from cluster.trainer.ranks import Ranks
from gan import bundle
from gan.task import Batch, Task
from gan.text.vocabulary import build_vocabulary
from shards.dataset import Dataset
from shards.stream import fixed_batch
from t2igan.settings import load_config

DEVICE = torch.device("cuda:0" if ON_GPU else "cpu")
MODELS = ("attngan-cub", "msgan-cub", "msgan-coco", "ppan-cub", "damsm")


@dataclass(frozen=True)
class Case:
    model: str  # A preset, or the DAMSM pretraining of msgan-cub.
    shards: Path
    batch_multiple: int = 1

    @property
    def preset(self) -> str:
        return "msgan-cub" if self.model == "damsm" else self.model

    @property
    def batch_size(self) -> int:
        config = load_config(self.preset)
        return self.batch_multiple * (config.encoder if self.model == "damsm" else config.train).batch_size

    def config(self, *more: str) -> RunConfig:
        table = "encoder" if self.model == "damsm" else "train"
        return load_config(self.preset, [f"{table}.batch_size={self.batch_size}", "train.cuda_graphs=true", *more])

    def damsm(self) -> Any:
        from gan.damsm.task import DamsmTask

        encoder = self.config().encoder
        return DamsmTask(encoder.damsm, build_vocabulary(Dataset(self.shards).captions("train")), encoder.rate)

    def skip_pretraining(self, folder: Path) -> str:
        """The setting that does, with an untrained encoder stored in `folder`."""
        encoders = self.damsm().encoders()
        fields = {"step": 0, "r_precision": 0.0, "text": encoders.text.description()}
        write_files(Run(folder).root, bundle.pack("encoder", fields, encoders.tensors()))
        return f"encoder.path={folder}"

    def task_and_batch(self) -> tuple[Task, Batch]:
        task, dataset, model = self.damsm(), Dataset(self.shards), self.config().model
        if self.model != "damsm":
            task = model.build_task(task.encoders(), len(dataset.manifest.classes))
        task.to(DEVICE)
        batch = fixed_batch(dataset, "train", range(self.batch_size), model.resolution)
        return task, model_batch(batch, task.text_encoder, DEVICE)

    def __str__(self) -> str:
        return f"{self.model}, batch {self.batch_size}"


def our_loop(case: Case, clock: Clock) -> None:
    """What a worker of `t2igan train` runs, with the preset's settings and, on a GPU, CUDA graphs."""
    ranks = Ranks.join(DEVICE, store=torch.distributed.HashStore(), rank=0, world_size=1)
    from cluster.trainer.loop import train

    def after_step(pulse: Pulse, step: int, original: Callable[..., Any] = Pulse.after_step) -> Any:
        clock.tick(case.batch_size)
        return original(pulse, step)

    folder = Path(tempfile.mkdtemp(dir=case.shards.parent))
    config = case.config(
        *([] if case.model == "damsm" else [case.skip_pretraining(folder / "encoder")]),
        *("checkpoint.minutes=1000", "train.stall_seconds=10000"),  # Both clocks run on during the others' turns.
    )
    run = Run(folder / "run")
    with admission.admitted(run, config, Dataset(case.shards)), mock.patch.object(Pulse, "after_step", after_step):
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


def bare_loop(case: Case, clock: Clock) -> None:
    """The fast models, without Ray, DeepSpeed, loading, telemetry, the moving average or checkpoints."""
    Ranks.join(DEVICE, store=torch.distributed.HashStore(), rank=0, world_size=1)
    task, batch = case.task_and_batch()
    for trainable in task.networks.values():
        trainable.module.to(memory_format=torch.channels_last)
    if ON_GPU:
        compiler.compile_task(task)
    step = bare_step(task, batch, precision.compute_type("auto", DEVICE), fused=True, capturable=ON_GPU)
    if ON_GPU:
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            step()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream, capture_error_mode="thread_local"):
            step()
        step = graph.replay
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


def _command_speeds(case: Case, *settings: str, **options: Any) -> list[float]:
    """The images/s in each line of a whole `t2igan train`. On a GPU it runs under torchrun, and so without Ray."""
    scratch = Path(tempfile.mkdtemp(dir=case.shards.parent))
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1", "-m", "t2igan"]
    command = [*(torchrun if ON_GPU else T2IGAN), "train", case.preset, "--data", case.shards, "--out", scratch / "run"]
    command += [f"--set={s}" for s in (case.skip_pretraining(scratch / "encoder"), "eval.every=0", *settings)]
    command.append("--set=train.cuda_graphs=true")
    timed(command, scratch / "run", **options)
    return [line["images_per_second"] for line in Run(scratch / "run").metrics.read()]


def overhead(case: Case, rounds: int) -> Iterator[Row]:
    """First taking turns. Then a whole command, with one checkpoint whose cost is spread over the default period."""
    period, window, lines = (5000, 100, 16) if ON_GPU else (0, 1, 7)
    loops = {"ours": functools.partial(our_loop, case), "bare": functools.partial(bare_loop, case)}
    ours, bare = (result.rate for result in take_turns(loops, rounds, lambda _: not ON_GPU).values())
    yield compared(f"a worker's loop, {case}, against the bare step: images/s", ours, bare)
    settings = f"train.steps={lines * window}", f"train.log_every={window}", f"train.compile={str(ON_GPU).lower()}"
    speeds = _command_speeds(
        case, *settings, "checkpoint.every=0", f"checkpoint.keep_every={(lines // 2 + 1) * window}"
    )
    seconds = [case.batch_size / speed for speed in speeds[1:]]
    usual = statistics.median(seconds)
    checkpoint = max(0.0, window * sum(step - usual for step in seconds[lines // 2 :]))
    steps_between = period or 60 * case.config().checkpoint.minutes / usual
    whole = case.batch_size / (usual + checkpoint / steps_between)
    yield compared(f"t2igan train {case}, against the bare step: images/s", whole, bare)
    yield {"what": f"t2igan train {case}: seconds that a checkpoint costs", "t2igan": checkpoint}


def second_worker(case: Case, rounds: int) -> Iterator[Row]:
    def speed(workers: int) -> float:
        settings = f"train.workers={workers}", f"train.batch_size={workers * case.batch_size}", "train.steps=75"
        cores = sorted(os.sched_getaffinity(0))[:workers]
        speeds = _command_speeds(
            case, *settings, "train.log_every=15", preexec_fn=lambda: os.sched_setaffinity(0, cores)
        )
        return statistics.median(speeds[1:])

    speeds = interleaved({workers: functools.partial(speed, workers) for workers in (2, 1)}, rounds)
    yield compared(f"t2igan train {case}, two one-core workers against one: images/s", speeds[2], speeds[1])
