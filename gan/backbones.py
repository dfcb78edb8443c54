"""Frozen pretrained image networks."""

import itertools
from typing import Any

import timm
import torch
from torch import Tensor, nn

from gan import weights
from gan.layers import resize


def pretrained(repository: str, **options: Any) -> nn.Module:
    file = {"file": str(weights.hub_file(repository))}
    return timm.create_model(repository.removeprefix("timm/"), pretrained=True, pretrained_cfg_overlay=file, **options)


def freeze(network: nn.Module) -> nn.Module:
    """Folds each BatchNorm into the convolution before it: that is faster, and no statistics are left to drift."""
    network.eval()
    for parent in list(network.modules()):
        for (conv_name, conv), (norm_name, norm) in itertools.pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, conv_name, nn.utils.fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, getattr(norm, "act", nn.Identity()))  # timm's norm holds the activation.
    return network.requires_grad_(False).to(memory_format=torch.channels_last)


class FeatureMaps(nn.Module):
    """Images in [-1, 1] to some of a pretrained network's feature maps. Later layers are dropped."""

    mean: Tensor
    deviation: Tensor

    def __init__(
        self, repository: str, indices: list[int], resolution: int | None = None, state: dict[str, Tensor] | None = None
    ) -> None:
        super().__init__()
        network: Any = pretrained(repository, features_only=True, out_indices=indices)
        if state:
            network.load_state_dict(network.state_dict() | state)
        self.resolution = resolution
        self.register_buffer("mean", 2 * torch.tensor(network.pretrained_cfg["mean"]).view(3, 1, 1) - 1)
        self.register_buffer("deviation", 2 * torch.tensor(network.pretrained_cfg["std"]).view(3, 1, 1))
        self.network = freeze(network)

    def forward(self, images: Tensor) -> list[Tensor]:
        images = (images - self.mean) / self.deviation
        return self.network(resize(images, self.resolution) if self.resolution else images)
