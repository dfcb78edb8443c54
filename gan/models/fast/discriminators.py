"""A small discriminator for each view of an image, and what judges the image as a whole."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import spectral_norm

from t2igan.gan.models.damsm.losses import matching_loss, sentence_scores
from t2igan.gan.models.fast.moments import Moments
from t2igan.gan.models.fast.settings import FastSettings
from t2igan.gan.models.fast.views import Seen
from t2igan.gan.nn.convolution import Conv
from t2igan.gan.nn.layers import conv3x3, norm_leaky
from t2igan.gan.nn.patches import PatchDiscriminator

PALETTE_SIDE, PALETTE_GAIN = 4, 3.0


class Placed(nn.Module):
    """Tells each patch where it is, so that a head belongs on top and once."""

    def __init__(self, width: int, side: int) -> None:
        super().__init__()
        self.places = nn.Parameter(0.3 * torch.randn(1, width, side, side))

    def forward(self, features: Tensor) -> Tensor:
        return features + self.places.to(features.dtype)


class Matcher(nn.Module):
    """The contrastive loss of telling each image's own vector by its coarse colours and mean deepest features."""

    def __init__(self, channels: int, size: int) -> None:
        super().__init__()
        self.project = nn.Linear(channels + 3 * PALETTE_SIDE**2, size)

    def forward(self, views: Seen, vectors: Tensor, groups: Tensor) -> Tensor:
        thumbnail, deepest = views.thumbnail, views.shapes[-1].float().mean(dim=(2, 3))
        palette = PALETTE_GAIN * F.avg_pool2d(thumbnail, thumbnail.shape[-1] // PALETTE_SIDE).flatten(1)
        guesses = self.project(torch.cat([F.layer_norm(deepest, deepest.shape[1:]), palette], dim=1))
        return matching_loss(sentence_scores(guesses, vectors), groups) / 2


class Discriminators(nn.Module):
    captioned: Any  # The types of a ModuleList's members are lost.
    moments: Any

    def __init__(self, config: FastSettings, views: Seen) -> None:
        super().__init__()
        wide, narrow = config.discriminator_width, config.discriminator_width * 3 // 4
        fine, middle, coarse = (view.shape[1] for view in views.textures)
        _, channels, side, _ = views.shapes[-1].shape

        def for_shape() -> list[nn.Module]:
            conv, norm, activation = norm_leaky(Conv(channels, wide, 1, bias=False)).children()
            return [conv, norm, Placed(wide, side), activation, norm_leaky(conv3x3(wide, wide))]

        # BatchNorm would hide a colour cast from the thumbnail's discriminator.
        steps = (3, narrow // 2), (narrow // 2, narrow), (narrow, wide)
        for_colour: list[nn.Module] = [nn.Sequential(Conv(*step, 4, 2, 1), nn.LeakyReLU(0.2)) for step in steps]
        trunks = [for_colour, *(for_shape() for _ in views.shapes)]
        self.captioned = nn.ModuleList(PatchDiscriminator(nn.Sequential(*x), wide, config.code_size) for x in trunks)
        # A crop may show only background, so these get no caption.
        self.textures = nn.ModuleList(
            nn.Sequential(*map(norm_leaky, convs), Conv(narrow, 1, 1))
            for convs in (
                (_halving(fine, wide // 2), _halving(wide // 2, narrow)),
                (_halving(middle, narrow), conv3x3(narrow, narrow)),
                (conv3x3(coarse, narrow), _halving(narrow, narrow)),
            )
        )
        for layer in list(self.modules()):
            if isinstance(layer, nn.Conv2d | nn.Linear):
                spectral_norm(layer)
        self.matcher = Matcher(channels, config.code_size)
        self.moments = nn.ModuleList(Moments(summary.shape[1]) for summary in views.summaries)


def _halving(inputs: int, outputs: int) -> nn.Conv2d:
    return Conv(inputs, outputs, 4, 2, 1, bias=False)
