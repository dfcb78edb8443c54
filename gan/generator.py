"""What every generator takes and gives."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

from t2igan.gan.text.encoder import Text


class Generated(NamedTuple):
    images: list[Tensor]  # [batch, 3, size, size] in [-1, 1], coarsest first
    attention: Sequence[Tensor] = ()  # [batch, height, width, words] for each stage that attends to words
    extras: Sequence[Tensor] = ()  # Whatever else the model's own losses need.


class Generator(nn.Module):
    """A pure function: all its randomness is in `noise` [batch, noise_size]."""

    noise_size: int
    condition_size: int = 0  # With conditioning augmentation, so many of the noise's first values are its ε.

    def forward(self, text: Text, noise: Tensor) -> Generated:
        raise NotImplementedError
