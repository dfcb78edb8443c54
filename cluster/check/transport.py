"""The way that gradients take between the ranks."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from torch import distributed

from t2igan.cluster.trainer.ranks import Ranks

TCP = "TCP"
_NCCL_WAYS = {"P2P": "NVLink or PCIe", "SHM": "shared memory", "NET/Socket": TCP, "NET/IB": "RDMA"}
_COLLECTIVES = "all_reduce", "reduce", "broadcast", "reduce_scatter_tensor", "all_gather", "all_gather_into_tensor"


def have_nccl_log_to(log: Path) -> None:
    """Before the first collective. Only its log tells which transport NCCL has chosen."""
    os.environ.update(NCCL_DEBUG="INFO", NCCL_DEBUG_FILE=str(log))


def transports(ranks: Ranks, log: Path) -> list[str]:
    if ranks.count == 1:
        return []
    if ranks.device.type != "cuda":
        return [f"gloo over {TCP}"]
    return nccl_transports(log.read_text(errors="replace") if log.exists() else "")


def nccl_transports(log: str) -> list[str]:
    ways = re.findall(r" via (NET/[^/\s]+|\w+)", log)
    return sorted({f"NCCL over {_NCCL_WAYS.get(way, way.removeprefix('NET/'))}" for way in ways}) or ["NCCL"]


def has_rdma() -> bool:
    return any(Path("/sys/class/infiniband").glob("*"))


@contextlib.contextmanager
def unplugged() -> Iterator[None]:
    """The ranks exchange no tensors, so none waits for another. Their weights drift apart."""
    finished = SimpleNamespace(wait=lambda: True)
    with contextlib.ExitStack() as patches:
        for name in _COLLECTIVES:
            patches.enter_context(mock.patch.object(distributed, name, lambda *_, **__: finished))
        yield
