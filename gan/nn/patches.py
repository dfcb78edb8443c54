"""A discriminator of patches, as in Projected GAN (Sauer et al., 2021)."""

from typing import NamedTuple

from torch import Tensor, nn

from t2igan.gan.nn.convolution import Conv


class Verdict(NamedTuple):
    """Each is [batch], or [batch, patches]."""

    realness: Tensor  # The logit of D(I).
    match: Tensor  # The logit of D(I, t).
    similarity: Tensor | None = None  # d(t, f) of MS-GAN's eq. 5.


class PatchDiscriminator(nn.Module):
    """`trunk` makes a map of `width` channels. A patch matches a sentence as far as it points in its direction."""

    def __init__(self, trunk: nn.Module, width: int, text_size: int) -> None:
        super().__init__()
        self.trunk = trunk
        self.realness = Conv(width, 1, 1)
        self.direction = nn.Linear(text_size, width)

    def forward(self, features: Tensor) -> Tensor:
        return self.trunk(features)

    def judge(self, features: Tensor, sentence: Tensor) -> Verdict:
        match = (features * self.direction(sentence)[..., None, None]).sum(dim=1) / features.shape[1] ** 0.5
        return Verdict(self.realness(features).flatten(1), match.flatten(1))
