"""One step's gradients as the run computes them, held against plain fp32 on the CPU."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from t2igan.cluster import machine
from t2igan.cluster.check.findings import Agreement, Comparison
from t2igan.cluster.check.plain import plain_models
from t2igan.cluster.trainer.buffers import Buffers
from t2igan.cluster.trainer.passes import autocast_updates, seed_torch
from t2igan.gan.task import Batch, Progress, Task, Update

# Rounding to bf16 leaves a full-size generator 0.87, and a wrong kernel 0.3. A GPU's fp32 convolutions round to TF32.
LEAST_COSINE = {torch.float32: 0.9, torch.float16: 0.6, torch.bfloat16: 0.6}
MOST_NORM_FACTOR = 1.5
FP16_LOSS_SCALE = 64.0

Gradients = list[tuple[str, list[Tensor]]]  # For each update, its network's name and gradients, on the host.
Weights = dict[str, dict[str, Tensor]]  # By network.

_DRAWS = {torch.rand, torch.randn, torch.randint, torch.randperm, torch.rand_like, torch.randn_like, torch.randint_like}
_DRAWS |= {torch.normal, torch.bernoulli, torch.multinomial}
_DRAWS_IN_PLACE = {Tensor.normal_, Tensor.uniform_, Tensor.bernoulli_, Tensor.exponential_, Tensor.random_}
_DROPOUTS = {F.dropout, F.dropout1d, F.dropout2d}


def compare(
    task: Task,
    build: Callable[[], Task],
    weights: Weights,
    batch: Batch,
    dtype: torch.dtype,
    is_compiled: bool,
) -> Comparison:
    """`build` makes the same task anew. Both are given the `weights`."""
    _load(task, weights)
    with _first_step(task), torch.compiler.set_stance("force_eager"), _Noise() as noise:
        deque(_updates(task, batch, dtype), maxlen=0)
    own = _gradients(task, batch, dtype)
    with plain_models(), on_all_cores():
        _load(reference := build(), weights)
        with _Noise(noise.drawn):
            plain = _gradients(reference, Batch(*(column.cpu().contiguous() for column in batch)), torch.float32)

    def agrees(dtype: torch.dtype) -> bool:
        with torch.compiler.set_stance("force_eager"):
            return all(each.agrees for each in _agreements(_gradients(task, batch, dtype), plain, dtype))

    agreements, eager = _agreements(own, plain, dtype), ("train.compile=false",) * is_compiled
    if all(each.agrees for each in agreements):
        return Comparison(agreements)
    if eager and agrees(dtype):
        return Comparison(agreements, eager)
    if dtype != torch.float32 and agrees(torch.float32):
        return Comparison(agreements, (*eager, "train.precision=fp32"))
    return Comparison(agreements)


class _Noise(TorchFunctionMode):
    """Notes the random numbers that are drawn, or hands out those noted: a seed gives others on each kind of device."""

    def __init__(self, noted: deque[Tensor] | None = None) -> None:
        super().__init__()
        self.replays, self.drawn = noted is not None, noted or deque()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in _DROPOUTS:
            return args[0] * self._same(function(torch.ones_like(args[0]), *args[1:], **kwargs))
        result = function(*args, **kwargs)
        return self._same(result) if function in _DRAWS or function in _DRAWS_IN_PLACE else result

    def _same(self, values: Tensor) -> Tensor:
        if self.replays:
            return values.copy_(self.drawn.popleft())
        self.drawn.append(values.to("cpu", copy=True))
        return values


def _load(task: Task, weights: Weights) -> None:
    for name, trainable in task.networks.items():
        trainable.module.load_state_dict(weights[name])
    task.advance(Progress())


@contextlib.contextmanager
def _first_step(task: Task) -> Iterator[None]:
    """Every pass starts from the same seed and buffers."""
    buffers = Buffers(task)
    before = buffers.copy()
    seed_torch(0)
    yield
    buffers.restore(before)


def _gradients(task: Task, batch: Batch, dtype: torch.dtype) -> Gradients:
    """No update is applied, so each is judged alone. `autograd.grad` sets off none of the engines' hooks."""
    found, scale = [], FP16_LOSS_SCALE if dtype == torch.float16 else 1.0
    with _first_step(task):
        for update in _updates(task, batch, dtype):
            trained = [each for each in task.networks[update.network].module.parameters() if each.requires_grad]
            gradients = torch.autograd.grad(scale * update.loss, trained, materialize_grads=True)
            found.append((update.network, [gradient.cpu() / scale for gradient in gradients]))
    return found


def _updates(task: Task, batch: Batch, dtype: torch.dtype) -> Iterator[Update]:
    return autocast_updates(task, batch, task.plan(Progress().step), dtype)


def _agreements(own: Gradients, plain: Gradients, dtype: torch.dtype) -> list[Agreement]:
    def dot(first: list[Tensor], second: list[Tensor]) -> Tensor:
        return torch.stack([(a * b).sum().double() for a, b in zip(first, second, strict=True)]).sum()

    agreements = []
    for (network, ours), (_, theirs) in zip(own, plain, strict=True):
        norm, plain_norm = dot(ours, ours).sqrt(), dot(theirs, theirs).sqrt()
        cosine, ratio = (
            x.nan_to_num(0, 0, 0).item() for x in (dot(ours, theirs) / norm / plain_norm, norm / plain_norm)
        )
        if norm == plain_norm == 0:
            cosine = ratio = 1.0
        agrees = cosine >= LEAST_COSINE[dtype] and 1 / MOST_NORM_FACTOR <= ratio <= MOST_NORM_FACTOR
        agreements.append(Agreement(network, cosine, ratio, agrees))
    return agreements


@contextlib.contextmanager
def on_all_cores() -> Iterator[None]:
    """Launchers give a GPU's worker one thread, and the other ranks are only waiting."""
    before = torch.get_num_threads()
    torch.set_num_threads(machine.cores())
    try:
        yield
    finally:
        torch.set_num_threads(before)
