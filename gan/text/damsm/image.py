"""DAMSM's image encoder."""

from typing import NamedTuple

from torch import Tensor, nn

from t2igan.gan.nn.backbones import FeatureMaps
from t2igan.gan.text.damsm.config import BACKBONES, DamsmConfig


class ImageFeatures(NamedTuple):
    whole: Tensor  # [batch, size]
    regions: Tensor  # [batch, regions, size]


class ImageEncoder(nn.Module):
    def __init__(self, config: DamsmConfig, backbone_state: dict[str, Tensor] | None = None) -> None:
        super().__init__()
        backbone = BACKBONES[config.backbone]
        self.backbone = FeatureMaps(backbone.weights, list(backbone.maps), config.backbone_resolution, backbone_state)
        regions = nn.Linear(backbone.region_width, config.size, bias=False)
        whole = nn.Linear(backbone.pooled_width, config.size)
        for layer in regions, whole:
            nn.init.uniform_(layer.weight, -0.1, 0.1)
        self.projections = nn.ModuleDict({"regions": regions, "whole": whole})

    def forward(self, images: Tensor) -> ImageFeatures:
        return self.project(self.backbone(images))

    def project(self, maps: list[Tensor]) -> ImageFeatures:
        *_, region_map, last_map = maps
        return ImageFeatures(
            self.projections["whole"](last_map.mean(dim=(2, 3))),
            self.projections["regions"](region_map.permute(0, 2, 3, 1).flatten(1, 2)),
        )
