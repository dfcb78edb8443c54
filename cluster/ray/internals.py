"""Every use of what Ray does not promise to keep. tests/cluster/test_ray_internals.py fails when one of them changes.

Ray Train and Serve take seconds to import, so each is imported where it is used.
"""

import json
import os
from typing import Any

import ray
from ray._private import ray_constants
from ray._private.state import state as cluster_state
from ray.util.placement_group import PlacementGroup


def draining_nodes() -> set[str]:
    return set(cluster_state.get_draining_nodes())


def free_resources_by_node() -> dict[str, dict[str, float]]:
    return cluster_state.available_resources_per_node()


def lean_trainer(stall_seconds: float) -> Any:
    """Ray Train's trainer class, quick to notice a fault and without the helper actors that we have no use for."""
    from ray._private.worker import get_dashboard_url
    from ray.train.v2._internal import constants
    from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
    from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    os.environ[constants.HEALTH_CHECK_INTERVAL_S_ENV_VAR] = "0.5"
    os.environ[constants.WORKER_HEALTH_CHECK_TIMEOUT_S_ENV_VAR] = str(stall_seconds)
    os.environ[constants.WORKER_GROUP_START_TIMEOUT_S_ENV_VAR] = "30"
    os.environ[constants.ENABLE_PREEMPTION_WATCHER_ENV_VAR] = "0"  # The workers watch for that themselves.
    unwanted: list[type] = [DatasetsCallback]  # It starts an actor for Ray data sets that we do not pass.
    if not get_dashboard_url():  # The clean-up actor would ask for it every second, and flood the log.
        unwanted.append(PlacementGroupCleanerCallback)

    class Trainer(DataParallelTrainer):
        def _create_default_callbacks(self) -> list[Any]:
            return [callback for callback in super()._create_default_callbacks() if type(callback) not in unwanted]

    return Trainer


def is_lost_worker(failure: BaseException) -> bool:
    from ray.train.v2._internal.exceptions import WorkerHealthCheckFailedError

    return isinstance(failure, WorkerHealthCheckFailedError)


def is_lack_of_room(failure: BaseException) -> bool:
    from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError

    return isinstance(getattr(failure, "controller_failure", None), WorkerGroupStartupTimeoutError)


def keep_replica_port_on_node_address() -> None:
    """Once its class is built, a replica opens a gRPC port on every interface. Serve has no setting for that."""
    from ray.serve._private import replica

    add_port = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, _: add_port(server, f"{ray.util.get_node_ip_address()}:0")


def delete_application_soon(name: str) -> None:
    from ray import serve

    serve.delete(name, _blocking=False)


class AutoscalerAnswer:
    """What the autoscaler makes of a waiting placement group. It does not publish its limits, so one has to ask."""

    def __init__(self, group: PlacementGroup) -> None:
        from ray.autoscaler.v2.utils import is_autoscaler_v2
        from ray.experimental.internal_kv import internal_kv_get_gcs_client

        self._id, self._gcs = group.id.hex(), internal_kv_get_gcs_client()
        self._read = self._from_version_2 if is_autoscaler_v2(True, self._gcs) else self._from_version_1
        self._rounds: list[float] = []

    def get(self) -> tuple[bool, bool | None]:
        """Whether it has looked at the group yet, and whether it will add the nodes; None while that is open."""
        this_round, answer = self._read()
        if this_round not in self._rounds[-1:]:
            self._rounds = [*self._rounds[-2:], this_round]
        # The round that was under way when we asked may have missed us.
        return (True, answer) if len(self._rounds) == 3 else (False, None)

    def _from_version_2(self) -> tuple[float, bool | None]:
        from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply

        state = GetClusterStatusReply.FromString(self._gcs.get_cluster_status(timeout_s=30)).autoscaling_state
        refused = any(self._id in request.details for request in state.infeasible_gang_resource_requests)
        return state.last_seen_cluster_resource_state_version, not refused

    def _from_version_1(self) -> tuple[float, bool | None]:
        """It reports no refusals, only whether it is starting nodes or trying to."""
        status = json.loads(self._gcs.internal_kv_get(ray_constants.DEBUG_AUTOSCALING_STATUS.encode(), None) or "{}")
        report = status.get("autoscaler_report") or {}
        kinds = report.get("node_availability_summary", {}).get("node_availabilities", {}).values()
        is_busy = report.get("pending_launches") or report.get("pending_nodes")
        return status.get("time", 0), None if is_busy or not all(kind["is_available"] for kind in kinds) else False
