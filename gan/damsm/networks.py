"""DAMSM's image encoder. Its text encoder is `gan.text.lstm`."""

from typing import NamedTuple

from torch import Tensor, nn

from gan.backbones import FeatureMaps
from gan.damsm.config import BACKBONES, DamsmConfig


class ImageFeatures(NamedTuple):
    whole: Tensor  # [batch, size]
    regions: Tensor  # [batch, regions, size]


class ImageEncoder(nn.Module):
    def __init__(self, config: DamsmConfig, backbone_state: dict[str, Tensor] | None = None) -> None:
        super().__init__()
        repository, (region_index, region_width), (whole_index, whole_width) = BACKBONES[config.backbone]
        self.backbone = FeatureMaps(repository, [region_index, whole_index], config.backbone_resolution, backbone_state)
        regions, whole = nn.Linear(region_width, config.size, bias=False), nn.Linear(whole_width, config.size)
        for layer in regions, whole:
            nn.init.uniform_(layer.weight, -0.1, 0.1)
        self.projections = nn.ModuleDict({"regions": regions, "whole": whole})

    def forward(self, images: Tensor) -> ImageFeatures:
        region_map, last_map = self.backbone(images)
        return ImageFeatures(
            self.projections["whole"](last_map.mean(dim=(2, 3))),
            self.projections["regions"](region_map.permute(0, 2, 3, 1).flatten(1, 2)),
        )
