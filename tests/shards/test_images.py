import io
import struct
import subprocess
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from t2igan.shards import images
from tests.support import REPOSITORY

RED, BLUE = (200, 30, 30), (30, 30, 200)


def saved(image, format, **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def halves():
    """Red on the left, blue on the right."""
    image = Image.new("RGB", (60, 40), RED)
    image.paste(BLUE, (30, 0, 60, 40))
    return image


def stored(content, size=32, box=None):
    return np.asarray(Image.open(io.BytesIO(images.stored_image(content, size, box).jpeg))).astype(int)


def turned(orientation, transposition, format):
    exif = Image.Exif()
    exif[274] = orientation
    return saved(halves() if transposition is None else halves().transpose(transposition), format, exif=exif.tobytes())


@pytest.mark.parametrize(
    "content",
    [
        saved(halves(), "PNG"),
        saved(halves(), "WEBP", lossless=True),
        saved(halves().convert("CMYK"), "JPEG", quality=98),
        saved(halves().convert("RGBA"), "PNG"),
        saved(halves().quantize(2), "GIF"),
        turned(6, Image.Transpose.ROTATE_90, "JPEG"),
        turned(8, Image.Transpose.ROTATE_270, "TIFF"),
        turned(2, Image.Transpose.FLIP_LEFT_RIGHT, "PNG"),
        turned(0, None, "JPEG"),
        saved(halves(), "PNG", icc_profile=b"damaged"),
        saved(halves(), "PNG", icc_profile=ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()),
    ],
    ids=["png", "webp", "cmyk", "alpha", "palette", "exif6", "exif8", "exif2", "exif0", "bad-profile", "srgb"],
)
def test_every_encoding_comes_out_as_a_person_sees_it(content):
    pixels = stored(content)
    assert pixels.shape == (38, 57, 3)
    assert np.abs(pixels[19, 5] - RED).max() < 8 and np.abs(pixels[19, -5] - BLUE).max() < 8


@pytest.mark.parametrize(
    ("content", "grey"),
    [
        (saved(Image.new("L", (40, 40), 90), "JPEG"), 90),
        (saved(Image.fromarray(np.full((40, 40), 90 * 257, np.uint16)), "PNG"), 90),
        (saved(Image.fromarray(np.full((40, 40), 0.5, np.float32)), "TIFF"), 128),
        (saved(Image.new("1", (40, 40), 1), "PNG"), 255),
        (saved(Image.new("RGBA", (40, 40), (0, 0, 0, 0)), "PNG"), 255),
        (saved(Image.new("LA", (40, 40), (0, 128)), "PNG"), 127),
        (saved(Image.new("P", (40, 40), 0), "PNG", transparency=0), 255),
    ],
    ids=["grey", "16-bit", "float", "1-bit", "clear", "half-clear", "clear-palette"],
)
def test_greys_keep_their_level_and_transparency_is_white(content, grey):
    assert np.abs(stored(content) - grey).max() <= 1


def test_a_colour_profile_is_applied():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"TEMP").replace(b"bXYZ", b"rXYZ").replace(b"TEMP", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "BGR!".encode("utf-16-be"))
    assert np.abs(stored(saved(halves(), "PNG", icc_profile=swapped))[19, 5] - BLUE).max() < 8


@pytest.mark.parametrize("side", [12_500, 60_000])
def test_too_many_pixels_are_refused_from_the_header_alone(side):
    png = bytearray(saved(Image.new("L", (1, 1)), "PNG"))
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    with pytest.raises(images.UnreadableImage, match="150,000,000 pixels"):
        images.stored_image(bytes(png), 32)


@pytest.mark.parametrize("content", [b"", b"<html>", saved(halves(), "JPEG")[:-60], b"%!PS-Adobe-3.0 EPSF-3.0"])
def test_what_is_not_a_whole_image_is_refused(content):
    with pytest.raises(images.UnreadableImage):
        images.stored_image(content, 32)


def test_a_box_is_clipped_to_the_image():
    pixels = stored(saved(halves(), "PNG"), box=(35, -30, 90, 25))
    assert pixels.shape == (38, 38, 3) and np.abs(pixels - BLUE).max() < 8


@given(st.integers(4, 64), st.booleans())
def test_a_crop_has_pillows_pixels_at_any_resolution(resolution, flip):
    jpeg = saved(Image.fromarray(np.random.default_rng(0).integers(0, 256, (76, 90, 3), np.uint8)), "JPEG")
    expected = Image.open(io.BytesIO(jpeg)).crop((0, 0, 64, 64)).resize((resolution,) * 2, Image.Resampling.BILINEAR)
    expected = np.asarray(expected, int)[:, :: -1 if flip else 1]
    assert np.abs(images.crop(jpeg, 64, resolution, 0, 0, flip) - expected).max() <= 1


@given(st.integers(1, 300), st.integers(1, 300), st.floats(0, 1, exclude_max=True), st.floats(0, 1, exclude_max=True))
def test_any_crop_of_any_shape_lies_inside_the_picture(width, height, x, y):
    jpeg = images.stored_image(saved(Image.new("RGB", (width, height), "white"), "PNG"), 32).jpeg
    assert min(Image.open(io.BytesIO(jpeg)).size) == 38 and max(Image.open(io.BytesIO(jpeg)).size) <= 76
    crop = images.crop(jpeg, 32, 16, x, y)
    assert crop.shape == (16, 16, 3) and crop.min() > 250


@pytest.mark.slow
def test_the_loader_needs_no_library_that_only_prepare_uses(shape_shards):
    program = """
import sys
sys.modules.update(dict.fromkeys(["cykooz_resizer", "pillow_heif", "pyarrow", "python_calamine", "ray"]))
import t2igan.shards.prepare
from t2igan.shards.dataset import Dataset
from t2igan.shards.stream import fixed_batch, stream
dataset = Dataset(sys.argv[1])
for batch in next(stream(dataset, resolution=16, batch_size=4, seed=0)), fixed_batch(dataset, "test", range(4), 16):
    assert batch.images.shape == (4, 16, 16, 3)
"""
    subprocess.run([sys.executable, "-c", program, shape_shards], check=True, cwd=REPOSITORY)


def test_a_phones_heic_comes_out_upright():
    pillow_heif.register_heif_opener()
    pixels = stored(turned(6, Image.Transpose.ROTATE_90, "HEIF"))
    assert pixels.shape == (38, 57, 3)
    assert np.abs(pixels[19, 5] - RED).max() < 12 and np.abs(pixels[19, -5] - BLUE).max() < 12
