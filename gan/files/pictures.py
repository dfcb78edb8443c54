"""Pictures for people to look at."""

import io
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw, PngImagePlugin

from t2igan.gan.files import lettering

if TYPE_CHECKING:
    from torch import Tensor

MIN_CELL = 128
GAP, LINE_HEIGHT, MAX_LINES = 8, 15, 6


def to_pictures(pixels: "Tensor") -> list[Image.Image]:
    """From uint8 [images, 3, height, width]."""
    return [Image.fromarray(array) for array in pixels.permute(0, 2, 3, 1).cpu().numpy()]


def png(picture: Image.Image, **labels: object) -> bytes:
    encoded, text = io.BytesIO(), PngImagePlugin.PngInfo()
    for key, value in labels.items():
        text.add_text(key, str(value).encode(errors="replace").decode())
    picture.save(encoded, "PNG", compress_level=1, pnginfo=text)
    return encoded.getvalue()


def captioned_grid(pictures: Sequence[Image.Image], captions: Sequence[str], columns: int | None = None) -> Image.Image:
    """Square pictures, each above its caption. Small ones are enlarged without smoothing."""
    cell = pictures[0].width * math.ceil(MIN_CELL / pictures[0].width)
    columns = columns or min(len(pictures), math.ceil(math.sqrt(1.5 * len(pictures))))
    wrapped = [lettering.wrap(caption, cell, MAX_LINES) for caption in captions]
    row_height = cell + LINE_HEIGHT * max(map(len, wrapped)) + 2 * GAP
    size = GAP + columns * (cell + GAP), GAP + math.ceil(len(pictures) / columns) * row_height
    advice = lettering.wrap(lettering.ADVICE, size[0] - 2 * GAP, MAX_LINES) if lettering.undrawable(captions) else []
    grid = Image.new("RGB", (size[0], size[1] + LINE_HEIGHT * len(advice)), "white")
    draw = ImageDraw.Draw(grid)
    for number, line in enumerate(advice):
        lettering.write(draw, GAP, size[1] + GAP + number * LINE_HEIGHT, line)
    for place, (picture, lines) in enumerate(zip(pictures, wrapped, strict=True)):
        left, top = GAP + place % columns * (cell + GAP), GAP + place // columns * row_height
        grid.paste(picture.resize((cell, cell), Image.Resampling.NEAREST), (left, top))
        for number, line in enumerate(lines, 1):
            lettering.write(draw, left, top + cell + number * LINE_HEIGHT, line)
    return grid


def attention_maps(picture: Image.Image, attention: "Sequence[Tensor]", words: Sequence[str]) -> Image.Image:
    """A row a stage: the picture, then for each word the picture lit where that word is attended to."""
    cells, labels = [], []
    for stage in attention:  # [height, width, words]
        cells.append(picture)
        labels.append(f"{stage.shape[0]} to {2 * stage.shape[0]} px")
        for word, weights in zip(words, stage.float().cpu().numpy().transpose(2, 0, 1), strict=False):
            light = Image.fromarray((30 + 225 * weights / max(weights.max(), 1e-9)).astype(np.uint8))
            mask = light.resize(picture.size, Image.Resampling.BILINEAR)
            cells.append(Image.composite(picture, Image.new("RGB", picture.size), mask))
            labels.append(f"{word} ({weights.mean():.0%})")
    return captioned_grid(cells, labels, columns=len(words) + 1)
