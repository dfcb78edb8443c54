"""What the discriminators are shown of an image. Real and generated images get the same treatment."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from t2igan.gan.files import weights
from t2igan.gan.nn.backbones import FeatureMaps, pretrained

# The most that each network sees, so judging costs the same at any resolution. DINO's is cut from the image at 128 px.
RESNET_SIDE, DINO_SIDE, WHOLE_SIDE, THUMBNAIL_SIDE = 128, 112, 128, 32
MARGIN = 4  # Around an image that a window would otherwise fill.
RESNET_LAYERS, DINO_LAYERS = [1, 2, 3], [2, 5, 8]
DRAWS = 4  # Uniform random numbers an image.


def window(images: Tensor, corners: Tensor, side: int) -> Tensor:
    """A square of each image, from its own corner [batch, 2]. Slicing would make the host wait for the device."""
    rows, columns = (corners[..., None] + torch.arange(side, device=images.device)).unbind(dim=1)
    strips = images.gather(2, rows[:, None, :, None].expand(-1, 3, -1, images.shape[3]))
    return strips.gather(3, columns[:, None, None].expand(-1, 3, side, -1))


def shifted(images: Tensor, draws: Tensor, side: int) -> Tensor:
    """A window at a random place. On a fixed grid of patches, the generator could learn what fools that grid alone."""
    if side == images.shape[-1]:
        images = F.pad(images, [MARGIN] * 4)
    places = (1.5 * draws - 0.25).clamp(0, 1)  # Often at an edge, or the outermost pixels would go unjudged.
    return window(images, (places * (images.shape[-1] - side)).round().long(), side)


def shrunk(images: Tensor, side: int) -> Tensor:
    return F.avg_pool2d(images, images.shape[-1] // side) if images.shape[-1] > side else images


class Seen(NamedTuple):
    thumbnail: Tensor
    textures: list[Tensor]
    shapes: list[Tensor]

    @property
    def captioned(self) -> list[Tensor]:
        """The views of the whole picture, which alone can be judged against its caption."""
        return [self.thumbnail, *self.shapes]

    @property
    def summaries(self) -> list[Tensor]:
        """The means of each network's two deepest maps."""
        textures = [view.float().permute(0, 2, 3, 1) for view in self.textures[-2:]]
        shapes = [F.layer_norm(view.float().permute(0, 2, 3, 1), view.shape[1:2]) for view in self.shapes[-2:]]
        return [view.mean(dim=(1, 2)) for view in textures + shapes]

    def each(self, change: Callable[[Tensor], Tensor]) -> "Seen":
        return Seen(change(self.thumbnail), [*map(change, self.textures)], [*map(change, self.shapes)])


class Views(nn.Module):
    """A thumbnail for colour, ResNet-18's maps of a crop for texture, and DINO's of the whole picture for shape."""

    def __init__(self, resolution: int) -> None:
        super().__init__()
        self.crop_side, self.side = min(resolution, RESNET_SIDE), min(resolution, DINO_SIDE)
        self.zoom = max(resolution // WHOLE_SIDE, 1)
        self.resnet = FeatureMaps(weights.RESNET18, RESNET_LAYERS)
        dino: Any = pretrained(weights.DINO, img_size=self.side)
        dino.prune_intermediate_layers(DINO_LAYERS)
        self.dino = dino
        self.eval().requires_grad_(False)

    def forward(self, images: Tensor, draws: Tensor) -> Seen:
        crop = shifted(images, draws[:, :2], self.crop_side).contiguous(memory_format=torch.channels_last)
        whole = shrunk(shifted(images, draws[:, 2:], self.zoom * self.side), self.side)
        whole = (whole - self.resnet.mean) / self.resnet.deviation  # Both are ImageNet's.
        shapes = self.dino.forward_intermediates(whole, DINO_LAYERS, intermediates_only=True)
        seen = Seen(shrunk(images, THUMBNAIL_SIDE), self.resnet(crop), shapes)
        return seen.each(lambda view: view.contiguous(memory_format=torch.channels_last))
