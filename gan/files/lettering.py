"""Text in any script. Pillow draws with one font, so each stretch of a line gets an installed font that has it."""

import functools
import io
import itertools
from collections.abc import Iterable, Iterator

import regex
from PIL import ImageDraw, ImageFont

SIZE = 11
ADVICE = "No installed font has some of these characters, shown as ?. Install Noto (fonts-noto-core, fonts-noto-cjk)."

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont


def undrawable(texts: Iterable[str]) -> bool:
    return any(_font_for(letter) is None for text in texts for letter in _letters(text))


def wrap(text: str, width: int, max_lines: int) -> list[str]:
    """Breaks at spaces, and between letters where a line has none."""
    lines, line = list[str](), ""
    for letter in _letters(" ".join(text.split())):
        if line and _width(line + letter) > width:
            if len(lines) + 1 == max_lines:
                return [*lines, "".join(_letters(line)[:-2]) + "..."]
            head, space, tail = line.rpartition(" ")
            head, line = (head, tail) if space and letter != " " else (line, "")
            lines.append(head)
        line = (line + letter).lstrip()
    return [*lines, line]


def write(draw: ImageDraw.ImageDraw, left: float, baseline: float, line: str) -> None:
    for text, font in _stretches(line):
        draw.text((left, baseline), text, "black", font, anchor="ls")
        left += font.getlength(text)


def _width(line: str) -> float:
    return sum(font.getlength(text) for text, font in _stretches(line))


def _letters(text: str) -> list[str]:
    """Each with its accents and vowel signs."""
    return regex.findall(r"\X", text)


def _stretches(line: str) -> Iterator[tuple[str, Font]]:
    if line.isascii():
        yield line, _usual_font()
        return
    for font, letters in itertools.groupby(_letters(line), _font_for):
        yield "".join(letter if font else "?" for letter in letters), font or _usual_font()


@functools.cache
def _usual_font() -> Font:
    try:
        return ImageFont.truetype("DejaVuSans.ttf", SIZE)  # Has far more alphabets than Pillow's own font.
    except OSError:
        return ImageFont.load_default(SIZE + 1)


@functools.cache
def _font_for(letter: str) -> Font | None:
    if letter.isascii():
        return _usual_font()
    needed = set(map(ord, regex.sub(r"\p{Default_Ignorable_Code_Point}", "", letter)))
    return next((font for font in _fonts() if needed <= _characters(font)), None)


def _fonts() -> Iterator[Font]:
    yield _usual_font()
    yield from filter(None, map(_opened, _installed()))


@functools.cache
def _installed() -> list[str]:
    """Plain upright faces first."""
    from matplotlib.font_manager import findSystemFonts

    paths = (path for path in findSystemFonts() if "lastresort" not in path.lower())  # That one draws the boxes.
    return sorted(paths, key=lambda path: ("Regular" not in path, "Sans" not in path, len(path), path))


@functools.cache
def _opened(path: str) -> Font | None:
    try:
        return ImageFont.truetype(path, SIZE + 1)
    except OSError:  # Such as emoji that exist at one size only.
        return None


@functools.cache
def _characters(font: ImageFont.FreeTypeFont) -> frozenset[int]:
    from fontTools.ttLib import TTFont, TTLibError

    file = font.path if isinstance(font.path, str | bytes) else io.BytesIO(font.font_bytes)
    try:
        with TTFont(file, fontNumber=0, lazy=True) as tables:
            return frozenset(tables.getBestCmap() or ())
    except (TTLibError, KeyError):
        return frozenset()
