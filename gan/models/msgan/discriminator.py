"""The similarity-aware discriminator (§3.3), and one for frozen features."""

from itertools import pairwise
from typing import NamedTuple

from torch import Tensor, nn
from torch.nn import functional as F

from t2igan.gan.models.msgan.settings import MsganSettings
from t2igan.gan.nn.convolution import Conv
from t2igan.gan.nn.layers import conv3x3, norm_leaky, with_sentence

SIMILARITY_SIZE = 256


class Verdict(NamedTuple):
    """Each is [batch], or [batch, patches]."""

    realness: Tensor  # The logit of D(I).
    match: Tensor  # The logit of D(I, t).
    similarity: Tensor | None  # d(t, f) of eq. 5.


class Discriminator(nn.Module):
    def __init__(self, config: MsganSettings, size: int, text_size: int) -> None:
        super().__init__()
        width, halvings = config.discriminator_width, (size // 4).bit_length() - 1
        top = 8 * width
        # Below 64 px the trunk starts wider, so that it always reaches `top`; above 256 px it stops widening.
        widths = [min(width << level, 4 * top) for level in range(max(halvings, 4))][-halvings:]
        layers = [Conv(3, widths[0], 4, 2, 1, bias=False), nn.LeakyReLU(0.2, inplace=True)]
        layers += [norm_leaky(Conv(a, b, 4, 2, 1, bias=False)) for a, b in pairwise(widths)]
        layers += [norm_leaky(conv3x3(wide, wide // 2)) for wide in (4 * top, 2 * top) if wide <= widths[-1]]
        self.trunk = nn.Sequential(*layers)
        self.realness = Conv(top, 1, 4)
        self.match = nn.Sequential(norm_leaky(conv3x3(top + text_size, top)), Conv(top, 1, 4))
        self.embeddings = None
        if config.similarity_weight:
            self.embeddings = nn.ModuleList(
                nn.Linear(inputs, SIMILARITY_SIZE, bias=False) for inputs in (top, text_size)
            )

    def forward(self, images: Tensor) -> Tensor:
        """The 4×4 features that `judge` takes."""
        return self.trunk(images)

    def judge(self, features: Tensor, sentence: Tensor) -> Verdict:
        similarity = None
        if self.embeddings:
            image, text = self.embeddings[0](features.mean(dim=(2, 3))), self.embeddings[1](sentence)
            similarity = F.cosine_similarity(image.float(), text.float())
        match = self.match(with_sentence(features, sentence))
        return Verdict(self.realness(features).flatten(), match.flatten(), similarity)


class FeatureDiscriminator(nn.Module):
    """Judges patches of one pretrained feature map, as in Projected GAN (Sauer et al., 2021)."""

    def __init__(self, config: MsganSettings, channels: int, size: int, text_size: int) -> None:
        super().__init__()
        width, halvings = 4 * config.discriminator_width, (size // 4).bit_length() - 1
        layers = [Conv(width if level else channels, width, 4, 2, 1, bias=False) for level in range(halvings)]
        self.trunk = nn.Sequential(*map(norm_leaky, layers) if layers else [norm_leaky(conv3x3(channels, width))])
        self.realness = Conv(width, 1, 1)
        self.direction = nn.Linear(text_size, width)

    def forward(self, features: Tensor) -> Tensor:
        return self.trunk(features)

    def judge(self, features: Tensor, sentence: Tensor) -> Verdict:
        match = (features * self.direction(sentence)[..., None, None]).sum(dim=1) / features.shape[1] ** 0.5
        return Verdict(self.realness(features).flatten(1), match.flatten(1), None)
