"""The similarity-aware discriminator (§3.3), and one for frozen features."""

from itertools import pairwise

from torch import Tensor, nn

from t2igan.gan.models.msgan.settings import MsganSettings
from t2igan.gan.nn.convolution import Conv
from t2igan.gan.nn.layers import conv3x3, cosines, norm_leaky, side_by_side, with_sentence
from t2igan.gan.nn.patches import PatchDiscriminator, Verdict

SIMILARITY_SIZE = 256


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

    def judge(self, features: Tensor, sentence: Tensor, batches: int = 1) -> Verdict:
        """The rows may be several `batches`, one after another."""
        similarity = None
        if self.embeddings:
            similarity = cosines(self.embeddings[0](features.mean(dim=(2, 3))), self.embeddings[1](sentence))
        match = side_by_side(self.match, with_sentence(features, sentence), batches)
        return Verdict(self.realness(features).flatten(), match.flatten(), similarity)


class FeatureDiscriminator(PatchDiscriminator):
    """Judges 4×4 patches of one pretrained feature map."""

    def __init__(self, config: MsganSettings, channels: int, size: int, text_size: int) -> None:
        width, halvings = 4 * config.discriminator_width, (size // 4).bit_length() - 1
        layers: list[nn.Conv2d] = [
            Conv(width if level else channels, width, 4, 2, 1, bias=False) for level in range(halvings)
        ]
        super().__init__(nn.Sequential(*map(norm_leaky, layers or [conv3x3(channels, width)])), width, text_size)

    def judge(self, features: Tensor, sentence: Tensor, batches: int = 1) -> Verdict:
        return super().judge(features, sentence)  # It has no BatchNorm, so the batches need not be told apart.
