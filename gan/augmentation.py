"""Differentiable augmentation (Zhao et al., 2020). Colours are left alone, because captions name them."""

import torch
from torch import Tensor


def shifted(images: Tensor) -> Tensor:
    """Moves each image by up to an eighth of its side, and fills with grey. As products, its gradient is exact."""
    count, _, side, _ = images.shape
    places = torch.arange(side, device=images.device)
    shifts = torch.randint(-(side // 8), side // 8 + 1, (2, count, 1, 1, 1), device=images.device)
    down, across = (places[:, None] == places + shifts).to(images.dtype)
    return (down @ images @ across).contiguous(memory_format=torch.channels_last)
