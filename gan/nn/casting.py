"""Autocast's copies of many weights, made by one kernel in place of one each."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from t2igan.gan.nn.convolution import Conv

DEVICE = "cuda"  # Elsewhere a launch costs next to nothing.
CAST_LAYERS = nn.Linear, nn.Conv2d, Conv  # Not subclasses, which may compute with their weights first.


@contextlib.contextmanager
def weights_cast_together(*networks: nn.Module) -> Iterator[None]:
    """Their gradients then arrive together too, so none travels to other ranks before the last is ready."""
    if not torch.is_autocast_enabled(DEVICE) or torch.compiler.is_compiling():
        yield
        return
    layers = (layer for network in networks for layer in network.modules() if type(layer) in CAST_LAYERS)
    places: list[Any] = [(layer._parameters, name) for layer in layers for name in ("weight", "bias")]
    weights = [(own, name, own[name]) for own, name in places if own[name] is not None]
    copies = _Cast.apply(torch.get_autocast_dtype(DEVICE), *(weight for _, _, weight in weights))
    try:
        for (own, name, _), copy in zip(weights, copies, strict=True):
            own[name] = copy
        yield
    finally:
        for own, name, weight in weights:
            own[name] = weight


class _Cast(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, dtype: torch.dtype, *weights: Tensor) -> tuple[Tensor, ...]:
        return _copies(weights, dtype)

    @staticmethod
    def backward(_: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, *_copies(gradients, torch.float32)


def _copies(tensors: tuple[Tensor, ...], dtype: torch.dtype) -> tuple[Tensor, ...]:
    copies = [torch.empty_like(tensor, dtype=dtype) for tensor in tensors]
    torch._foreach_copy_(copies, list(tensors))
    return tuple(copies)
