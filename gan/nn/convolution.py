"""The convolutions of the trained networks. Each picks the fastest of several equal ways to compute."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.grad import conv2d_input, conv2d_weight

from t2igan.gan.nn import winograd

# With AVX2, oneDNN's weight gradient runs at a third to a half of the processor's rate.
TILING_PAYS = torch.backends.cpu.get_cpu_capability() == "AVX2"
MIN_CHANNEL_PAIRS, MIN_CHANNEL_PAIRS_ON_SMALL_MAPS = 64 * 64, 256 * 256
# With many weights and few positions, oneDNN spends its time rearranging the weights. A matrix product does not.
MIN_UNFOLDED_WEIGHTS, MAX_UNFOLDED_POSITIONS = 2**22, 1024
TILED_SHAPES = ((3, 3), (1, 1), (1, 1)), ((4, 4), (2, 2), (1, 1))  # Kernel, stride and padding.


class Conv(nn.Conv2d):
    def forward(self, features: Tensor) -> Tensor:
        if (self.groups, self.dilation, self.padding_mode, features.dim()) != (1, (1, 1), "zeros", 4):
            return super().forward(features)
        if features.shape[2:] == self.kernel_size and self.padding == (0, 0):  # One position: a matrix product.
            return F.linear(_last(features).flatten(1), _last(self.weight).flatten(1), self.bias)[..., None, None]
        stride = self.stride[0]
        if (self.kernel_size, self.stride, self.padding) in TILED_SHAPES and _tiles(features, self.weight, stride):
            output = _first(_Tiled.apply(_last(features), _last(self.weight), stride))
            return output if self.bias is None else output + self.bias[:, None, None]
        if self.padding == (1, 1) and _unfolds(features, self.weight, stride):
            padded, (down, across) = F.pad(_last(features), (0, 0, 1, 1, 1, 1)), self.kernel_size
            patches = padded.unfold(1, down, stride).unfold(2, across, self.stride[1]).movedim(3, -1)
            return _first(F.linear(patches.flatten(3), _last(self.weight).flatten(1), self.bias))
        return super().forward(features)


class TransposedConv(nn.ConvTranspose2d):
    """Doubles a map: each position paints 4×4 of the next."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 4, 2, 1, bias=False)

    def forward(self, features: Tensor) -> Tensor:  # type: ignore[override]
        return _doubled(features, self.weight, self.bias)


class UpConv(nn.Conv2d):
    """Nearest-neighbour doubling, then a 3×3 convolution.

    Neighbouring taps read the same input pixel, so their sums make a 4×4 transposed convolution that gives the same
    result with 4/9 of the arithmetic and without the enlarged input.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        return _doubled(features, self._summed(), self.bias)

    def fixed(self) -> nn.ConvTranspose2d:
        """The same layer, for weights that no longer change."""
        layer = nn.ConvTranspose2d(self.in_channels, self.out_channels, 4, 2, 1, device="meta")
        layer.weight, layer.bias = nn.Parameter(self._summed()), self.bias
        return layer

    def _summed(self) -> Tensor:
        # Padded apart: before torch 2.14.1, CUDA gives a padded pool of channels_last input a wrong gradient.
        padded = F.pad(self.weight.flip(2, 3), (1, 1, 1, 1))
        if torch.onnx.is_in_onnx_export():  # The exporter drops `divisor_override` in silence.
            return 4 * F.avg_pool2d(padded, 2, stride=1).transpose(0, 1)
        return F.avg_pool2d(padded, 2, stride=1, divisor_override=1).transpose(0, 1)


def _doubled(features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None and _tiles(features, weight, 1):
        return _first(_TiledTransposed.apply(_last(features), _last(weight)))
    return F.conv_transpose2d(features, weight, bias, stride=2, padding=1)


def _last(tensor: Tensor) -> Tensor:
    return tensor.permute(0, 2, 3, 1)


def _first(tensor: Tensor) -> Tensor:
    return tensor.permute(0, 3, 1, 2)


def _unfolds(features: Tensor, weight: Tensor, stride: int) -> bool:
    if not (features.is_cpu and weight.numel() >= MIN_UNFOLDED_WEIGHTS and torch.is_grad_enabled()):
        return False
    return features.numel() // features.shape[1] <= MAX_UNFOLDED_POSITIONS * stride**2


def _tiles(features: Tensor, weight: Tensor, stride: int) -> bool:
    if not TILING_PAYS or torch.onnx.is_in_onnx_export():
        return False
    if not features.is_cpu or features.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
        return False
    large = winograd.changes_basis(len(features) * features.shape[2] * features.shape[3] // stride**2)
    return weight.shape[0] * weight.shape[1] >= (MIN_CHANNEL_PAIRS if large else MIN_CHANNEL_PAIRS_ON_SMALL_MAPS)


class _Tiled(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, stride: int) -> Tensor:
        context.save_for_backward(inputs, weight)
        context.stride = stride
        return _output(inputs, weight, stride)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (inputs, weight), (to_inputs, to_weight, _) = context.saved_tensors, context.needs_input_grad
        if torch.is_grad_enabled():  # A second derivative will follow, as for a gradient penalty.
            return *_differentiable_gradients(gradient, inputs, weight, context.stride), None
        both = _gradients(gradient, inputs if to_weight else None, weight, inputs.shape, context.stride, to_inputs)
        return both[0] if to_inputs else None, both[-1] if to_weight else None, None


class _TiledTransposed(torch.autograd.Function):
    """A transposed convolution is the input's gradient of an ordinary one."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(inputs, weight)
        shape = len(inputs), 2 * inputs.shape[1], 2 * inputs.shape[2], weight.shape[3]
        return _gradients(inputs, None, weight, shape, 2, True)[0]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        inputs, weight = context.saved_tensors
        if torch.is_grad_enabled():
            return _Tiled.apply(gradient, weight, 2), _differentiable_gradients(inputs, gradient, weight, 2)[1]
        return _output(gradient, weight, 2), _gradients(inputs, gradient, weight, gradient.shape, 2, False)[0]


def _differentiable_gradients(output: Tensor, inputs: Tensor, weight: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    output, inputs, weight = _first(output), _first(inputs), _first(weight)
    return (
        _last(conv2d_input(inputs.shape, weight, output, stride, padding=1)),
        _last(conv2d_weight(inputs, weight.shape, output, stride, padding=1)),
    )


# As operators, so that the compiler calls them and does not unroll their loops.


@torch.library.custom_op("t2igan::tiled_output", mutates_args=())
def _output(inputs: Tensor, weight: Tensor, stride: int) -> Tensor:
    return winograd.Tiling(inputs.shape, weight, stride).output(inputs)


@_output.register_fake
def _(inputs: Tensor, weight: Tensor, stride: int) -> Tensor:
    return inputs.new_empty(len(inputs), inputs.shape[1] // stride, inputs.shape[2] // stride, len(weight))


@torch.library.custom_op("t2igan::tiled_gradients", mutates_args=())
def _gradients(
    output: Tensor, inputs: Tensor | None, weight: Tensor, shape: list[int], stride: int, to_inputs: bool
) -> list[Tensor]:
    return winograd.Tiling(shape, weight, stride).gradients(output, inputs, to_inputs)


@_gradients.register_fake
def _(output: Tensor, inputs: Tensor | None, weight: Tensor, shape: list[int], _: int, to_inputs: bool) -> list[Tensor]:
    return [output.new_empty(size) for size, due in ((shape, to_inputs), (weight.shape, inputs is not None)) if due]
