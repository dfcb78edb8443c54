"""Every use of what Ray does not promise to keep. tests/cluster/test_ray_internals.py fails when one of them changes.

Ray reads some settings on import, and Train and Serve take seconds to import, so each is imported where it is used.
"""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest import mock

if TYPE_CHECKING:
    from ray.util.placement_group import PlacementGroup

FOR_EVERY_DRIVER = {
    "RAY_ENABLE_AUTO_CONNECT": "0",  # Else a late call from a thread of Serve's starts a default Ray.
    "RAY_OVERRIDE_JOB_RUNTIME_ENV": "1",  # Inside a job, we pass on the variables that it was given.
}
FOR_AN_EMBEDDED_RAY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this keeps it on loopback.
    "RAY_worker_niceness": "0",  # At Ray's 15, any other busy program starves training.
}
FOR_A_JOB = {"RAY_JOB_STOP_WAIT_TIME_S": "300"}  # From SIGTERM to SIGKILL. The default of 3 fits no checkpoint.
SLOW_START = "timed out during startup"  # Ray says so in a plain Exception.
REPORTING_SCRIPTS = "monitor.py", "dashboard.py"  # Ray's processes that hold no work, and are slow to end.


@contextlib.contextmanager
def no_cloud_probe(scratch: str) -> Iterator[None]:
    """A Ray that starts in this block asks no metadata address which cloud it is on: it finds this file at home."""
    Path(scratch, "ray_bootstrap_config.yaml").write_text("{}")
    with mock.patch.dict(os.environ, HOME=scratch):
        yield


def is_slow_start(error: Exception) -> bool:
    return SLOW_START in str(error)


@contextlib.contextmanager
def embedded_settings(variables: dict[str, str]) -> Iterator[None]:
    """For the block. Ray reads them only once, and a notebook may use a Ray of its own before or after."""
    from ray._private import ray_constants
    from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

    def read_again() -> None:
        Config.initialize("")
        AuthenticationTokenLoader.instance().reset_cache()

    with contextlib.ExitStack() as stack:
        stack.callback(read_again)
        stack.enter_context(mock.patch.dict(os.environ, FOR_AN_EMBEDDED_RAY | variables))
        stack.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        read_again()
        yield


def draining_nodes() -> set[str]:
    from ray._private.state import state

    return set(state.get_draining_nodes())


def free_resources_by_node() -> dict[str, dict[str, float]]:
    from ray._private.state import state

    return state.available_resources_per_node()


class _Controllers:
    """An actor that runs Ray Train's controllers, one after another."""

    def __init__(self) -> None:
        from ray.train.v2._internal.execution.controller import TrainController

        self.build = TrainController
        self.current: Any = None

    async def run(self, **arguments: Any) -> Any:
        self.current = self.build(**arguments)
        await self.current.run()
        return self.current.get_result()

    async def abort(self) -> None:
        if self.current:
            await self.current.abort()


@contextlib.contextmanager
def lean_trainer(stall_seconds: float) -> Iterator[Any]:
    """Ray Train's trainer class, quick to notice a fault and to start again. Its workers end with the block.

    Ray would start a process for each attempt's controller, and helper actors that we have no use for.
    """
    import ray
    from ray._private.worker import get_dashboard_url
    from ray.train.v2._internal import constants
    from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
    from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
    from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    settings = constants.get_env_vars_to_propagate() | {
        constants.HEALTH_CHECK_INTERVAL_S_ENV_VAR: "0.25",
        constants.WORKER_HEALTH_CHECK_TIMEOUT_S_ENV_VAR: str(stall_seconds),
        constants.WORKER_GROUP_START_TIMEOUT_S_ENV_VAR: "30",
        constants.ENABLE_PREEMPTION_WATCHER_ENV_VAR: "0",  # The workers watch for that themselves.
        constants.RAY_WARN_BLOCKING_GET_INSIDE_ASYNC_ENV_VAR: "0",
    }
    unwanted: list[type] = [DatasetsCallback]  # It starts an actor for Ray data sets that we do not pass.
    if not get_dashboard_url():  # The clean-up actor would ask for it every second, and flood the log.
        unwanted.append(PlacementGroupCleanerCallback)
    here: Any = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    actor = ray.remote(num_cpus=0, max_restarts=-1, scheduling_strategy=here, runtime_env={"env_vars": settings})
    controllers: Any = actor(_Controllers).remote()

    class WithoutRequests(FixedScalingPolicy):
        """Ray's would start a lasting actor, which overwrites the cluster's one `request_resources`."""

        def after_controller_start(self, *_: Any, **__: Any) -> None:
            pass

        def _maybe_send_resource_request(self) -> None:
            pass

    class Trainer(DataParallelTrainer):
        def _create_default_callbacks(self) -> list[Any]:
            return [callback for callback in super()._create_default_callbacks() if type(callback) not in unwanted]

        def _initialize_and_run_controller(self, **arguments: Any) -> Any:
            arguments["scaling_policy"] = WithoutRequests(self.scaling_config)  # type: ignore[arg-type]
            return ray.get(controllers.run.remote(**arguments))

    try:
        yield Trainer
    finally:
        ray.wait([controllers.abort.remote()], timeout=2)  # This frees the resources. A busy controller is killed.
        ray.kill(controllers)


def is_lost_worker(failure: BaseException) -> bool:
    from ray.train.v2._internal.exceptions import WorkerHealthCheckFailedError

    return isinstance(failure, WorkerHealthCheckFailedError)


def is_lack_of_room(failure: BaseException) -> bool:
    from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError

    return isinstance(getattr(failure, "controller_failure", None), WorkerGroupStartupTimeoutError)


def keep_replica_port_on_node_address() -> None:
    """Once its class is built, a replica opens a gRPC port on every interface. Serve has no setting for that."""
    import ray
    from ray.serve._private import replica

    add_port = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, _: add_port(server, f"{ray.util.get_node_ip_address()}:0")


def delete_application_soon(name: str) -> None:
    from ray import serve

    serve.delete(name, _blocking=False)


class AutoscalerAnswer:
    """What the autoscaler makes of a waiting placement group. It does not publish its limits, so one has to ask."""

    def __init__(self, group: "PlacementGroup") -> None:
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
        from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply  # type: ignore[attr-defined]

        state = GetClusterStatusReply.FromString(self._gcs.get_cluster_status(timeout_s=30)).autoscaling_state
        refused = any(self._id in request.details for request in state.infeasible_gang_resource_requests)
        return state.last_seen_cluster_resource_state_version, not refused

    def _from_version_1(self) -> tuple[float, bool | None]:
        """It reports no refusals, only whether it is starting nodes or trying to."""
        from ray._private import ray_constants

        status = json.loads(self._gcs.internal_kv_get(ray_constants.DEBUG_AUTOSCALING_STATUS.encode(), None) or "{}")
        report = status.get("autoscaler_report") or {}
        kinds = report.get("node_availability_summary", {}).get("node_availabilities", {}).values()
        is_busy = report.get("pending_launches") or report.get("pending_nodes")
        return status.get("time", 0), None if is_busy or not all(kind["is_available"] for kind in kinds) else False
