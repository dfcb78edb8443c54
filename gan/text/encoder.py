"""The interface of all text encoders."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from t2igan.gan.errors import ModelError


class Text(NamedTuple):
    sentence: Tensor  # [batch, size]
    words: Tensor  # [batch, words, size]
    word_weights: Tensor  # [batch, words]; 1 for a word, 0 for padding


def blend(first: Text, second: Text, share: Tensor) -> Text:
    """One caption turning into another as `share` [steps] goes from 0 to 1. Attention sees the words of both."""
    share = share[:, None]
    return Text(
        torch.lerp(first.sentence, second.sentence, share),
        torch.cat([first.words, second.words], dim=1).expand(len(share), -1, -1),
        torch.cat([first.word_weights * (1 - share), second.word_weights * share], dim=1),
    )


@dataclass(frozen=True)
class Reading:
    """What an encoder makes of one caption."""

    words: list[str]  # One for each word feature.
    unknown: list[str]
    cut: list[str]


class TextEncoder(nn.Module):
    size: int
    vocabulary: Sequence[str] = ()  # Padding, then the words that it knows, if it leaves out others.

    def description(self) -> dict[str, Any]:
        """JSON from which its `TextEncoderKind`, named under "kind", rebuilds this encoder."""
        raise NotImplementedError

    def read(self, caption: str) -> Reading:
        raise NotImplementedError

    def check_vectors(self, captions: int, vectors: np.ndarray | None) -> None:
        """Raises unless these are the precomputed vectors that a user must give for that many captions."""
        if vectors is not None:
            raise ModelError("This model reads its captions, and takes no precomputed vectors.")

    def inputs(self, captions: Sequence[str], vectors: np.ndarray | None = None) -> Tensor:
        """The host's half of the work: what `forward` takes."""
        raise NotImplementedError

    def training_inputs(self, captions: Sequence[str], vectors: np.ndarray | None, seeds: Sequence[int]) -> Tensor:
        """`inputs` for a training step. Anything random follows from each caption's seed, so a resume repeats it."""
        return self.inputs(captions, vectors)

    def forward(self, inputs: Tensor) -> Text:
        raise NotImplementedError

    def sentences(self, captions: Sequence[str]) -> Tensor:
        """The sentence vectors alone. Each is the same to the last bit, whatever the other captions are."""
        device = next(self.parameters()).device
        return torch.cat([self(self.inputs([caption]).to(device)).sentence for caption in captions])


def padded(rows: list[list[int]], length: int) -> Tensor:
    return torch.tensor([row + [0] * (length - len(row)) for row in rows], dtype=torch.long)
