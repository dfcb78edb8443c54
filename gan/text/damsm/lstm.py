"""DAMSM's text encoder: a bidirectional LSTM over a vocabulary of its own."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from t2igan.gan.text.damsm.config import DamsmConfig
from t2igan.gan.text.encoder import Reading, Text, TextEncoder, padded
from t2igan.gan.text.vocabulary import split_words


class LstmEncoder(TextEncoder):
    def __init__(self, config: DamsmConfig, vocabulary: list[str]) -> None:
        super().__init__()
        self.config, self.vocabulary, self.size = config, vocabulary, config.size
        self.ids = {word: id for id, word in enumerate(vocabulary) if id}
        self.embedding = nn.Embedding(len(vocabulary), config.embedding_size)
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)
        self.dropout = nn.Dropout(0.5)
        # Two LSTMs on padded rows: a packed sequence needs its lengths on the host, and changes shape every step.
        self.onward = nn.LSTM(config.embedding_size, config.size // 2, batch_first=True)
        self.reverse = nn.LSTM(config.embedding_size, config.size // 2, batch_first=True)

    def description(self) -> dict[str, Any]:
        return {"kind": "damsm", "config": self.config.model_dump(), "vocabulary": self.vocabulary}

    def read(self, caption: str) -> Reading:
        words = split_words(caption)
        known = [word for word in words if word in self.ids]
        unknown = [word for word in words if word not in self.ids]
        return Reading(known[: self.config.max_words], unknown, known[self.config.max_words :])

    def inputs(self, captions: Sequence[str], vectors: np.ndarray | None = None) -> Tensor:
        rows = [[self.ids[word] for word in self.read(caption).words] for caption in captions]
        return padded(rows, self.config.max_words)

    def training_inputs(self, captions: Sequence[str], vectors: np.ndarray | None, seeds: Sequence[int]) -> Tensor:
        """As in AttnGAN, a caption that is too long keeps a random subset of its words, in their order."""
        rows, limit = [], self.config.max_words
        for caption, seed in zip(captions, seeds, strict=True):
            row = [self.ids[word] for word in split_words(caption) if word in self.ids]
            if len(row) > limit:
                row = [row[place] for place in sorted(np.random.default_rng(seed).permutation(len(row))[:limit])]
            rows.append(row)
        return padded(rows, limit)

    def forward(self, inputs: Tensor) -> Text:
        last = ((inputs != 0).sum(dim=1, keepdim=True) - 1).clamp(min=0)  # A caption of unknown words reads as one pad.
        places = torch.arange(inputs.shape[1], device=inputs.device)
        mirrored = (last - places).clamp(min=0)
        # The LSTMs cost little, and CPUs have no reduced-precision kernel to train them with.
        with torch.autocast(inputs.device.type, enabled=False):
            embedded = self.dropout(self.embedding(inputs))
            onward, _ = self.onward(embedded)
            reverse, _ = self.reverse(_at(embedded, mirrored))
        reverse = _at(reverse, mirrored)
        weights = (places <= last).float()
        sentence = torch.cat([_at(onward, last)[:, 0], reverse[:, 0]], dim=-1)
        return Text(sentence, torch.cat([onward, reverse], dim=-1) * weights[..., None], weights)


def _at(rows: Tensor, places: Tensor) -> Tensor:
    """Each row's features at its own places. `take_along_dim` would fix the batch size of an export."""
    return rows.gather(1, places[..., None].expand(-1, -1, rows.shape[2]))
