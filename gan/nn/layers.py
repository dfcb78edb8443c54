"""Pieces that more than one model uses."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint

from t2igan.gan.nn.convolution import Conv

MIN_RECOMPUTED_VALUES = 2**23


def in_float32[**P, R](loss: Callable[P, R]) -> Callable[P, R]:
    """Runs a loss outside autocast, on float32 copies of its floating-point arguments."""

    @functools.wraps(loss)
    def wrapped(*args: Any, **kwargs: Any) -> R:
        args, kwargs = tree_map_only(Tensor, lambda x: x.float() if x.is_floating_point() else x, (args, kwargs))
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            return loss(*args, **kwargs)

    return wrapped


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of `values` [batch, ...] where `mask` holds, or 0. Indexing would make the host wait for the device."""
    return (values.reshape(len(mask), -1).mean(dim=1) * mask).sum() / mask.sum().clamp(min=1)


@in_float32
def cosines(first: Tensor, second: Tensor) -> Tensor:
    """Of each pair of rows. `F.cosine_similarity` takes twice as many kernels."""
    products, *squares = (torch.stack([first, first, second]) * torch.stack([second, first, second])).sum(dim=-1)
    return products * (squares[0] * squares[1] + 1e-24).rsqrt()


def to_unit_range(pixels: Tensor) -> Tensor:
    return pixels.float() / 127.5 - 1


def to_pixels(images: Tensor) -> Tensor:
    return ((images.float() + 1) * 127.5).round().clamp(0, 255).to(torch.uint8)


def resize(images: Tensor, size: int) -> Tensor:
    if images.shape[-2:] == (size, size):
        return images
    if not images.requires_grad:
        return F.interpolate(images, (size, size), mode="bilinear")
    # As matrix products: interpolation's gradient is summed in an order that changes from run to run.
    down, across = (
        F.interpolate(torch.eye(side, device=images.device)[None], size, mode="linear")[0] for side in images.shape[2:]
    )
    return (down.T @ images @ across).contiguous(memory_format=torch.channels_last)


def pyramid(pixels: Tensor, stages: int) -> list[Tensor]:
    """uint8 [batch, 3, size, size] to images in [-1, 1] at each stage's size, coarsest first."""
    levels = [to_unit_range(pixels)]
    while len(levels) < stages:
        levels.insert(0, F.avg_pool2d(levels[0], 2))
    return levels


def conv3x3(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    return Conv(inputs, outputs, 3, stride, padding=1, bias=False)


def to_image(channels: int) -> nn.Module:
    return nn.Sequential(conv3x3(channels, 3), nn.Tanh())


def norm_leaky(conv: nn.Conv2d) -> nn.Module:
    """A discriminator's layer. It only ever runs in training mode, so it keeps no running statistics."""
    return nn.Sequential(
        conv, nn.BatchNorm2d(conv.out_channels, track_running_stats=False), nn.LeakyReLU(0.2, inplace=True)
    )


def side_by_side(layers: nn.Module, batches: Tensor, count: int) -> Tensor:
    """`count` batches, one after another, through the same layers at once. Each keeps its own BatchNorm statistics.

    On small maps a convolution's cost is in reading its weights and writing their gradient, which this does once.
    """
    if isinstance(layers, nn.Sequential):
        return functools.reduce(lambda features, layer: side_by_side(layer, features, count), layers, batches)
    if isinstance(layers, nn.BatchNorm2d) and count > 1:
        return torch.cat([layers(batch) for batch in batches.chunk(count)])
    return layers(batches)


def recomputed(function: Callable[..., Tensor], *inputs: Any) -> Tensor:
    """For cheap work on large maps: backward repeats it, and keeps only its inputs. A GPU would mind the launches."""
    if not (inputs[0].is_cpu and inputs[0].requires_grad and inputs[0].numel() >= MIN_RECOMPUTED_VALUES):
        return function(*inputs)
    return checkpoint(function, *inputs, use_reentrant=False, preserve_rng_state=False)


def with_sentence(features: Tensor, sentence: Tensor) -> Tensor:
    """Appends `sentence` [batch, width] to every position of `features` [batch, channels, height, width]."""
    tiled = sentence.to(features.dtype)[:, None, None].expand(-1, *features.shape[2:], -1)
    return torch.cat([features.permute(0, 2, 3, 1), tiled], dim=-1).permute(0, 3, 1, 2)


class ChannelGLU(nn.Module):
    """`nn.GLU(dim=1)`, whose gradient would leave channels_last and make BatchNorm's ten times slower."""

    def forward(self, features: Tensor) -> Tensor:
        return F.glu(features.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class FirstMap(nn.Module):
    """A flat code to 4×4 features, in the memory layout that the rest of the network then follows."""

    def forward(self, flat: Tensor) -> Tensor:
        return flat.unflatten(1, (-1, 4, 4)).contiguous(memory_format=torch.channels_last)


def augment(statistics: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Conditioning augmentation (PPAN eq. 1): c = μ + σ·ε. Returns c, μ and log σ²."""
    mean, log_variance = statistics.float().chunk(2, dim=1)
    return mean + (log_variance / 2).exp() * noise, mean, log_variance


@torch.no_grad()
def start_with_text(statistics: nn.Linear, size: int, gain: float = 1.0) -> None:
    """Makes μ about as large as the noise z, and σ small. `gain` makes up for what follows the layer.

    Ordinary first weights give μ ≈ 0 and σ ≈ 1, and the text takes thousands of steps to rise above that noise.
    """
    statistics.weight[:size].normal_(std=5 * gain / statistics.in_features**0.5)
    statistics.bias[size : 2 * size] = -3 * gain


@in_float32
def kl_loss(mean: Tensor, log_variance: Tensor) -> Tensor:
    """PPAN eq. 3 and MS-GAN's L_CA: KL(N(μ, σ²) ‖ N(0, I)), averaged over dimensions."""
    return (mean.square() + log_variance.exp() - log_variance - 1).mean() / 2
