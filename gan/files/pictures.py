"""Pictures for people to look at."""

import functools
import io
import math
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

if TYPE_CHECKING:
    from torch import Tensor

MIN_CELL = 128
GAP, FONT_SIZE, LINE_HEIGHT, MAX_LINES = 8, 12, 15, 6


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
    wrapped = [
        textwrap.wrap(caption, cell * 2 // FONT_SIZE - 1, max_lines=MAX_LINES, placeholder="...")
        for caption in captions
    ]
    row_height = cell + LINE_HEIGHT * max(map(len, wrapped)) + 2 * GAP
    size = GAP + columns * (cell + GAP), GAP + math.ceil(len(pictures) / columns) * row_height
    grid = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(grid)
    for place, (picture, lines) in enumerate(zip(pictures, wrapped, strict=True)):
        left, top = GAP + place % columns * (cell + GAP), GAP + place // columns * row_height
        grid.paste(picture.resize((cell, cell), Image.Resampling.NEAREST), (left, top))
        for number, line in enumerate(lines):
            draw.text((left, top + cell + 3 + number * LINE_HEIGHT), line, "black", _font())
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


@functools.cache
def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    try:
        return ImageFont.truetype("DejaVuSans.ttf", FONT_SIZE - 1)  # Has far more alphabets than Pillow's own font.
    except OSError:
        return ImageFont.load_default(FONT_SIZE)
