"""One small discriminator for each of the views."""

from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from t2igan.gan.models.fast.settings import FastSettings
from t2igan.gan.nn.convolution import Conv
from t2igan.gan.nn.layers import conv3x3, norm_leaky
from t2igan.gan.nn.patches import PatchDiscriminator


def _halving(inputs: int, outputs: int) -> nn.Conv2d:
    return Conv(inputs, outputs, 4, 2, 1, bias=False)


def build_discriminators(config: FastSettings, views: list[Tensor]) -> nn.ModuleList:
    wide, narrow = config.discriminator_width, config.discriminator_width * 3 // 4
    _, fine, middle, coarse, *shapes = (view.shape[1] for view in views)
    # BatchNorm would hide a colour cast from the thumbnail's discriminator.
    steps = (3, narrow // 2), (narrow // 2, narrow), (narrow, wide)
    colour = nn.Sequential(*(nn.Sequential(spectral_norm(Conv(*step, 4, 2, 1)), nn.LeakyReLU(0.2)) for step in steps))
    pairs = [
        (_halving(fine, wide // 2), _halving(wide // 2, narrow)),
        (_halving(middle, narrow), conv3x3(narrow, narrow)),
        (conv3x3(coarse, narrow), _halving(narrow, narrow)),
        *((Conv(channels, wide, 1, bias=False), conv3x3(wide, wide)) for channels in shapes),
    ]
    trunks = [(colour, wide), *((nn.Sequential(*map(norm_leaky, pair)), pair[-1].out_channels) for pair in pairs)]
    discriminators = nn.ModuleList(PatchDiscriminator(trunk, width, config.code_size) for trunk, width in trunks)
    for discriminator in discriminators:
        spectral_norm(discriminator.get_submodule("realness"))
        spectral_norm(discriminator.get_submodule("direction"))
    return discriminators
