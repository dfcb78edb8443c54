"""What the discriminators are shown of an image. Real and generated images get the same treatment."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from t2igan.gan.files import weights
from t2igan.gan.nn.backbones import FeatureMaps, pretrained

SIDE = 128  # The most that either frozen network sees, so judging costs the same at any resolution.
THUMBNAIL_SIDE = 32
DINO_LAYERS = [2, 5, 8]
DRAWS = 2  # Uniform random numbers an image.


def window(images: Tensor, corners: Tensor, side: int) -> Tensor:
    """A square of each image, from its own corner [batch, 2]. Slicing would make the host wait for the device."""
    rows, columns = (corners[..., None] + torch.arange(side, device=images.device)).unbind(dim=1)
    strips = images.gather(2, rows[:, None, :, None].expand(-1, 3, -1, images.shape[3]))
    return strips.gather(3, columns[:, None, None].expand(-1, 3, side, -1))


def shrunk(images: Tensor, side: int) -> Tensor:
    return F.avg_pool2d(images, images.shape[-1] // side) if images.shape[-1] > side else images


class Views(nn.Module):
    """A thumbnail for colour, ResNet-18's maps of a crop for texture, and DINO's of the whole picture for shape."""

    def __init__(self, resolution: int) -> None:
        super().__init__()
        self.side = min(resolution, SIDE)
        self.resnet = FeatureMaps(weights.RESNET18, [1, 2, 3])
        dino: Any = pretrained(weights.DINO, img_size=self.side)
        dino.prune_intermediate_layers(DINO_LAYERS)
        self.dino = dino
        self.eval().requires_grad_(False)

    def forward(self, images: Tensor, draws: Tensor) -> list[Tensor]:
        corners = (draws * (images.shape[-1] - self.side + 1)).long()
        crop = window(images, corners, self.side).contiguous(memory_format=torch.channels_last)
        whole = (shrunk(images, self.side) - self.resnet.mean) / self.resnet.deviation  # Both are ImageNet's.
        shapes = self.dino.forward_intermediates(whole, DINO_LAYERS, intermediates_only=True)
        maps = [shrunk(images, THUMBNAIL_SIDE), *self.resnet(crop), *shapes]
        return [x.contiguous(memory_format=torch.channels_last) for x in maps]
