"""A small discriminator for each view of an image, one for its whole layout, and two matchers."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import spectral_norm

from t2igan.gan.models.damsm.losses import matching_loss, sentence_scores
from t2igan.gan.models.fast.settings import FastSettings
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

    def forward(self, views: list[Tensor], vectors: Tensor, groups: Tensor) -> Tensor:
        thumbnail, deepest = views[0], views[-1].float().mean(dim=(2, 3))
        palette = PALETTE_GAIN * F.avg_pool2d(thumbnail, thumbnail.shape[-1] // PALETTE_SIDE).flatten(1)
        guesses = self.project(torch.cat([F.layer_norm(deepest, deepest.shape[1:]), palette], dim=1))
        return matching_loss(sentence_scores(guesses, vectors), groups) / 2


class Discriminators(nn.Module):
    def __init__(self, config: FastSettings, views: list[Tensor]) -> None:
        super().__init__()
        wide, narrow, side = config.discriminator_width, config.discriminator_width * 3 // 4, views[-1].shape[-1]
        _, fine, middle, coarse, *shapes = (view.shape[1] for view in views)

        def discriminator(layers: list[nn.Module], width: int) -> PatchDiscriminator:
            made = PatchDiscriminator(nn.Sequential(*layers), width, config.code_size)
            for layer in list(made.modules()):
                if isinstance(layer, nn.Conv2d | nn.Linear):
                    spectral_norm(layer)
            return made

        # BatchNorm would hide a colour cast from the thumbnail's discriminator.
        steps = (3, narrow // 2), (narrow // 2, narrow), (narrow, wide)
        patches = [discriminator([nn.Sequential(Conv(*step, 4, 2, 1), nn.LeakyReLU(0.2)) for step in steps], wide)]
        for textures in (
            (_halving(fine, wide // 2), _halving(wide // 2, narrow)),
            (_halving(middle, narrow), conv3x3(narrow, narrow)),
            (conv3x3(coarse, narrow), _halving(narrow, narrow)),
        ):
            patches.append(discriminator([*map(norm_leaky, textures)], narrow))
        for channels in shapes:
            conv, norm, activation = norm_leaky(Conv(channels, wide, 1, bias=False)).children()
            placed = [conv, norm, Placed(wide, side), activation, norm_leaky(conv3x3(wide, wide))]
            patches.append(discriminator(placed, wide))
        self.patches = nn.ModuleList(patches)

        to_two = [_halving(wide, wide) for _ in range(side.bit_length() - 2)]
        layout = Conv(shapes[-1], wide, 1, bias=False), *to_two, conv3x3(wide, wide)
        self.layout = discriminator([*map(norm_leaky, layout)], wide)
        self.caption_matcher = Matcher(shapes[-1], config.code_size)
        self.noise_matcher = Matcher(shapes[-1], config.noise_size)

    def beside(self, views: list[Tensor]) -> list[tuple[PatchDiscriminator, Tensor]]:
        """Each discriminator with its view. That of the layout comes last."""
        return [*zip(self.patches, views, strict=True), (self.layout, views[-1])]  # type: ignore[list-item]


def _halving(inputs: int, outputs: int) -> nn.Conv2d:
    return Conv(inputs, outputs, 4, 2, 1, bias=False)
