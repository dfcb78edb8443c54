"""What the discriminators are shown of an image. Real and generated images get the same treatment."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from t2igan.gan.files import weights
from t2igan.gan.nn.backbones import FeatureMaps, pretrained

SIDE = 128  # The most that either frozen network sees, so judging costs the same at any resolution.
THUMBNAIL_SIDE = 32
RESNET_LAYERS, DINO_LAYERS = [1, 2, 3], [2, 5, 8]
DRAWS = 2  # Uniform random numbers an image.


def window(images: Tensor, corners: Tensor, side: int) -> Tensor:
    """A square of each image, from its own corner [batch, 2]. Slicing would make the host wait for the device."""
    rows, columns = (corners[..., None] + torch.arange(side, device=images.device)).unbind(dim=1)
    strips = images.gather(2, rows[:, None, :, None].expand(-1, 3, -1, images.shape[3]))
    return strips.gather(3, columns[:, None, None].expand(-1, 3, side, -1))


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
        """The means of both networks' deepest maps."""
        textures, shapes = (maps[-1].float().permute(0, 2, 3, 1) for maps in (self.textures, self.shapes))
        return [textures.mean(dim=(1, 2)), F.layer_norm(shapes, shapes.shape[-1:]).mean(dim=(1, 2))]

    def each(self, change: Callable[[Tensor], Tensor]) -> "Seen":
        return Seen(change(self.thumbnail), [*map(change, self.textures)], [*map(change, self.shapes)])


class Views(nn.Module):
    """A thumbnail for colour, ResNet-18's maps of a crop for texture, and DINO's of the whole picture for shape."""

    def __init__(self, resolution: int) -> None:
        super().__init__()
        self.side = min(resolution, SIDE)
        self.resnet = FeatureMaps(weights.RESNET18, RESNET_LAYERS)
        dino: Any = pretrained(weights.DINO, img_size=self.side)
        dino.prune_intermediate_layers(DINO_LAYERS)
        self.dino = dino
        self.eval().requires_grad_(False)

    def forward(self, images: Tensor, draws: Tensor) -> Seen:
        corners = (draws * (images.shape[-1] - self.side + 1)).long()
        crop = window(images, corners, self.side).contiguous(memory_format=torch.channels_last)
        whole = (shrunk(images, self.side) - self.resnet.mean) / self.resnet.deviation  # Both are ImageNet's.
        shapes = self.dino.forward_intermediates(whole, DINO_LAYERS, intermediates_only=True)
        seen = Seen(shrunk(images, THUMBNAIL_SIDE), self.resnet(crop), shapes)
        return seen.each(lambda view: view.contiguous(memory_format=torch.channels_last))
