"""Frozen layers on a CPU, with their weights kept in the layout that oneDNN computes in.

PyTorch rearranges a layer's weights at each call, which for one image can cost more than the layer. And it leaves
matrix products and 1×1 convolutions to MKL, which on AMD's processors is less than half as fast.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from t2igan.gan.nn import winograd
from t2igan.gan.nn.convolution import Conv, TransposedConv
from t2igan.gan.nn.layout import bears_channels_last

MIN_CHANNEL_PAIRS, MIN_ROWS = 128 * 128, 32  # For Winograd's convolution. With fewer, its extra passes cost more.
NO_ACTIVATION: tuple[Any, ...] = "none", [], ""

Kernel = Callable[[Tensor], Tensor]
_ops = torch.ops.mkldnn


def packed[N: nn.Module](network: N) -> N:
    """The same function, to rounding. It differs only under `torch.inference_mode`, and its weights must not change."""
    if torch.backends.mkldnn.is_available() and bears_channels_last(network):
        for layer in network.modules():
            if type(layer) in _KERNELS and _is_ordinary(layer):
                layer.forward = _Forward(layer)
    return network


def _is_ordinary(layer: Any) -> bool:
    if layer._forward_pre_hooks:  # Such as spectral normalisation, which replaces the weight.
        return False
    return isinstance(layer, nn.Linear) or (layer.padding_mode == "zeros" and not isinstance(layer.padding, str))


class _Forward:
    def __init__(self, layer: nn.Module) -> None:
        self.layer = layer
        self._kernel = functools.cache(functools.partial(_KERNELS[type(layer)], layer))

    def __call__(self, inputs: Tensor) -> Tensor:
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else inputs.dtype
        if not (torch.is_inference_mode_enabled() and inputs.is_cpu and _is_supported(dtype)):
            return type(self.layer).forward(self.layer, inputs)
        sides = () if isinstance(self.layer, nn.Linear) else tuple(inputs.shape[1:])
        return self._kernel(dtype, sides)(inputs.to(dtype))


@functools.cache
def _is_supported(dtype: torch.dtype) -> bool:
    return dtype == torch.float32 or (dtype == torch.bfloat16 and _ops._is_mkldnn_bf16_supported())


def _parameters(layer: Any, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
    return layer.weight.to(dtype), None if layer.bias is None else layer.bias.to(dtype)


def _linear(layer: nn.Linear, dtype: torch.dtype, _: tuple[int, ...]) -> Kernel:
    weight, bias = _parameters(layer, dtype)
    weight = _ops._reorder_linear_weight(weight, None)
    return lambda inputs: _ops._linear_pointwise(inputs, weight, bias, *NO_ACTIVATION)


def _transposed(layer: nn.ConvTranspose2d, dtype: torch.dtype, shape: tuple[int, ...]) -> Kernel:
    weight, bias = _parameters(layer, dtype)
    geometry = layer.padding, layer.output_padding, layer.stride, layer.dilation, layer.groups
    weight = _ops._reorder_convolution_transpose_weight(weight, *geometry, (1, *shape))
    return lambda inputs: _ops._convolution_transpose_pointwise(inputs, weight, bias, *geometry, *NO_ACTIVATION)


def _convolution(layer: nn.Conv2d, dtype: torch.dtype, shape: tuple[int, ...]) -> Kernel:
    weight, bias = _parameters(layer, dtype)
    geometry = layer.padding, layer.stride, layer.dilation, layer.groups
    is_plain = layer.kernel_size == (3, 3) and geometry == ((1, 1), (1, 1), (1, 1), 1) and dtype == torch.float32
    is_large = weight.shape[:2].numel() >= MIN_CHANNEL_PAIRS and shape[1] >= MIN_ROWS
    if is_plain and is_large and shape[1] % winograd.TILE == 0:
        return _by_rows(weight, bias, shape)
    return _direct(weight, bias, geometry, shape)


def _direct(weight: Tensor, bias: Tensor | None, geometry: tuple[Any, ...], shape: tuple[int, ...]) -> Kernel:
    weight = _ops._reorder_convolution_weight(weight.contiguous(), *geometry, (1, *shape))
    return lambda inputs: _ops._convolution_pointwise(inputs, weight, bias, *geometry, *NO_ACTIVATION)


def _by_rows(weight: Tensor, bias: Tensor | None, shape: tuple[int, ...]) -> Kernel:
    """Winograd's convolution down the rows alone: four rows of output take six 1×3 convolutions, not twelve."""
    (channels, height, width), tile = shape, winograd.TILE
    input_basis, kernel_basis, output_basis = (basis.float() for basis in winograd.bases_of_a_line(3))
    tiles, one = height // tile, winograd.POINTS.index(1)  # That point's result goes once into every row.
    kernels = [
        _direct(row[:, :, None], bias if point == one else None, ((0, 1), (1, 1), (1, 1), 1), (channels, tiles, width))
        for point, row in enumerate(torch.einsum("pr,oirc->poic", kernel_basis, weight))
    ]

    def convolve(inputs: Tensor) -> Tensor:
        outputs = inputs.new_empty(len(inputs), tiles, tile, width * len(weight))
        points = inputs.new_empty(len(kernels), tiles, width * channels)
        for image, output in zip(inputs.permute(0, 2, 3, 1).flatten(2), outputs, strict=True):
            for number in range(tiles):
                top = number * tile - 1  # Rows beyond the image are zeros, so their columns of the basis drop out.
                first, end = max(top, 0), min(top + tile + 2, height)
                torch.mm(input_basis[:, first - top : end - top], image[first:end], out=points[:, number])
            maps = points.view(-1, 1, tiles, width, channels).movedim(-1, 2)
            products = torch.cat([kernel(each).movedim(1, -1) for kernel, each in zip(kernels, maps, strict=True)])
            for number in range(tiles):
                torch.mm(output_basis.T, products[:, number].flatten(1), out=output[number])
        return outputs.view(len(inputs), height, width, -1).movedim(-1, 1)

    return convolve


_KERNELS: dict[type, Callable[..., Kernel]] = {
    nn.Linear: _linear,
    nn.Conv2d: _convolution,
    Conv: _convolution,
    nn.ConvTranspose2d: _transposed,
    TransposedConv: _transposed,
}
