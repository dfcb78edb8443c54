"""A frozen encoder's sentence vectors, each computed once."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor

from t2igan.gan.text.encoder import TextEncoder

MAX_CAPTIONS = 1_000_000  # A gigabyte or two. COCO has 600,000.


class SentenceCache:
    """A vector does not depend on when it was first asked for, even in its last bit, so a resumed run stays exact."""

    def __init__(self, encoder: TextEncoder, dtype: torch.dtype = torch.float32) -> None:
        self.encoder = encoder if dtype == torch.float32 else copy.deepcopy(encoder).to(dtype)
        self._known: dict[str, Tensor] = {}

    @torch.no_grad()
    def __call__(self, captions: Sequence[str]) -> Tensor:
        """float32 [captions, size], on the encoder's device."""
        if len(self._known) > MAX_CAPTIONS:
            self._known.clear()
        if new := [caption for caption in dict.fromkeys(captions) if caption not in self._known]:
            self._known |= zip(new, self.encoder.sentences(new).half(), strict=True)
        return torch.stack([self._known[caption] for caption in captions]).float()
