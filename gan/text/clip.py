"""CLIP's frozen text tower (ViT-B/32, OpenAI's weights)."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from open_clip.tokenizer import SimpleTokenizer
from open_clip.transformer import QuickGELU, TextTransformer
from torch import Tensor
from torch.nn import functional as F

from t2igan.gan.files import weights
from t2igan.gan.text.encoder import Reading, Text, TextEncoder, padded

CONTEXT = 77
GPU_BLOCK = 64
FEATURE_NORM = 7.0  # Gives each value about the spread of DAMSM's, which the models' layers were made for.


class ClipEncoder(TextEncoder):
    size = 512

    def __init__(self) -> None:
        super().__init__()
        self.tokenizer = SimpleTokenizer()
        self.tower = TextTransformer(
            CONTEXT, 49408, width=512, heads=8, layers=12, output_dim=512, act_layer=QuickGELU, output_tokens=True
        )

    @classmethod
    def pretrained(cls) -> Self:
        encoder, state = cls(), safetensors.torch.load_file(weights.hub_file(weights.CLIP))
        encoder.tower.load_state_dict({name: state[name] for name in encoder.tower.state_dict()})
        return encoder.eval().requires_grad_(False)

    def description(self) -> dict[str, Any]:
        return {"kind": "clip"}

    def read(self, caption: str) -> Reading:
        pieces = [self.tokenizer.decode([token]).strip() for token in self.tokenizer.encode(caption)]
        return Reading(pieces[: CONTEXT - 2], [], pieces[CONTEXT - 2 :])

    def inputs(self, captions: Sequence[str], vectors: np.ndarray | None = None) -> Tensor:
        rows = self._tokens(captions)
        if len(rows) == 1:  # As `generate` reads them on a CPU, where each place costs time.
            return torch.tensor(rows)
        # Attention is causal, so dropping the padding changes nothing. Multiples of 16 keep the shapes few.
        return padded(rows, min(CONTEXT, 16 * math.ceil(max(map(len, rows)) / 16)))

    def forward(self, inputs: Tensor) -> Text:
        sentence, tokens = self.tower(inputs)
        end = inputs.argmax(dim=1, keepdim=True)  # The end mark has the highest id.
        weights = (torch.arange(1, inputs.shape[1], device=inputs.device) < end.clamp(min=2)).float()
        words = F.normalize(tokens[:, 1:].float(), dim=-1) * FEATURE_NORM * weights[..., None]
        return Text(F.normalize(sentence.float(), dim=-1) * FEATURE_NORM, words, weights)

    def sentences(self, captions: Sequence[str]) -> Tensor:
        """Kernels round differently at different shapes. So a CPU takes each alone, and a GPU blocks of one shape."""
        rows, device = self._tokens(captions), self.tower.positional_embedding.device
        if device.type == "cpu":
            return torch.cat([self(torch.tensor([row])).sentence for row in rows])
        table = padded(rows + [[]] * (-len(rows) % GPU_BLOCK), CONTEXT).pin_memory().to(device, non_blocking=True)
        return torch.cat([self(block).sentence for block in table.split(GPU_BLOCK)])[: len(rows)]

    def _tokens(self, captions: Sequence[str]) -> list[list[int]]:
        start, end = self.tokenizer.sot_token_id, self.tokenizer.eot_token_id
        return [[start, *self.tokenizer.encode(caption)[: CONTEXT - 2], end] for caption in captions]
