"""Any picture in, the sRGB pixels that a person sees out."""

import contextlib
import functools
import io
import tempfile
import threading
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageCms, ImageOps

from t2igan.shards.record import Box

MAX_PIXELS = 150_000_000
MAX_ASPECT = 2  # The ends of a panorama are cut off: a caption seldom describes them.
CROP_MARGIN = 76 / 64  # As in StackGAN and AttnGAN: 304 px for crops of 256.
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "PPM")
LIKENESS_SIDE, THUMBNAIL_SIDE = 48, 8
MIN_SIDE_FOR_LIKENESS = 192  # Scaled down any further first, fine differences would be lost.
_ENDINGS = "jpg jpeg jpe jfif png webp avif heic heif hif bmp gif tif tiff ppm pgm"
SUFFIXES = tuple(f".{ending}" for ending in _ENDINGS.split())

Region = tuple[float, float, float, float]  # left, top, width, height

_own = threading.local()  # A resizer keeps its buffers, so each thread keeps its resizer.

# Pillow warns of odd metadata and of large images. A filter around each call would not be safe among threads.
warnings.filterwarnings("ignore", module=r"PIL\.")


class UnreadableImage(Exception):
    pass


class Stored(NamedTuple):
    jpeg: bytes
    likeness: bytes  # Two small squares of RGB values: by this one copies are told,
    thumbnail: bytes  # and by this one they are looked for.
    pixels: int  # In the original.
    changes: list[str]  # Kinds of note in the account.


def stored_image(content: bytes, size: int, box: Box | None = None) -> Stored:
    """What a shard holds for training at `size`."""
    short_side = round(size * CROP_MARGIN)
    with _explained(content):
        image = _open(content)
        pixels = image.width * image.height
        changes = ["animated"] if image.format != "MPO" and getattr(image, "is_animated", False) else []
        image, profile = _upright(image, None if box else max(short_side, MIN_SIDE_FOR_LIKENESS), changes)
        region = _region(image, box, short_side, changes)
        scaled = _scaled(image, region, short_side)
        if short_side >= MIN_SIDE_FOR_LIKENESS:
            image, region = scaled, (0, 0, *scaled.size)
        likeness = _srgb(_resized(image, region, (LIKENESS_SIDE, LIKENESS_SIDE)), profile)
        scaled = _srgb(scaled, profile)
    thumbnail = likeness.reduce(LIKENESS_SIDE // THUMBNAIL_SIDE).tobytes()
    changes += ["padded"] * _has_bars(likeness)
    with tempfile.TemporaryFile(buffering=0) as file:  # Pillow holds the GIL while it encodes into memory.
        # Halving the colour resolution shows in small pictures only.
        scaled.save(file, "JPEG", quality=95, subsampling="4:4:4" if size < 256 else "4:2:0")
        file.seek(0)
        return Stored(file.read(), likeness.tobytes(), thumbnail, pixels, changes)


def decode(content: bytes, short_side: int | None = None, box: Box | None = None) -> Image.Image:
    """Upright sRGB, with transparency on white; cut to `box` and scaled to `short_side` if those are given."""
    with _explained(content):
        image, profile = _upright(_open(content), None if box else short_side, [])
        return _srgb(_scaled(image, _region(image, box, short_side, []), short_side) if short_side else image, profile)


@contextlib.contextmanager
def _explained(content: bytes) -> Iterator[None]:
    try:
        yield
    except Image.UnidentifiedImageError:
        if content.startswith(b"version https://git-lfs"):
            raise UnreadableImage("a Git LFS pointer, which `git lfs pull` replaces with the image") from None
        raise UnreadableImage(f"not an image in a known format ({', '.join(FORMATS)}, HEIC)") from None
    except Image.DecompressionBombError:
        raise UnreadableImage(f"over the limit of {MAX_PIXELS:,} pixels") from None
    except Exception as error:  # Decoders raise many kinds on damaged files; the caller lists each one.
        raise UnreadableImage(str(error)) from error


def _open(content: bytes) -> Image.Image:
    formats: tuple[str, ...] = FORMATS
    if content[4:8] == b"ftyp":
        import pillow_heif  # Only `prepare` needs it.

        pillow_heif.register_heif_opener(thumbnails=False)
        formats += ("HEIF",)
    image = Image.open(io.BytesIO(content), formats=formats)
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    return image


def _upright(image: Image.Image, least_side: int | None, changes: list[str]) -> tuple[Image.Image, bytes | None]:
    """With its colour profile, which is cheaper to apply after scaling."""
    if least_side:
        image.draft(None, (least_side, least_side))  # A large JPEG decodes much faster at a fraction of its size.
    ImageOps.exif_transpose(image, in_place=True)
    return _opaque_8_bit(image, changes), image.info.get("icc_profile")


def _srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if profile and (transform := _transform_to_srgb(profile, image.mode)):
        image = transform.apply(image)
    image = image if image.mode == "RGB" else image.convert("RGB")
    image.info = {}  # Comments and the like stay out of the shards.
    return image


def _opaque_8_bit(image: Image.Image, changes: list[str]) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow's own conversion clips at 255, which turns a 16-bit picture white.
        values = np.asarray(image, dtype=np.float32)
        white = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
        return Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = image.convert("RGBA")
        changes += ["transparent"] * (image.getchannel("A").getextrema() != (255, 255))
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    return image if image.mode in ("RGB", "L", "CMYK") else image.convert("RGB")


def _region(image: Image.Image, box: Box | None, short_side: int, changes: list[str]) -> Region:
    left, top, right, bottom = box or (0, 0, *image.size)
    left, top, right, bottom = max(left, 0), max(top, 0), min(right, image.width), min(bottom, image.height)
    shorter, longer = sorted((right - left, bottom - top))
    if shorter <= 0:
        raise ValueError("its bounding box lies outside it")
    changes += ["enlarged"] * (shorter < short_side) + ["cut"] * (longer > MAX_ASPECT * shorter)
    width, height = min(right - left, MAX_ASPECT * shorter), min(bottom - top, MAX_ASPECT * shorter)
    return (left + right - width) / 2, (top + bottom - height) / 2, width, height


def _scaled(image: Image.Image, region: Region, short_side: int) -> Image.Image:
    width, height = region[2:]
    shorter = min(width, height)
    return _resized(image, region, (round(width * short_side / shorter), round(height * short_side / shorter)))


def _resized(image: Image.Image, region: Region, size: tuple[int, int]) -> Image.Image:
    """Pillow's result to within one level, four times as fast."""
    from cykooz_resizer import CropBox, FilterType, ResizeAlg, ResizeOptions, Resizer  # Only `prepare` needs it.

    if not hasattr(_own, "resizer"):
        _own.resizer = Resizer()
    resized = Image.new(image.mode, size, None)
    options = ResizeOptions(resize_alg=ResizeAlg.convolution(FilterType.bilinear), crop_box=CropBox(*region))
    _own.resizer.resize_pil(image, resized, options)
    return resized


def _has_bars(likeness: Image.Image) -> bool:
    """Whether two opposite edges are all white or all black and the other two are not, as padding leaves them."""
    grey, side = likeness.convert("L").tobytes(), likeness.width
    across, down = grey[:side] + grey[-side:], grey[::side] + grey[side - 1 :: side]
    return sum(min(edges) > 247 or max(edges) < 8 for edges in (across, down)) == 1


@functools.lru_cache(maxsize=32)
def _transform_to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.getOpenProfile(io.BytesIO(profile))
        if "sRGB" in ImageCms.getProfileDescription(source):
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None  # Viewers also ignore a profile that is damaged or made for another mode.


def crop(jpeg: bytes, size: int, resolution: int, x: float = 0.5, y: float = 0.5, flip: bool = False) -> np.ndarray:
    """A `size` square of a stored image, at (x, y) in [0, 1)², as uint8 [resolution, resolution, 3]."""
    import torch
    from torchvision.io import decode_jpeg
    from torchvision.transforms.v2 import functional

    image = decode_jpeg(torch.frombuffer(bytearray(jpeg), dtype=torch.uint8))
    left, top = int(x * (image.shape[2] - size + 1)), int(y * (image.shape[1] - size + 1))
    image = image[:, top : top + size, left : left + size]
    pixels = (image if resolution == size else functional.resize(image, [resolution, resolution])).permute(1, 2, 0)
    return (pixels.flip(1) if flip else pixels).numpy()
