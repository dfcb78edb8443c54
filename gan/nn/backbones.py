"""Frozen pretrained image networks."""

from typing import Any

import timm
import torch
from torch import Tensor, nn

from t2igan.gan.files import weights
from t2igan.gan.nn.frozen import freeze
from t2igan.gan.nn.layers import resize


def pretrained(repository: str, **options: Any) -> nn.Module:
    file = {"file": str(weights.hub_file(repository))}
    return timm.create_model(repository.removeprefix("timm/"), pretrained=True, pretrained_cfg_overlay=file, **options)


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
