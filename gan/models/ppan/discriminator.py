"""PPAN's multi-purpose discriminator."""

from itertools import pairwise
from typing import NamedTuple

from torch import Tensor, nn

from t2igan.gan.models.ppan.settings import PpanSettings
from t2igan.gan.nn.convolution import Conv
from t2igan.gan.nn.layers import conv3x3, norm_leaky, with_sentence

# With `rescaled`. Up to its first BatchNorm the trunk has no bias, so without a shift it cannot see a batch's contrast.
INPUT_SHIFT = 0.3
# At the trunk's rate, one step of Adam would move the heads' outputs past their least-squares targets.
HEAD_SCALE = 0.2


class Verdict(NamedTuple):
    pair: Tensor  # [batch]: D¹, whether the image is real and fits the text
    local: Tensor  # [batch, patches]: D², whether each patch is real
    classes: Tensor | None  # [batch, classes]: the logits of D³


class Discriminator(nn.Module):
    def __init__(self, config: PpanSettings, size: int, text_size: int, classes: int) -> None:
        super().__init__()
        top, self.finest = 8 * config.discriminator_width, size == config.resolution
        widths = [max(top >> halvings, 1) for halvings in reversed(range((size // 8).bit_length() - 1))]
        self.shift, self.head_scale = (INPUT_SHIFT, HEAD_SCALE) if config.rescaled else (0.0, 1.0)
        self.trunk = nn.Sequential(
            conv3x3(3, widths[0], stride=2),
            nn.LeakyReLU(0.2, inplace=True),
            *(norm_leaky(conv3x3(*pair, stride=2)) for pair in pairwise(widths)),
        )
        self.shrink = norm_leaky(Conv(top, top, 5, bias=False))
        self.local = Conv(top, 1, 4)
        self.text = nn.Sequential(nn.Linear(text_size, config.condition_size), nn.LeakyReLU(0.2))
        self.fuse = norm_leaky(Conv(top + config.condition_size, top, 1, bias=False))
        self.pair = Conv(top, 1, 4)
        self.classify = None
        if self.finest and config.class_head and classes:
            self.classify = nn.Sequential(Conv(top, top, 4), nn.LeakyReLU(0.2), nn.Flatten(), nn.Linear(top, classes))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """What `judge` takes: the 4×4 features, and the local head's map (5×5 at the finest scale, else 1×1)."""
        wide = self.trunk(images + self.shift)
        features = self.shrink(wide)
        return features, self.head_scale * self.local(wide if self.finest else features).flatten(1)

    def judge(self, features: Tensor, local: Tensor, sentence: Tensor) -> Verdict:
        fused = self.fuse(with_sentence(features, self.text(sentence)))
        pair = self.head_scale * self.pair(fused).flatten()
        return Verdict(pair, local, self.classify(fused) if self.classify else None)
