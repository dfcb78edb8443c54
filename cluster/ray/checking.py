"""A check's trial, on the workers that the run would get."""

import contextlib
import functools
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from t2igan.cluster.check.findings import Brief, Findings, ScoringPlace
from t2igan.cluster.errors import RunError
from t2igan.cluster.ray import nodes
from t2igan.cluster.ray.room import Room
from t2igan.cluster.ray.workers import WorkersFailed, run_on_workers
from t2igan.cluster.run.config import RunConfig

if TYPE_CHECKING:
    from t2igan.cluster.trainer.ranks import Ranks

WAITING_MINUTES = 10  # For an autoscaler's nodes, or for another job's end.


def trial_on_cluster(brief: Brief, say: Callable[[str], None]) -> Findings:
    config, count = brief.config, brief.config.train.workers
    on_gpu = nodes.choose_gpus(config.train, count)
    _wait_for_room(config, on_gpu, say)
    place = _scoring_place(config, on_gpu) if config.eval.every else None
    say(f"Taking a few steps on {nodes.describe(count, on_gpu)}.")
    try:
        return run_on_workers(functools.partial(_trial, brief, place), count, on_gpu, config)
    except WorkersFailed as failure:
        raise RunError(
            f"A worker failed: {failure} If its memory ran out, lower train.group_size. If it hung, see whether the "
            "nodes reach each other (NCCL_SOCKET_IFNAME, GLOO_SOCKET_IFNAME)."
        ) from failure


def _trial(brief: Brief, place: ScoringPlace | None, ranks: "Ranks") -> Findings:
    from t2igan.cluster.check.trial import run_trial

    return run_trial(brief, place, ranks)


def _wait_for_room(config: RunConfig, on_gpu: bool, say: Callable[[str], None]) -> None:
    every_worker = config.train.model_copy(update={"min_workers": config.train.workers})
    deadline, said = time.monotonic() + 60 * WAITING_MINUTES, ""
    with contextlib.closing(Room(every_worker, on_gpu)) as room:
        while not room.for_more_than(0):
            if (text := room.describe_wait()) != said:
                say(f"The check is {(said := text)}.")
            if time.monotonic() > deadline:
                raise RunError(f"After {WAITING_MINUTES} minutes, still {text}. End another job, or add nodes.")
            time.sleep(0.25)


def _scoring_place(config: RunConfig, on_gpu: bool) -> ScoringPlace:
    if config.eval.gpus != 0 and nodes.worker_slots(on_gpu=True) > config.train.workers * on_gpu:
        return ScoringPlace("a GPU of its own", on_gpu=True, slows_training=False)
    if config.eval.gpus != 0 and on_gpu:
        return ScoringPlace("a training GPU", on_gpu=True, slows_training=True)
    return ScoringPlace("the CPU", on_gpu=False, slows_training=not on_gpu)
