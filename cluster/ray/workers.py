"""One attempt at training, on a fixed number of Ray Train workers."""

import os
import socket
import uuid
from typing import Any

import ray
import ray.train
from ray._private.worker import get_dashboard_url
from ray.train.backend import Backend, BackendConfig
from ray.train.collective import broadcast_from_rank_zero
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.exceptions import WorkerHealthCheckFailedError
from ray.train.v2.api.config import FailureConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from t2igan.cluster import machine
from t2igan.cluster.errors import USER_ERRORS
from t2igan.cluster.ray import nodes
from t2igan.cluster.run.directory import Run


class WorkersFailed(Exception):
    """For a reason that a restart may mend."""


class _SharedGpus(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see a node's other GPUs.


class _OwnRendezvous(BackendConfig):
    """`TorchTrainer` would start a rendezvous that listens on every interface, so the workers start their own."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedGpus


class _Trainer(DataParallelTrainer):
    def _create_default_callbacks(self) -> list[Any]:
        unwanted: list[type] = [DatasetsCallback]  # It starts an actor for Ray data sets that we do not pass.
        if not get_dashboard_url():  # The clean-up actor would ask for it every second, and flood the log.
            unwanted.append(PlacementGroupCleanerCallback)
        return [callback for callback in super()._create_default_callbacks() if type(callback) not in unwanted]


def train_on_workers(run: Run, count: int, on_gpu: bool) -> None:
    """Returns when the run is finished or has stopped on request."""
    os.environ.update(
        RAY_TRAIN_HEALTH_CHECK_INTERVAL_S="0.5",
        RAY_TRAIN_WORKER_HEALTH_CHECK_TIMEOUT_S=str(run.config().train.stall_seconds),
        RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S="30",
        RAY_TRAIN_ENABLE_PREEMPTION_WATCHER="0",  # The workers watch for that themselves.
    )
    # The run directory holds all state. Ray Train's own must be new each time, or it would resume from it.
    trainer = _Trainer(
        _work,
        train_loop_config={"run": str(run.root), "on_gpu": on_gpu},
        backend_config=_OwnRendezvous(),
        scaling_config=ray.train.ScalingConfig(num_workers=count, use_gpu=on_gpu, resources_per_worker={"CPU": 1}),
        run_config=ray.train.RunConfig(  # type: ignore[call-arg]  # mypy sees Ray Train's first version.
            name=uuid.uuid4().hex,
            storage_path=f"{ray.get_runtime_context().get_temp_dir()}/t2igan-train",
            worker_runtime_env={"env_vars": {} if on_gpu else machine.ONE_ARENA},
            # The supervisor restarts instead, because the next attempt may need another worker count.
            failure_config=FailureConfig(controller_failure_limit=0, max_preemption_failures=0),
        ),
    )
    try:
        trainer.fit()
    except ray.train.TrainingFailedError as error:
        failures = list(getattr(error, "worker_failures", {}).values()) or [error]
        for failure in failures:
            if isinstance(failure, USER_ERRORS):
                raise failure from None
        if isinstance(failures[0], WorkerHealthCheckFailedError):
            raise WorkersFailed("its process died or stopped answering.") from error
        raise WorkersFailed(
            f"{type(failures[0]).__name__}: {str(failures[0]).strip().partition(os.linesep)[0][:300]}"
        ) from error
    except ray.exceptions.RayError as error:
        raise WorkersFailed(type(error).__name__) from error


def _work(settings: dict) -> None:
    import torch

    from t2igan.cluster.trainer.ranks import Ranks

    context = ray.train.get_context()
    rank, count = context.get_world_rank(), context.get_world_size()
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(count), LOCAL_WORLD_SIZE=str(context.get_local_world_size()))
    if interface := machine.interface_of(ray.util.get_node_ip_address()):
        # By itself gloo goes by the host's name, which often means loopback.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    store = _rendezvous(rank, count, on_one_node=context.get_local_world_size() == count)

    device = torch.device("cpu")
    if settings["on_gpu"]:
        from ray.train.torch import get_device

        device = get_device()
    ranks = Ranks.join(device, store=store, rank=rank, world_size=count)

    from t2igan.cluster.trainer.loop import train  # DeepSpeed chooses its accelerator on import, so only now.

    node = ray.get_runtime_context().get_node_id()
    train(Run(settings["run"]), ranks, must_leave=lambda: node in nodes.draining_nodes())


def _rendezvous(rank: int, count: int, on_one_node: bool) -> Any:
    from torch import distributed

    if on_one_node:  # A file opens no port, and unlike TCPStore it asks no name server about its peers.
        name = broadcast_from_rank_zero(uuid.uuid4().hex)
        return distributed.FileStore(f"{ray.get_runtime_context().get_temp_dir()}/t2igan-{name}", count)
    listener = socket.create_server((ray.util.get_node_ip_address(), 0)) if rank == 0 else None
    host, port = broadcast_from_rank_zero(listener and listener.getsockname())
    return distributed.TCPStore(host, port, count, rank == 0, master_listen_fd=listener.detach() if listener else None)
