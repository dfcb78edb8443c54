"""A CUDA graph's behaviour on a CPU: a tape of operators, run again on the same tensors without the Python around."""

import contextlib
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        outputs = operator(*args, **(kwargs or {}))
        if not operator.is_view:  # Aliases, since autograd takes over a gradient only if nothing else holds it.
            self.calls.append((operator, *tree_map_only(torch.Tensor, torch.detach, (args, kwargs or {}, outputs))))
        return outputs

    @torch.no_grad()
    def replay(self):
        for operator, args, kwargs, outputs in self.calls:
            for fixed, new in zip(tree_leaves(outputs), tree_leaves(operator(*args, **kwargs)), strict=True):
                if isinstance(new, torch.Tensor):
                    fixed.copy_(new)


def as_cuda_graphs():
    idle = "Stream", "Event", "synchronize", "set_sync_debug_mode", "graph_pool_handle"
    return mock.patch.multiple(
        torch.cuda,
        CUDAGraph=Tape,
        graph=lambda tape, *_, **__: tape,
        stream=contextlib.nullcontext,
        **{name: mock.Mock() for name in idle},
    )


def give_graphs(stepper, say):
    from t2igan.cluster.trainer.graphs import Graphs

    stepper.graphs = Graphs(stepper.eager, stepper.engines, stepper.buffers, say)
