"""Forward and backward passes replayed as CUDA graphs. Launched one by one, a step's kernels leave a GPU idle.

Averaging over the ranks and Adam's step stay outside, so the graphs are the same at any worker count.
"""

import gc
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from t2igan.cluster.trainer.engine import Engine
from t2igan.gan.task import Batch, Update

Forward = Callable[[Batch], Iterator[Update]]


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    update: Update
    gradients: dict[nn.Parameter, Tensor | None]


class Graphs:
    def __init__(self, forward: Forward, engines: dict[str, Engine]) -> None:
        self.forward, self.engines = forward, engines
        self.stream, self.pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
        self.by_shape: dict[torch.Size, Forward] = {}  # CLIP's captions come in a few lengths.

    def recorded_for(self, batch: Batch) -> Forward:
        """Like `forward`, but each update's gradients are already there."""
        if batch.text.shape not in self.by_shape:
            self.by_shape[batch.text.shape] = self._record(Batch(*(column.clone() for column in batch)))
        return self.by_shape[batch.text.shape]

    def _record(self, inputs: Batch) -> Forward:
        self._rehearse(inputs)
        gc.collect()  # An earlier phase's graphs must not be freed during a recording.
        updates, recordings = self.forward(inputs), []
        for engine in self.engines.values():
            graph = torch.cuda.CUDAGraph()
            # By default, NCCL's watchdog thread would spoil the recording.
            with torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"):
                update = next(updates)
                engine.backward(update.loss)
            recordings.append(_Recording(graph, update.detached(), {p: p.grad for p in engine.parameters.values()}))
            engine.trainable.module.zero_grad()

        def replay(batch: Batch) -> Iterator[Update]:
            for fixed, column in zip(inputs, batch, strict=True):
                fixed.copy_(column)
            for recording in recordings:
                recording.graph.replay()
                for parameter, gradient in recording.gradients.items():
                    parameter.grad = gradient
                yield recording.update

        return replay

    def _rehearse(self, inputs: Batch) -> None:
        """Compiling and choosing kernels cannot be recorded. No weight changes here."""
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            for update in self.forward(inputs):
                engine = self.engines[update.network]
                engine.backward(update.loss)
                engine.trainable.module.zero_grad()
