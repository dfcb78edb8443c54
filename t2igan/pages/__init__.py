"""HTML pages. Each is one file that loads nothing from elsewhere, and all text in it is escaped."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from t2igan.shards import storage


def data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def embedded(picture: Image.Image) -> str:
    picture.save(encoded := io.BytesIO(), "WEBP", lossless=picture.width <= 256, quality=90, method=0)
    return data_url(encoded.getvalue(), "image/webp")


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__name__), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
)
_TEMPLATES.filters["embedded"] = embedded


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(f"{template}.html").render(**values)


def write_page(path: Path, template: str, **values: Any) -> Path:
    storage.write_atomically(storage.locate(path), render(template, **values).encode(errors="replace"))
    return path
