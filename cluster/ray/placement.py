"""Where the scoring pool's replicas run. That changes when training ends, or a GPU is not to be had."""

import functools
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import ray

from t2igan.cluster.run.config.evaluation import EvalConfig
from t2igan.cluster.run.directory import Run

SPARE_SHARE = 0.5


@dataclass(frozen=True)
class Placement:
    replicas: int
    gpus: float = 0  # For each, as Ray counts them.
    node: str = ""
    trainers_gpu: str = ""  # On that node. Ray has given all of it to a trainer, so the replica is its guest.

    def actor_options(self) -> dict[str, Any]:
        return {"num_gpus": self.gpus} | ({"label_selector": {"ray.io/node-id": self.node}} if self.node else {})


@dataclass(frozen=True)
class Training:
    run: Run
    gpus: int
    over: threading.Event


def offer_own_gpu(run: Run) -> None:
    """Called by the one trainer whose GPU scoring may share."""
    for gpu in ray.get_gpu_ids():
        run.write("shared-gpu", {"node": ray.get_runtime_context().get_node_id(), "gpu": str(gpu)})


class Placer:
    def __init__(self, config: EvalConfig, training: Training | None = None) -> None:
        self.config, self.training = config, training
        self._given_up: set[Placement] = set()

    def best(self) -> Placement:
        return next(placement for placement in self._candidates() if placement not in self._given_up)

    def give_up(self, placement: Placement) -> None:
        """Unless there is nothing else to try."""
        if placement != list(self._candidates())[-1]:
            self._given_up.add(placement)

    def _candidates(self) -> Iterator[Placement]:
        config, training = self.config, self.training
        if config.gpus != "auto":
            yield Placement(config.replicas, config.gpus)
            return
        lender = training if training and training.gpus and not config.resource else None
        if lender and lender.over.is_set():
            yield Placement(lender.gpus, 1)
        if self._has_spare_gpu:
            yield Placement(config.replicas, SPARE_SHARE)
        if lender and not lender.over.is_set() and (offer := lender.run.read("shared-gpu")):
            yield Placement(1, node=offer["node"], trainers_gpu=offer["gpu"])
        yield Placement(config.replicas)

    @functools.cached_property
    def _has_spare_gpu(self) -> bool:
        """Asked once, because after that our own replicas may be what holds it."""
        has_more = ray.cluster_resources().get("GPU", 0) > (self.training.gpus if self.training else 0)
        return has_more and ray.available_resources().get("GPU", 0) >= SPARE_SHARE
