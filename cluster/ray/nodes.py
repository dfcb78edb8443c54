"""What the cluster has, and whether all of it sees the same files."""

from collections.abc import Callable, Mapping
from typing import Any

import ray
from ray._private.state import state as cluster_state
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from t2igan.cluster.errors import RunError
from t2igan.cluster.run.config.train import TrainConfig

PROBE_SECONDS = 120


def draining_nodes() -> set[str]:
    return set(cluster_state.get_draining_nodes())


def usable_nodes() -> list[dict[str, Any]]:
    draining = draining_nodes()
    return [node for node in ray.nodes() if node["Alive"] and node["NodeID"] not in draining]


def worker_slots(on_gpu: bool) -> int:
    return sum(_slots(node["Resources"], on_gpu) for node in usable_nodes())


def workers_that_fit(config: TrainConfig, on_gpu: bool) -> int:
    """The most that the cluster holds now and that divide the batch, or 0."""
    counts = range(config.min_workers, min(config.workers, worker_slots(on_gpu)) + 1)
    return max(filter(config.divides_among, counts), default=0)


def free_slots(on_gpu: bool) -> int:
    free = cluster_state.available_resources_per_node()
    return sum(_slots(free.get(node["NodeID"], {}), on_gpu) for node in usable_nodes())


def most_resources() -> dict[str, float]:
    """With the autoscaler at its limit, if there is one."""
    now, limit = ray.cluster_resources(), cluster_state.get_max_resources_from_cluster_config() or {}
    return {name: max(now.get(name, 0), limit.get(name, 0)) for name in now | limit}


def choose_gpus(config: TrainConfig, needed: int) -> bool:
    """Whether to train on GPUs. Refuses if the cluster, at the autoscaler's limit, cannot hold the `needed` workers."""
    limit = cluster_state.get_max_resources_from_cluster_config() or {}
    most = {on_gpu: max(worker_slots(on_gpu), _slots(limit, on_gpu)) for on_gpu in (False, True)}
    on_gpu = config.device == "gpu" or (config.device == "auto" and most[True] > 0)
    if most[on_gpu] < needed:
        mend = "Lower train.workers" if most[on_gpu] or not on_gpu else "Set train.device=cpu"
        raise RunError(
            f"The run needs {describe(needed, on_gpu)}, but the cluster has {most[on_gpu]}. {mend}, or add nodes."
        )
    return on_gpu


def describe(workers: int, on_gpu: bool) -> str:
    return f"{workers} {'GPU' if on_gpu else 'CPU'}{'s' * (workers != 1)}"


def _slots(resources: Mapping[str, float], on_gpu: bool) -> int:
    """Each worker takes one CPU, and one GPU if it trains on them."""
    return int(min(resources.get(name, 0) for name in (("CPU", "GPU") if on_gpu else ("CPU",))))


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
    task = ray.remote(num_cpus=0)(unseen)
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
