"""What every generator takes and gives."""

from typing import NamedTuple

from torch import Tensor, nn

from t2igan.gan.text.encoder import Text


class Generated(NamedTuple):
    images: list[Tensor]  # [batch, 3, size, size] in [-1, 1], coarsest first
    mean: Tensor  # Of the augmented sentence code.
    log_variance: Tensor
    attention: list[Tensor]  # [batch, height, width, words] for each stage that attends to words


class Generator(nn.Module):
    """A pure function: all its randomness is in `noise`, whose first `condition_size` values are the code's ε."""

    noise_size: int
    condition_size: int

    def start_with_text(self) -> None:
        """Changes the first weights as `model.text_first` describes."""
        raise NotImplementedError

    def forward(self, text: Text, noise: Tensor) -> Generated:
        raise NotImplementedError
