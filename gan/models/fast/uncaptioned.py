"""CLIP's vector of a photograph in place of its caption's, after LAFITE (Zhou et al., 2022)."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from t2igan.gan.files import weights
from t2igan.gan.models.fast.generator import SentenceCode
from t2igan.gan.scores.networks import ClipImage
from t2igan.gan.text.clip import FEATURE_NORM

BLANK_EVERY = 5  # So many samples take the empty caption, which then means any picture. Scores and grids ask for it.


class ImageSentences:
    """CLIP keeps images and texts a constant gap apart. Closing it puts the mean image on the empty caption."""

    def __init__(self, code: SentenceCode, blank: Tensor, dtype: torch.dtype) -> None:
        self.code, self.blank, self.dtype = code, blank, dtype
        self.clip = ClipImage(weights.hub_file(weights.CLIP)).eval().requires_grad_(False).to(blank.device)
        self.clip.tower.to(dtype)

    def fit(self, batches: Iterable[Tensor]) -> None:
        vectors = torch.cat([self._vectors(pixels) for pixels in batches])
        self.code.image_gap.copy_(vectors.mean(dim=0) - self.blank)
        self.code.fit(vectors - self.code.image_gap)

    def __call__(self, pixels: Tensor, seeds: Sequence[int]) -> Tensor:
        pairs = zip(self._vectors(pixels) - self.code.image_gap, seeds, strict=True)
        return torch.stack([vector if seed % BLANK_EVERY else self.blank for vector, seed in pairs])

    def _vectors(self, pixels: Tensor) -> Tensor:
        return F.normalize(self.clip.tower(self.clip.standardised(pixels).to(self.dtype)).float()) * FEATURE_NORM
