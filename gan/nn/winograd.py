"""Convolution as matrix products over tiles (Lavin and Gray, 2016), for float32 on a CPU.

In the right basis a 4×4 tile of a 3×3 convolution takes 36 products a pair of channels, not 144. A 4×4 kernel of
stride 2 is a 2×2 kernel on the four phases of its input, and takes 100, not 256. Tensors here are [n, h, w, channels].
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

TILE = 4
POINTS = (0.0, 1.0, -1.0, 2.0, -0.5)  # With infinity. These round least.
MIN_TILES = 128  # With fewer, changing the weights' basis costs more than it saves.
CHUNK_VALUES = 2**20  # What is worked on at once stays in the cache.


class _Chunk(NamedTuple):
    tiles: tuple[slice, slice]  # Images, and rows of tiles.
    pixels: tuple[slice, slice]  # Images, and the rows of the input that those tiles read.
    padding: tuple[int, ...]


def bases_of_a_line(taps: int) -> tuple[Tensor, Tensor, Tensor]:
    """Toom-Cook's matrices: from a tile of the input, the kernel, and a tile of the output."""
    count = TILE + taps - 1
    points = torch.tensor(POINTS[: count - 1], dtype=torch.float64)

    def evaluation(terms: int) -> Tensor:
        return torch.cat([points[:, None] ** torch.arange(terms), torch.eye(terms)[-1:]])

    return evaluation(count).T.inverse().contiguous(), evaluation(taps), evaluation(TILE)


@functools.cache
def _bases(taps: int) -> tuple[Tensor, Tensor, Tensor]:
    """In two dimensions."""
    inputs, kernel, outputs = bases_of_a_line(taps)
    return inputs.kron(inputs).float(), kernel.kron(kernel).float(), outputs.kron(outputs).float()


def changes_basis(output_pixels: int) -> bool:
    return output_pixels >= MIN_TILES * TILE**2


class Tiling:
    """One convolution with a padding of 1, and its gradients. On small maps a tile is a pixel, and no basis changes."""

    def __init__(self, inputs: Sequence[int], weight: Tensor, stride: int) -> None:
        self.inputs, self.weight, kernel = inputs, weight, weight.shape[1]
        self.sides = [side // stride for side in inputs[1:3]]
        self.changes_basis = changes_basis(inputs[0] * self.sides[0] * self.sides[1])
        self.tile, self.phases = (TILE, stride) if self.changes_basis else (1, kernel)
        self.points = self.tile + kernel // self.phases - 1
        self.step, self.span = self.tile * stride, self.points * self.phases
        self.grid = [-(-side // self.tile) for side in self.sides]
        self.missing = [-side % self.tile for side in self.sides]  # From the last tiles.
        self.input_basis, self.kernel_basis, self.output_basis = _bases(kernel // self.phases)

    def output(self, inputs: Tensor) -> Tensor:
        result = inputs.new_empty(len(inputs), *(tiles * self.tile for tiles in self.grid), len(self.weight))
        targets, kernel = self._output_tiles(result), self._kernel()
        for chunk in self._chunks():
            products = self._gather_inputs(inputs, chunk) @ kernel.mT
            targets[chunk.tiles] = self._scatter(products, self.output_basis, targets[chunk.tiles])
        return result[:, : self.sides[0], : self.sides[1]].clone() if any(self.missing) else result

    def gradients(self, output: Tensor, inputs: Tensor | None, to_inputs: bool) -> list[Tensor]:
        """From the output's gradient: the input's if `to_inputs`, then the weight's if `inputs` is given."""
        padding = 0, 0, 0, self.missing[1], 0, self.missing[0]
        outputs = self._output_tiles(F.pad(output, padding) if any(padding) else output)
        results, of_kernel = [], None
        if to_inputs:
            results, kernel = [output.new_zeros(self.inputs)], self._kernel()
        for chunk in self._chunks():
            rows = self._gather(outputs[chunk.tiles], self.output_basis)
            if inputs is not None:
                columns = self._gather_inputs(inputs, chunk)
                of_kernel = rows.mT @ columns if of_kernel is None else of_kernel.baddbmm_(rows.mT, columns)
            if to_inputs:
                self._add_to_inputs(results[0], chunk, rows @ kernel)
        if of_kernel is not None:
            of_weight = self._scatter(of_kernel, self.kernel_basis, self._kernel_tiles())
            results.append(of_weight.contiguous().view(self.weight.shape))
        return results

    # Tiles are views [images, rows, columns, points, phases, points, phases, channels].

    def _input_tiles(self, padded: Tensor) -> Tensor:
        tiles = padded.unfold(1, self.span, self.step).unfold(2, self.span, self.step).movedim(3, -1)
        return tiles.unflatten(4, (-1, self.phases)).unflatten(3, (-1, self.phases))

    def _output_tiles(self, output: Tensor) -> Tensor:
        return output.unflatten(2, (-1, self.tile, 1)).unflatten(1, (-1, self.tile, 1)).movedim(4, 2)

    def _kernel_tiles(self) -> Tensor:
        return self.weight.unflatten(2, (-1, self.phases)).unflatten(1, (-1, self.phases))[:, None, None]

    def _kernel(self) -> Tensor:
        return self._gather(self._kernel_tiles(), self.kernel_basis)

    def _gather(self, tiles: Tensor, basis: Tensor) -> Tensor:
        """[points², tiles, phases² × channels], in the new basis."""
        values = tiles.transpose(4, 5).reshape(tiles.shape[:3].numel(), tiles.shape[3] ** 2, -1)
        return self._change(basis, values).transpose(0, 1)

    def _scatter(self, values: Tensor, basis: Tensor, like: Tensor) -> Tensor:
        """The transpose of `_gather`."""
        return self._change(basis.T, values.transpose(0, 1)).view(like.transpose(4, 5).shape).transpose(4, 5)

    def _change(self, basis: Tensor, values: Tensor) -> Tensor:
        """A small product a tile is three times as fast as one wide product."""
        return torch.bmm(basis.contiguous().expand(len(values), -1, -1), values) if self.changes_basis else values

    def _gather_inputs(self, inputs: Tensor, chunk: _Chunk) -> Tensor:
        return self._gather(self._input_tiles(F.pad(inputs[chunk.pixels], chunk.padding)), self.input_basis)

    def _add_to_inputs(self, inputs: Tensor, chunk: _Chunk, values: Tensor) -> None:
        """The transpose of `_gather_inputs`. Tiles overlap, so they are added in parts that do not."""
        own = inputs[chunk.pixels]
        targets = self._input_tiles(padded := F.pad(own, chunk.padding))
        values = self._scatter(values, self.input_basis, targets)
        if self.changes_basis:
            parts = [(slice(start, start + TILE), slice(None)) for start in (0, TILE)]
        else:
            parts = [(slice(None), slice(start, start + self.step)) for start in range(0, self.span, self.step)]
        for down, across in itertools.product(parts, parts):
            targets[..., *down, *across, :].add_(values[..., *down, *across, :])
        own.copy_(padded.narrow(1, chunk.padding[4], own.shape[1]).narrow(2, 1, own.shape[2]))

    def _chunks(self) -> Iterator[_Chunk]:
        count, height, width, channels = self.inputs
        widest = max(self.span**2 * channels, self.points**2 * len(self.weight))
        rows = max(CHUNK_VALUES // widest, 2 * MIN_TILES if self.changes_basis else 2048, self.grid[1]) // self.grid[1]
        images, overlap = max(rows // self.grid[0], 1), self.span - self.step
        for image, row in itertools.product(range(0, count, images), range(0, self.grid[0], rows)):
            some = slice(image, image + images)
            top, bottom = row * self.step - 1, min(row + rows, self.grid[0]) * self.step + overlap - 1
            padding = 0, 0, 1, self.grid[1] * self.step + overlap - 1 - width, max(-top, 0), max(bottom - height, 0)
            yield _Chunk((some, slice(row, row + rows)), (some, slice(max(top, 0), bottom)), padding)
