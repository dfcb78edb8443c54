"""Attempts at training, each on a fixed number of Ray Train workers."""

import contextlib
import functools
import gc
import os
import socket
import uuid
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import ray
import ray.train
from ray.train.backend import Backend, BackendConfig
from ray.train.collective import broadcast_from_rank_zero

from t2igan.cluster import machine
from t2igan.cluster.errors import USER_ERRORS, RunError
from t2igan.cluster.ray import internals
from t2igan.cluster.ray.connection import travelling_environment
from t2igan.cluster.ray.placement import offer_own_gpu
from t2igan.cluster.run.config import RunConfig
from t2igan.cluster.run.directory import Run

if TYPE_CHECKING:
    from t2igan.cluster.trainer.ranks import Ranks


class WorkersFailed(Exception):
    """For a reason that a restart may mend."""


class NoRoom(WorkersFailed):
    """Another job took the resources first."""


class _SharedGpus(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see a node's other GPUs.


class _OwnRendezvous(BackendConfig):
    """`TorchTrainer` would start a rendezvous that listens on every interface, so the workers start their own."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedGpus


@contextlib.contextmanager
def attempts(run: Run, on_gpu: bool) -> Iterator[Callable[[int], None]]:
    """Yields a function that trains on so many workers, until the run is finished or has stopped on request."""
    with internals.lean_trainer(run.config().train.stall_seconds) as trainer:
        yield lambda count: _fit(trainer, functools.partial(_train, str(run.root)), count, on_gpu)


def run_on_workers[T](work: "Callable[[Ranks], T]", count: int, on_gpu: bool, config: RunConfig) -> T:
    """Calls `work` on every rank, and returns the leader's result. It must import DeepSpeed only once it is called."""
    with internals.lean_trainer(config.train.stall_seconds) as trainer:
        return _fit(trainer, work, count, on_gpu)


def _fit[T](trainer_class: Any, work: "Callable[[Ranks], T]", count: int, on_gpu: bool) -> T:
    # The run directory holds all state. Ray Train's own must be new each time, or it would resume from it.
    trainer = trainer_class(
        lambda: work(_join(on_gpu)),
        backend_config=_OwnRendezvous(),
        scaling_config=ray.train.ScalingConfig(num_workers=count, use_gpu=on_gpu, resources_per_worker={"CPU": 1}),
        run_config=ray.train.RunConfig(  # type: ignore[call-arg]  # mypy sees Ray Train's first version.
            name=uuid.uuid4().hex,
            storage_path=f"{ray.get_runtime_context().get_temp_dir()}/t2igan-train",
            worker_runtime_env={"env_vars": travelling_environment() | ({} if on_gpu else machine.ONE_ARENA)},
            # The supervisor restarts instead, because the next attempt may need another worker count.
            failure_config=ray.train.FailureConfig(controller_failure_limit=0, max_preemption_failures=0),  # type: ignore[call-arg]
        ),
    )
    try:
        return trainer.fit().return_value
    except ray.train.TrainingFailedError as error:
        failures = list(getattr(error, "worker_failures", {}).values()) or [error]
        for failure in failures:
            if isinstance(failure, USER_ERRORS):
                raise failure from None
        if internals.is_lack_of_room(error):
            raise NoRoom("the cluster had no room for it.") from error
        if any(map(internals.is_lost_worker, failures)):
            raise WorkersFailed("its process died or stopped answering.") from error
        raise WorkersFailed(
            f"{type(failures[0]).__name__}: {str(failures[0]).strip().partition(os.linesep)[0][:300]}"
        ) from error
    except ray.exceptions.RayError as error:
        raise WorkersFailed(type(error).__name__) from error


def _train(root: str, ranks: "Ranks") -> None:
    run, node = Run(root), ray.get_runtime_context().get_node_id()
    run.hold()
    if ranks.rank == ranks.count - 1:  # The first has the most to do and to hold.
        offer_own_gpu(run)
    from t2igan.cluster.trainer.loop import train  # DeepSpeed chooses its accelerator on import, so only now.

    train(run, ranks, must_leave=lambda: node in internals.draining_nodes())


def _join(on_gpu: bool) -> "Ranks":
    gc.disable()  # Its passes over what the imports build are a fifth of a restart's time.
    import torch
    import torchvision  # noqa: F401

    from t2igan.cluster.trainer.ranks import Ranks

    gc.freeze()
    gc.enable()

    context, address = ray.train.get_context(), ray.util.get_node_ip_address()
    rank, count = context.get_world_rank(), context.get_world_size()
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(count), LOCAL_WORLD_SIZE=str(context.get_local_world_size()))
    if interface := machine.interface_of(address):
        # By itself gloo goes by the host's name, which often means loopback.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    store = _rendezvous(rank, count, on_one_node=context.get_local_world_size() == count)

    device = torch.device("cpu")
    if on_gpu:
        from ray.train.torch import get_device

        if not torch.cuda.is_available():
            raise RunError(f"Ray counts GPUs on node {address}, but PyTorch finds none there. Check its NVIDIA driver.")
        device = get_device()
    return Ranks.join(device, store=store, rank=rank, world_size=count)


def _rendezvous(rank: int, count: int, on_one_node: bool) -> Any:
    from torch import distributed

    if on_one_node:  # A file opens no port, and unlike TCPStore it asks no name server about its peers.
        name = broadcast_from_rank_zero(uuid.uuid4().hex)
        return distributed.FileStore(f"{ray.get_runtime_context().get_temp_dir()}/t2igan-{name}", count)
    listener = socket.create_server((ray.util.get_node_ip_address(), 0)) if rank == 0 else None
    host, port = broadcast_from_rank_zero(listener and listener.getsockname())
    return distributed.TCPStore(host, port, count, rank == 0, master_listen_fd=listener.detach() if listener else None)
