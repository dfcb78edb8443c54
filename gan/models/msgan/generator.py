"""The attention-modulated generator (§3.2)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from t2igan.gan.generator import Generated, Generator
from t2igan.gan.models.msgan.settings import MsganSettings
from t2igan.gan.nn.convolution import UpConv
from t2igan.gan.nn.layers import ChannelGLU, FirstMap, augment, conv3x3, recomputed, start_with_text, to_image
from t2igan.gan.text.encoder import Text


class UpBlock(nn.Sequential):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(UpConv(inputs, 2 * outputs), nn.BatchNorm2d(2 * outputs), ChannelGLU())

    def forward(self, features: Tensor) -> Tensor:
        conv, norm, gate = self
        return recomputed(lambda wide: gate(norm(wide)), conv(features))


def as_rows(features: Tensor) -> Tensor:
    """[batch, channels, height, width] to [batch, positions, channels]; a view in channels_last."""
    return features.permute(0, 2, 3, 1).flatten(1, 2)


def as_map(rows: Tensor, like: Tensor) -> Tensor:
    return rows.unflatten(1, like.shape[2:]).permute(0, 3, 1, 2)


def attend_to_words(rows: Tensor, keys: Tensor, word_weights: Tensor) -> Tensor:
    """AttnGAN eq. 2: each position's distribution over the words of its own caption, [batch, positions, words]."""
    return torch.baddbmm(word_weights.log()[:, None], rows, keys.mT).softmax(dim=-1)


class Modulation(nn.Module):
    """Eq. 2's f_γ(c) and f_β(z̄), with c = [w̄, t̄]."""

    def __init__(self, channels: int, outputs: int, text_size: int, noise_size: int) -> None:
        super().__init__()
        self.word_keys = nn.Linear(text_size, channels, bias=False)
        self.sentence_key = nn.Linear(text_size, channels, bias=False)
        # The first layer of f_γ in two halves: t̄ is the same at every position, so it is mapped once.
        self.from_words = nn.Linear(channels, channels, bias=False)
        self.from_sentence = nn.Linear(channels, channels)
        self.scale = nn.Linear(channels, outputs)
        self.shift = nn.Linear(noise_size, outputs)

    def forward(self, features: Tensor, text: Text, noise: Tensor) -> tuple[Tensor, Tensor]:
        rows, keys = as_rows(features), self.word_keys(text.words)
        # w̄ is a weighted sum of the keys, so the few keys are mapped in place of the many sums.
        words = attend_to_words(rows, keys, text.word_weights) @ self.from_words(keys)
        # Not as matrix products: their gradients have an inner size of 1, for which CUDA needs a C compiler.
        focus = (rows * self.sentence_key(text.sentence)[:, None]).sum(dim=-1, keepdim=True).softmax(dim=1)
        sentence = (focus.to(rows.dtype) * rows).sum(dim=1, keepdim=True)
        hidden = F.relu(words + self.from_sentence(sentence), inplace=True)
        return as_map(self.scale(hidden), features), self.shift(noise)[..., None, None]

    @torch.no_grad()
    def start_near_identity(self) -> None:
        self.scale.weight.mul_(0.1)
        self.shift.weight.mul_(0.1)
        self.scale.bias.fill_(1)


class ResidualBlock(nn.Module):
    """AttnGAN's block. With modulation, its first BatchNorm takes γ and β from the text and the noise."""

    def __init__(self, config: MsganSettings, channels: int, text_size: int) -> None:
        super().__init__()
        self.widen = conv3x3(channels, 2 * channels)
        self.norm = nn.BatchNorm2d(2 * channels, affine=not config.modulation)
        self.modulation = (
            Modulation(channels, 2 * channels, text_size, config.noise_size) if config.modulation else None
        )
        self.narrow = nn.Sequential(ChannelGLU(), conv3x3(channels, channels), nn.BatchNorm2d(channels))

    def forward(self, features: Tensor, text: Text, noise: Tensor) -> Tensor:
        gate, conv, norm = self.narrow

        def gated(wide: Tensor) -> Tensor:
            hidden = self.norm(wide)
            if self.modulation:
                scale, shift = self.modulation(features, text, noise)
                hidden = hidden * scale + shift
            return gate(hidden)

        return features + norm(conv(recomputed(gated, self.widen(features))))


class RefiningStage(nn.Module):
    def __init__(self, config: MsganSettings, text_size: int) -> None:
        super().__init__()
        width = config.generator_width
        self.word_keys = nn.Linear(text_size, width, bias=False)
        self.blocks = nn.ModuleList(ResidualBlock(config, 2 * width, text_size) for _ in range(config.blocks))
        self.up = UpBlock(2 * width, width)

    def forward(self, features: Tensor, text: Text, noise: Tensor) -> tuple[Tensor, Tensor]:
        rows, keys = as_rows(features), self.word_keys(text.words)
        attention = attend_to_words(rows, keys, text.word_weights)
        hidden = as_map(torch.cat([rows, attention @ keys], dim=-1), features)
        for block, own_noise in zip(self.blocks, noise.unbind(1), strict=True):
            hidden = block(hidden, text, own_noise)
        return self.up(hidden), attention.unflatten(1, features.shape[2:])


class MsganGenerator(Generator):
    def __init__(self, config: MsganSettings, text_size: int) -> None:
        super().__init__()
        self.condition_size = config.condition_size
        self.block_noise = (config.stages - 1, config.blocks, config.noise_size if config.modulation else 0)
        self.noise_parts = [config.condition_size, config.noise_size, torch.Size(self.block_noise).numel()]
        self.noise_size = sum(self.noise_parts)

        doublings = (config.sizes[0] // 4).bit_length() - 1
        widths = [config.generator_width << remaining for remaining in range(doublings, -1, -1)]
        self.condition = nn.Linear(text_size, 4 * config.condition_size)
        self.first_stage = nn.Sequential(
            nn.Linear(config.condition_size + config.noise_size, 2 * 16 * widths[0], bias=False),
            nn.BatchNorm1d(2 * 16 * widths[0]),
            nn.GLU(),
            FirstMap(),
            *map(UpBlock, widths, widths[1:]),
        )
        self.stages = nn.ModuleList(RefiningStage(config, text_size) for _ in config.sizes[1:])
        self.to_images = nn.ModuleList(to_image(config.generator_width) for _ in config.sizes)

    def start_with_text(self) -> None:
        start_with_text(self.condition, self.condition_size, gain=2)  # The GLU's gates start at a half.

    def forward(self, text: Text, noise: Tensor) -> Generated:
        epsilon, z, block_noise = noise.split(self.noise_parts, dim=1)
        code, mean, log_variance = augment(F.glu(self.condition(text.sentence)), epsilon)
        levels, attention = [self.first_stage(torch.cat([code, z], dim=1))], []
        for stage, own_noise in zip(self.stages, block_noise.unflatten(1, self.block_noise).unbind(1), strict=True):
            features, weights = stage(levels[-1], text, own_noise)
            levels.append(features)
            attention.append(weights)
        images = [head(features) for head, features in zip(self.to_images, levels, strict=True)]
        return Generated(images, attention, (mean, log_variance))
