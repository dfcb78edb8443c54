import functools

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from t2igan.gan.files import lettering, pictures


@pytest.fixture
def installed(monkeypatch):
    monkeypatch.setattr(lettering, "_installed", lambda: paths)
    monkeypatch.setattr(lettering, "_font_for", functools.cache(lettering._font_for.__wrapped__))
    return (paths := [])


def drawn(text):
    lettering.write(ImageDraw.Draw(image := Image.new("L", (40, 20), 255)), 0, 15, text)
    return np.asarray(image)


def test_a_letter_comes_from_whichever_font_has_it(installed, tmp_path):
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    for corner in (0, 1000), (1000, 1000), (1000, 0):
        pen.lineTo(corner)
    pen.closePath()
    font = FontBuilder(1000, isTTF=True)
    font.setupGlyphOrder([".notdef", "block"])
    font.setupCharacterMap({ord("花"): "block"})
    font.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "block": pen.glyph()})
    font.setupHorizontalMetrics(dict.fromkeys([".notdef", "block"], (1000, 0)))
    font.setupHorizontalHeader(ascent=1000, descent=0)
    font.save(tmp_path / "blocks.ttf")
    installed.append(str(tmp_path / "blocks.ttf"))
    assert not lettering.undrawable(["a 花"])
    assert (drawn("花") == 0).sum() == 12 * 12


def test_a_sheet_says_why_it_cannot_draw_a_letter(installed):
    assert lettering.undrawable(["花"]) and (drawn("花") == drawn("?")).all()
    with_advice, without = (pictures.captioned_grid([Image.new("RGB", (128, 128))], [text]) for text in "花?")
    assert with_advice.height > without.height


@given(st.text("ab жé", max_size=80))
def test_wrapped_lines_fit_and_lose_nothing(text):
    lines = lettering.wrap(text, 60, 100)
    assert "".join(lines).replace(" ", "") == text.replace(" ", "")
    assert all(lettering._width(line) <= 61 for line in lines)
