"""Sentence vectors computed elsewhere, such as Reed's char-CNN-RNN ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from t2igan.gan.errors import ModelError
from t2igan.gan.text.encoder import Reading, Text, TextEncoder


class VectorEncoder(TextEncoder):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def description(self) -> dict[str, Any]:
        return {"kind": "vectors", "size": self.size}

    def read(self, caption: str) -> Reading:
        return Reading([caption], [], [])

    def check_vectors(self, captions: int, vectors: np.ndarray | None) -> None:
        if vectors is None or vectors.shape != (captions, self.size) or not np.isfinite(vectors).all():
            raise ModelError(
                "This model was trained on precomputed vectors and cannot read text. "
                f"Give it one vector a caption, as an array of {captions} × {self.size} (--vectors FILE.npy)."
            )

    def inputs(self, captions: Sequence[str], vectors: np.ndarray | None = None) -> Tensor:
        self.check_vectors(len(captions), vectors)
        return torch.tensor(vectors, dtype=torch.float32)

    def forward(self, inputs: Tensor) -> Text:
        return Text(inputs, inputs[:, None], torch.ones_like(inputs[:, :1]))
