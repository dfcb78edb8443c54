"""What the cluster has, and whether all of it sees the same files."""

import threading
from collections.abc import Callable, Mapping
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from t2igan.cluster.errors import RunError
from t2igan.cluster.ray import demand, internals
from t2igan.cluster.ray.connection import EMBEDDED, travelling_environment
from t2igan.cluster.run.config.train import TrainConfig

PROBE_SECONDS = 120


def is_embedded() -> bool:
    """Whether this is a Ray that t2igan started: one node, no autoscaler, and no other users."""
    return any(EMBEDDED in node["Labels"] for node in ray.nodes())


def address() -> str:
    """At which another command can join this Ray."""
    return ray.get_runtime_context().gcs_address


def usable_nodes() -> list[dict[str, Any]]:
    draining = internals.draining_nodes()
    return [node for node in ray.nodes() if node["Alive"] and node["NodeID"] not in draining]


def worker_bundle(on_gpu: bool) -> dict[str, float]:
    return {"CPU": 1, "GPU": 1} if on_gpu else {"CPU": 1}


def worker_slots(on_gpu: bool) -> int:
    return sum(_slots(node["Resources"], on_gpu) for node in usable_nodes())


def free_slots(on_gpu: bool) -> int:
    free = internals.free_resources_by_node()
    return sum(_slots(free.get(node["NodeID"], {}), on_gpu) for node in usable_nodes())


def could_offer(resource: str, stop: threading.Event | None = None) -> bool:
    """Whether a node has it, or the autoscaler would add one that has. Asking may start that node."""
    return _could_have({resource: 0.001}, lambda: int(not ray.cluster_resources().get(resource)), stop)


def _could_have(bundle: dict[str, float], lacking: Callable[[], int], stop: threading.Event | None) -> bool:
    return not lacking() if is_embedded() else demand.can_grow(bundle, lacking, stop or threading.Event())


def choose_gpus(config: TrainConfig, needed: int, stop: threading.Event | None = None) -> bool:
    """Whether to train on GPUs. Refuses if the cluster, at the autoscaler's limit, cannot hold the `needed` workers."""

    def could_hold(count: int, on_gpu: bool) -> bool:
        def lacking() -> int:
            missing = count - worker_slots(on_gpu)
            return missing + free_slots(on_gpu) if missing > 0 else 0  # Else the free ones would meet the demand.

        return _could_have(worker_bundle(on_gpu), lacking, stop)

    on_gpu = config.device == "gpu" or (config.device == "auto" and could_hold(1, on_gpu=True))
    if not could_hold(needed, on_gpu):
        has = worker_slots(on_gpu)
        mend = "Set train.device=cpu" if config.device == "gpu" and not has else "Lower train.workers"
        raise RunError(
            f"The run needs {describe(needed, on_gpu)}, but the cluster has {has}, and cannot grow to {needed}. "
            f"{mend}, or add nodes."
        )
    return on_gpu


def describe(workers: int, on_gpu: bool) -> str:
    return f"{workers} {'GPU' if on_gpu else 'CPU'}{'s' * (workers != 1)}"


def _slots(resources: Mapping[str, float], on_gpu: bool) -> int:
    return int(min(resources.get(name, 0) for name in worker_bundle(on_gpu)))


def require_on_every_node(probes: dict[str, Callable[[], bool]]) -> None:
    """Each probe says whether a node sees the thing that its key describes."""

    def unseen() -> list[str]:
        def sees(probe: Callable[[], bool]) -> bool:
            try:
                return probe()
            except Exception:
                return False

        return [what for what, probe in probes.items() if not sees(probe)]

    here = ray.get_runtime_context().get_node_id()
    task = ray.remote(num_cpus=0, runtime_env={"env_vars": travelling_environment()})(unseen)
    asked = {
        task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote(): node
        for node in usable_nodes()
        if node["NodeID"] != here
    }
    answered, _ = ray.wait(list(asked), num_returns=len(asked), timeout=PROBE_SECONDS) if asked else ([], [])
    for answer in answered:
        try:
            missing = ray.get(answer)
        except ray.exceptions.RayTaskError:
            missing = ["the t2igan package"]
        except ray.exceptions.RayError:
            continue  # The node has just been lost.
        if missing:
            raise RunError(
                f"Node {asked[answer]['NodeManagerAddress']} cannot see {missing[0]}. "
                "Every node needs it at the same path: use a shared disk or S3."
            )
