"""Our own models with every optimisation off: float32, eager, NCHW, and each layer as its paper writes it."""

import contextlib
from collections.abc import Callable, Iterator
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from t2igan.gan.models.msgan import generator
from t2igan.gan.nn import layers
from t2igan.gan.nn.convolution import Conv, TransposedConv, UpConv


def _up_convolution(layer: UpConv, features: Tensor) -> Tensor:
    return nn.Conv2d.forward(layer, F.interpolate(features, scale_factor=2))


def _one_by_one(network: nn.Module, batches: Tensor, count: int) -> Tensor:
    return torch.cat([network(batch) for batch in batches.chunk(count)])


def _in_nchw(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *arguments: function(*arguments).contiguous()


@contextlib.contextmanager
def plain_models() -> Iterator[None]:
    """Build and run them inside this."""
    replacements = {
        "t2igan.gan.nn.backbones.freeze": lambda network: network.eval().requires_grad_(False),
        "t2igan.gan.nn.backbones.resize": lambda images, size: F.interpolate(images, (size, size), mode="bilinear"),
        "t2igan.gan.snapshot.freeze": lambda network: network.eval().requires_grad_(False),
        "t2igan.gan.snapshot.packed": lambda network: network,
        "t2igan.gan.nn.layers.ChannelGLU.forward": lambda _, features: F.glu(features, dim=1),
        "t2igan.gan.nn.layers.FirstMap.forward": lambda _, flat: flat.unflatten(1, (-1, 4, 4)),
        "t2igan.gan.models.msgan.generator.as_map": _in_nchw(generator.as_map),
        "t2igan.gan.models.msgan.discriminator.with_sentence": _in_nchw(layers.with_sentence),
        "t2igan.gan.models.msgan.discriminator.side_by_side": _one_by_one,
        "t2igan.gan.models.msgan.generator.recomputed": lambda function, *inputs: function(*inputs),
        "t2igan.gan.models.msgan.task.side_by_side": _one_by_one,
        "t2igan.gan.models.ppan.discriminator.with_sentence": _in_nchw(layers.with_sentence),
        "t2igan.gan.task.without_gradients": contextlib.nullcontext,
    }
    with contextlib.ExitStack() as patches:
        patches.enter_context(mock.patch.object(Conv, "forward", nn.Conv2d.forward))
        patches.enter_context(mock.patch.object(TransposedConv, "forward", nn.ConvTranspose2d.forward))
        patches.enter_context(mock.patch.object(UpConv, "forward", _up_convolution))
        for name, replacement in replacements.items():
            patches.enter_context(mock.patch(name, replacement))
        yield
