"""From a sentence and noise to one image. A style vector scales and shifts every layer, as in StyleGAN."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from t2igan.gan.generator import Generated, Generator
from t2igan.gan.models.fast.moments import half_whitening
from t2igan.gan.models.fast.settings import FastSettings
from t2igan.gan.nn.convolution import TransposedConv
from t2igan.gan.nn.layers import ChannelGLU, FirstMap, conv3x3, in_float32, resize
from t2igan.gan.text.encoder import Text

STYLE_SIZE = 256
EIGHTHS = {4: 8, 8: 8, 16: 5, 32: 4, 64: 2, 128: 1, 256: 1}  # Of `generator_width`, by the side of the map.
MAX_DEEP_SIDE = 16  # Layers are cheap up to here, so each size gets a second one.
SKETCH_SIDE = 32
CODE_GAIN = 0.6  # The code is longer than the noise, and would drown it.


class SentenceCode(nn.Module):
    """Captions of one data set differ in few of an encoder's directions. This centres them, and keeps those."""

    centre: Tensor
    basis: Tensor
    image_gap: Tensor  # For training without captions.

    def __init__(self, text_size: int, size: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(text_size))
        self.register_buffer("basis", torch.eye(text_size, size))
        self.register_buffer("image_gap", torch.zeros(text_size))

    def fit(self, sentences: Tensor) -> None:
        sentences, before = sentences.cpu().double(), self.basis.cpu().double()
        centred = sentences - sentences.mean(dim=0)
        basis = half_whitening(centred, before.shape[1])
        # Turned to agree with the basis before it, so that a model started from another keeps what words meant.
        left, _, right = torch.linalg.svd(basis.T @ before)
        self.centre.copy_(sentences.mean(dim=0))
        self.basis.copy_(basis @ left @ right[: len(left)] * (before.shape[1] / len(left)) ** 0.5)

    @in_float32
    def forward(self, sentence: Tensor) -> Tensor:
        return (sentence - self.centre) @ self.basis


class Styled(nn.Module):
    """GLU((1 + γ(w))·BN(conv(x)) + β(w)), plus x where the size stays."""

    def __init__(self, conv: nn.Conv2d | TransposedConv) -> None:
        super().__init__()
        # The norm's own scale and shift add little, but without them its gradient takes a CPU three times as long.
        self.conv, self.norm = conv, nn.BatchNorm2d(conv.out_channels)
        self.style, self.gate = nn.Linear(STYLE_SIZE, 2 * conv.out_channels), ChannelGLU()

    def forward(self, features: Tensor, style: Tensor) -> Tensor:
        scale, shift = (0.1 * self.style(style))[..., None, None].chunk(2, dim=1)
        output = self.gate(torch.addcmul(shift, self.norm(self.conv(features)), 1 + scale))
        return output + features if output.shape == features.shape else output


class FastGenerator(Generator):
    def __init__(self, config: FastSettings, text_size: int) -> None:
        super().__init__()
        self.noise_size, self.code = config.noise_size, SentenceCode(text_size, config.code_size)
        inputs = config.noise_size + config.code_size
        widths = {side: config.generator_width * n // 8 for side, n in EIGHTHS.items() if side < config.resolution}
        self.style = nn.Sequential(
            nn.Linear(inputs, STYLE_SIZE), nn.LeakyReLU(0.2), nn.Linear(STYLE_SIZE, STYLE_SIZE), nn.LeakyReLU(0.2)
        )
        first = 2 * 16 * widths[4]
        self.first = nn.Sequential(nn.Linear(inputs, first, bias=False), nn.BatchNorm1d(first), nn.GLU(), FirstMap())
        # Named by their sides, so that a model at a higher resolution can start from this one's weights.
        self.layers = nn.ModuleDict()
        for side, width in list(widths.items())[1:]:
            self.layers[f"to{side}"] = Styled(TransposedConv(widths[side // 2], 2 * width))
            if side <= MAX_DEEP_SIDE:
                self.layers[f"at{side}"] = Styled(conv3x3(width, 2 * width))
        self.sketch_side = min(SKETCH_SIDE, max(widths))
        self.sketch = nn.Conv2d(widths[self.sketch_side], 3, 1)
        self.detail = nn.Conv2d(widths[max(widths)], 3 * 4, 3, padding=1)  # Four pixels a position.

    def forward(self, text: Text, noise: Tensor) -> Generated:
        return Generated([self.draw(self.code(text.sentence), noise).tanh()])

    def draw(self, code: Tensor, noise: Tensor) -> Tensor:
        """The image before its tanh."""
        inputs = torch.cat([noise, CODE_GAIN * code], dim=1)
        style, features = self.style(inputs), self.first(inputs)
        maps = {}
        for layer in self.layers.values():
            features = layer(features, style)
            maps[features.shape[-1]] = features
        detail = F.pixel_shuffle(self.detail(features), 2)
        sketch = resize(self.sketch(maps[self.sketch_side]), detail.shape[-1])
        # Without the small factors, the first steps saturate the tanh into stripes that never go.
        return 0.1 * sketch.float() + 0.2 * detail.float()
