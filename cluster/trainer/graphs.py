"""Passes replayed as CUDA graphs. Launched one by one, a step's kernels leave a GPU idle.

Averaging over the ranks and the optimizers stay outside, so the graphs are the same at any worker count.
"""

import contextlib
import functools
import gc
import warnings
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from t2igan.cluster.trainer.buckets import Bucket
from t2igan.cluster.trainer.buffers import Buffers
from t2igan.cluster.trainer.engine import Engine
from t2igan.cluster.trainer.passes import Pass, seed_torch
from t2igan.gan.task import Batch, Update

MAX_RECORDINGS = 16
# A replay may differ from an eager pass by this share, and by this many times what two eager passes differ by.
TOLERANCE, NOISE_FACTOR = 5e-3, 5
TRIAL_SPACING = 8  # A recording is tried at its 1st, 8th, 64th... use, in case it has frozen a value that moves.

Passes = Callable[[Batch, Hashable], Pass]


@dataclass
class _RecordedUpdate:
    update: Update
    forward: Any
    backward: Any
    gradients: dict[str, Tensor]
    packed: list[tuple[Bucket, Any]]  # Each with the event that the backward graph sets once it has packed it.


@dataclass
class _Recording:
    inputs: Batch
    updates: list[_RecordedUpdate]
    # What follows the last update. Freeing any graph would free the cuBLAS workspace that all of its stream's use.
    ending: Any
    uses: int = 0
    next_trial: int = 1


class Graphs:
    """Whatever cannot be recorded, or does not match the eager pass, runs eagerly."""

    def __init__(self, eager: Passes, engines: dict[str, Engine], buffers: Buffers, say: Callable[[str], None]) -> None:
        self.eager, self.engines, self.buffers, self.say = eager, engines, buffers, say
        self.recordings: dict[Hashable, _Recording] = {}
        self.failure = ""

    def prepare(self, batch: Batch, plan: Hashable) -> None:
        """Before a step, for each of its groups. It changes no weight and no buffer, and talks to no other rank."""
        key = _key(batch, plan)
        if self.failure or (key not in self.recordings and len(self.recordings) >= MAX_RECORDINGS):
            return
        if recording := self.recordings.get(key):
            recording.uses += 1
            if recording.uses < recording.next_trial:
                return
        buffers = self.buffers.copy()
        try:
            self._try(batch, plan, buffers)
        except RuntimeError as error:
            if recording and isinstance(error, torch.OutOfMemoryError):  # No room for an eager pass beside the graphs.
                recording.next_trial *= TRIAL_SPACING
                return
            self.failure = str(error).strip().partition("\n")[0]
            self.recordings.clear()
            self.say(f"CUDA graphs are off, which is slower but gives the same training: {self.failure}")
        finally:
            self.buffers.restore(buffers)
            for engine in self.engines.values():
                engine.take_gradients()

    def __call__(self, batch: Batch, plan: Hashable) -> Pass:
        if not (recording := self.recordings.get(_key(batch, plan))):
            yield from self.eager(batch, plan)
            return
        for fixed, column in zip(recording.inputs, batch, strict=True):
            fixed.copy_(column)
        for recorded in recording.updates:
            recorded.forward.replay()
            yield recorded.update, functools.partial(self._replay_backward, recorded)
        recording.ending.replay()

    def _replay_backward(self, recorded: _RecordedUpdate, when_packed: Any = Bucket.send) -> None:
        engine = self.engines[recorded.update.network]
        recorded.backward.replay()
        sums, parts = [], []
        for name, gradient in recorded.gradients.items():
            parameter = engine.parameters[name]
            if parameter.grad is None:
                parameter.grad = gradient if engine.passes == 1 else gradient.clone()  # The next replay overwrites it.
            else:
                sums.append(parameter.grad)
                parts.append(gradient)
        if sums:
            torch._foreach_add_(sums, parts)
        for bucket, event in recorded.packed:
            with torch.cuda.stream(self._sending_stream):
                event.wait()
                when_packed(bucket)

    def _try(self, batch: Batch, plan: Hashable, buffers: dict[str, Tensor]) -> None:
        def outcome(passes: Passes) -> list[Tensor]:
            self.buffers.restore(buffers)
            seed_torch(0)
            results: list[Tensor] = []
            for update, backward in passes(batch, plan):
                backward(when_packed=functools.partial(_take_in_place_of_sending, results))
                gradients = self.engines[update.network].take_gradients().values()
                results += [update.loss.clone(), torch.cat([gradient.flatten() for gradient in gradients])]
            return results + list(self.buffers.copy().values())

        key, is_first = _key(batch, plan), not self.recordings
        gc.collect()  # An earlier phase's graphs must be gone before anything is readied for these.
        with self._on_own_stream():
            first = outcome(self.eager)  # Compiling and choosing kernels cannot be recorded.
            with _refusing_waits():
                second = outcome(self.eager)
        if key not in self.recordings:
            # On other values than the trial's, so that a graph which ignores its inputs fails.
            self.recordings[key] = self._record(Batch(*(column.roll(1, 0) for column in batch)), batch, plan)
        replayed = outcome(self)
        torch.cuda.synchronize()
        if len(replayed) != len(second) or not all(map(_matches, replayed, first, second)):
            raise RuntimeError("a replay differed from the eager step.")
        self.recordings[key].next_trial *= TRIAL_SPACING
        if is_first:
            self.say("CUDA graphs are on: a replay matched the eager step.")

    def _record(self, values: Batch, like: Batch, plan: Hashable) -> _Recording:
        inputs = Batch(*(torch.empty_like(a).copy_(b) for a, b in zip(like, values, strict=True)))
        updates, recorded = self.eager(inputs, plan), list[_RecordedUpdate]()
        while True:
            with self._capturing() as forward:
                step = next(updates, None)
                inputs.ids.add_(0)  # An empty graph draws a warning.
            if step is None:
                return _Recording(inputs, recorded, forward)
            update, backward = step
            engine, packed = self.engines[update.network], list[tuple[Bucket, Any]]()
            with self._capturing() as graph:
                backward(when_packed=functools.partial(_mark, packed) if engine.passes == 1 else None)
            recorded.append(_RecordedUpdate(update, forward, graph, engine.take_gradients(), packed))

    @contextlib.contextmanager
    def _capturing(self) -> Iterator[Any]:
        graph = torch.cuda.CUDAGraph()
        # By default, NCCL's watchdog thread would spoil the recording. A failed one does not leave its stream itself.
        with (
            self._on_own_stream(),
            torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"),
        ):
            yield graph

    @contextlib.contextmanager
    def _on_own_stream(self) -> Iterator[None]:
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            yield
        torch.cuda.synchronize()

    @functools.cached_property
    def _pool(self) -> Any:
        return torch.cuda.graph_pool_handle()

    @functools.cached_property
    def _stream(self) -> Any:
        return torch.cuda.Stream()

    @functools.cached_property
    def _sending_stream(self) -> Any:
        return torch.cuda.Stream()


def _key(batch: Batch, plan: Hashable) -> Hashable:
    return plan, batch.text.shape  # CLIP's captions come in a few lengths.


def _take_in_place_of_sending(taken: list[Tensor], bucket: Bucket) -> None:
    """Empties it, so that a replay which would send a bucket before it is packed fails its trial."""
    taken.append(bucket.flat.clone())
    bucket.flat.zero_()


def _mark(packed: list[tuple[Bucket, Any]], bucket: Bucket) -> None:
    event = torch.cuda.Event(external=True)
    event.record()
    packed.append((bucket, event))


@contextlib.contextmanager
def _refusing_waits() -> Iterator[None]:
    """A pass that waits for the device cannot be recorded, and finding that out in a recording spoils the process."""
    with warnings.catch_warnings(action="ignore"):  # That the mode is a prototype.
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def _matches(replayed: Tensor, first: Tensor, second: Tensor) -> bool:
    if replayed.shape != second.shape:
        return False
    replayed, first, second = (x.float().nan_to_num(0, 0, 0) for x in (replayed, first, second))  # fp16 may overflow.
    return bool((replayed - second).norm() <= TOLERANCE * second.norm() + NOISE_FACTOR * (first - second).norm())
