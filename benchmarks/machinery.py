"""Whole `t2igan train` commands: what the machinery adds to the bare step, and what a second worker gains."""

import contextlib
import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil
import torch

from benchmarks.measure import ON_GPU, T2IGAN, Clock, Row, compared, interleaved, take_turns, timed
from benchmarks.training import DEVICE, PATIENT, Case, bare_step
from t2igan.cluster.run.directory import Run
from t2igan.cluster.trainer import compiler, precision
from t2igan.cluster.trainer.ranks import Ranks
from t2igan.cluster.trainer.saver import Saver

STEPS_A_LINE = 100 if ON_GPU else 1


def bare_loop(case: Case, clock: Clock) -> None:
    """The fast models, without Ray, DeepSpeed, loading, telemetry, the moving average or checkpoints."""
    Ranks.join(DEVICE, store=torch.distributed.HashStore(), rank=0, world_size=1)
    task, batch = case.task_and_batch()
    for trainable in task.networks.values():
        trainable.module.to(memory_format=torch.channels_last)
    if ON_GPU and case.config().train.compile:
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


def _command(case: Case, *settings: str) -> tuple[list[str], Path]:
    """And its run directory. On a GPU it runs under torchrun, and so without Ray."""
    scratch = Path(tempfile.mkdtemp(dir=case.shards.parent))
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1", "-m", "t2igan"]
    command = [*(torchrun if ON_GPU else T2IGAN), "train", case.preset, f"--data={case.shards}", f"--out={scratch}/run"]
    settings = *case.settings, *case.skip_pretraining(scratch / "encoder"), "eval.every=0", *settings
    return command + [f"--set={setting}" for setting in settings], scratch / "run"


def command_loop(case: Case, clock: Clock) -> None:
    """During the others' turns, all of the command's processes are suspended."""
    command, run = _command(case, *PATIENT, f"train.log_every={STEPS_A_LINE}")
    environment = os.environ | {"T2IGAN_TARGETS": str(run.parent)}
    process, metrics, step = psutil.Popen(command, stdout=subprocess.DEVNULL, env=environment), Run(run).metrics, 0

    def tell_all(action: Callable[[psutil.Process], None]) -> None:
        for member in process, *process.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                action(member)

    while process.poll() is None:
        time.sleep(0.05)
        if (line := metrics.last()) and line["step"] > step:
            tell_all(psutil.Process.suspend)
            clock.tick((line["step"] - step) * case.batch_size)
            tell_all(psutil.Process.resume)
            step = line["step"]


def checkpoint_seconds(case: Case) -> float:
    """Of processor time, in all threads. Training loses at most this, as it does not wait for the disk."""
    task, run = case.task_and_batch()[0], Run(tempfile.mkdtemp(dir=case.shards.parent))
    weights = [parameter for trainable in task.networks.values() for parameter in trainable.module.parameters()]
    state = {str(number): tensor for number, tensor in enumerate(3 * weights)}  # Adam's two moments are as large.
    saver, started = Saver(run), time.process_time()
    saver.publish(run.checkpoints["gan"], 1, {}, state)
    saver.check(wait=True)
    return time.process_time() - started


def overhead(case: Case, rounds: int) -> Iterator[Row]:
    contenders = {loop: functools.partial(loop, case) for loop in (command_loop, bare_loop)}
    command, bare = (result.rate for result in take_turns(contenders, rounds, lambda _: not ON_GPU).values())
    yield compared(f"t2igan train {case}, between checkpoints, against the bare step: images/s", command, bare)
    defaults, cost = case.config().checkpoint, checkpoint_seconds(case)
    period = min(60 * defaults.minutes, defaults.every * case.batch_size / command)
    yield compared("  a checkpoint, against the default time between two: seconds", cost, period)


def second_worker(case: Case, rounds: int) -> Iterator[Row]:
    def speed(workers: int) -> float:
        settings = f"train.workers={workers}", f"train.batch_size={workers * case.batch_size}", "train.steps=75"
        command, run = _command(case, *settings, "train.log_every=15")
        timed(command, run, preexec_fn=lambda: os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:workers]))
        return statistics.median([line["images_per_second"] for line in Run(run).metrics.read()][1:])

    speeds = interleaved({workers: functools.partial(speed, workers) for workers in (2, 1)}, rounds)
    yield compared(f"t2igan train {case}, two one-core workers against one: images/s", speeds[2], speeds[1])
