"""PPAN's generator: residual generative blocks upward, cumulative blocks across."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from t2igan.gan.generator import Generated, Generator
from t2igan.gan.models.ppan.settings import PpanSettings
from t2igan.gan.nn.convolution import UpConv
from t2igan.gan.nn.layers import FirstMap, augment, conv3x3, start_with_text, to_image
from t2igan.gan.text.encoder import Text

WIDTHS = (16, 16, 16, 16, 8, 8, 4, 4, 2, 1)  # In multiples of the finest level's. The paper has the last seven.


def norm_relu(conv: nn.Conv2d) -> nn.Module:
    return nn.Sequential(conv, nn.BatchNorm2d(conv.out_channels), nn.ReLU(inplace=True))


class GenerativeBlock(nn.Module):
    """The RG-block: `entry`, which doubles the size in all but the first, then a residual block."""

    def __init__(self, entry: nn.Conv2d) -> None:
        super().__init__()
        width = entry.out_channels
        self.entry = norm_relu(entry)
        self.residual = nn.Sequential(norm_relu(conv3x3(width, width)), conv3x3(width, width), nn.BatchNorm2d(width))

    def forward(self, features: Tensor) -> Tensor:
        features = self.entry(features)
        return F.relu(features + self.residual(features), inplace=True)


class CumulativeBlock(nn.Module):
    """The C-block's features: the coarser level, matched in channels and doubled, joins the lateral one."""

    def __init__(self, coarser: int, lateral: int) -> None:
        super().__init__()
        self.up = nn.Sequential(nn.Conv2d(coarser, lateral, 1, bias=False), norm_relu(UpConv(lateral, lateral)))
        self.merge = norm_relu(conv3x3(lateral, lateral))

    def forward(self, coarser: Tensor, lateral: Tensor) -> Tensor:
        return self.merge(self.up(coarser) + lateral)


class PpanGenerator(Generator):
    def __init__(self, config: PpanSettings, text_size: int) -> None:
        super().__init__()
        self.condition_size, self.noise_size = config.condition_size, config.condition_size + config.noise_size
        levels = (config.resolution // 4).bit_length()
        widths = [multiple * config.generator_width for multiple in WIDTHS[-levels:]]
        self.condition = nn.Linear(text_size, 2 * config.condition_size)
        self.first_map = nn.Sequential(
            nn.Linear(self.noise_size, 16 * widths[0], bias=False),
            nn.BatchNorm1d(16 * widths[0]),
            nn.ReLU(),
            FirstMap(),
        )
        entries = [conv3x3(widths[0], widths[0]), *(UpConv(*pair) for pair in pairwise(widths))]
        self.blocks = nn.ModuleList(map(GenerativeBlock, entries))
        joins = pairwise(widths[-config.stages - 1 :]) if config.cumulative_blocks else []
        self.cumulative = nn.ModuleList(CumulativeBlock(*pair) for pair in joins)
        self.to_images = nn.ModuleList(map(to_image, widths[-config.stages :]))

    def start_with_text(self) -> None:
        start_with_text(self.condition, self.condition_size)

    def forward(self, text: Text, noise: Tensor) -> Generated:
        epsilon, z = noise[:, : self.condition_size], noise[:, self.condition_size :]
        code, mean, log_variance = augment(self.condition(text.sentence), epsilon)
        levels = [self.first_map(torch.cat([code, z], dim=1))]
        for block in self.blocks:
            levels.append(block(levels[-1]))
        levels = levels[-len(self.to_images) - 1 :]
        for finer, block in enumerate(self.cumulative, 1):
            levels[finer] = block(levels[finer - 1], levels[finer])
        images = [head(features) for head, features in zip(self.to_images, levels[1:], strict=True)]
        return Generated(images, extras=(mean, log_variance))
