"""The files that `generate` writes."""

import itertools
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from PIL import Image

import t2igan
from t2igan.cluster.errors import RunError
from t2igan.gan.errors import CaptionWarning
from t2igan.gan.files import pictures
from t2igan.shards.sources.folder import read_lines

if TYPE_CHECKING:
    from t2igan.model import Model

MAX_GRID_IMAGES = 1024
IMAGES_AT_ONCE = 64


@dataclass(frozen=True)
class Order:
    captions: list[str]
    vectors: np.ndarray | None
    seed: int
    count: int
    sampling: dict[str, Any]

    @classmethod
    def read(cls, captions: Sequence[str], file: Path | None, vector_file: Path | None, **rest: Any) -> Self:
        all_captions, vectors = [*captions, *(read_lines(file) if file else [])], None
        if vector_file:
            try:
                vectors = np.atleast_2d(np.asarray(np.load(vector_file), dtype=np.float32))
            except (ValueError, EOFError):
                raise RunError(f"{vector_file} is not a .npy file of numbers.") from None
            all_captions = all_captions or [f"vector {row}" for row in range(len(vectors))]
        if not all_captions:
            raise RunError("Give at least one caption, as an argument or with --file.")
        return cls(all_captions, vectors, **rest)


def write_images(
    location: str,
    order: Order,
    out: Path,
    all_scales: bool,
    grid: bool,
    interpolate: int | None,
    attention: bool,
    say: Callable[[str], None],
) -> Iterator[Path]:
    if interpolate and (len(order.captions) != 2 or order.count > 1 or all_scales or attention):
        raise RunError("--interpolate takes exactly two captions, and none of --count, --all-scales and --attention.")
    if grid and len(order.captions) * order.count > MAX_GRID_IMAGES:
        raise RunError(f"A grid holds at most {MAX_GRID_IMAGES} images.")
    model = t2igan.load(location)
    model.check_vectors(len(order.captions), order.vectors)
    if attention:
        model.require_attention()
    for note in [note for caption in dict.fromkeys(order.captions) for note in model.review(caption)]:
        say(note)

    cells = []
    with warnings.catch_warnings(action="ignore", category=CaptionWarning):
        made = (
            _interpolation(model, order, interpolate) if interpolate else _images(model, order, all_scales, attention)
        )
        for name, picture, caption in made:
            yield _save(out, name, picture)
            if grid and caption is not None:
                cells.append((picture, caption))
    if grid:
        columns = interpolate or order.count
        sheet = pictures.captioned_grid(*zip(*cells, strict=True), columns=columns if 1 < columns <= 16 else None)  # type: ignore[arg-type, misc]
        yield _save(out, "grid", sheet)


Made = Iterator[tuple[str, Image.Image, str | None]]  # A file's name, its picture, and its caption in the grid if any.


def _images(model: "Model", order: Order, all_scales: bool, attention: bool) -> Made:
    digits, seed_digits = max(4, len(str(len(order.captions)))), len(str(order.seed + order.count - 1))
    seeds_at_once = min(order.count, IMAGES_AT_ONCE)
    rows_at_once = IMAGES_AT_ONCE // seeds_at_once
    end = order.seed + order.count
    for first_row, first_seed in itertools.product(
        range(0, len(order.captions), rows_at_once), range(order.seed, end, seeds_at_once)
    ):
        rows = range(first_row, min(first_row + rows_at_once, len(order.captions)))
        seeds = range(first_seed, min(first_seed + seeds_at_once, end))
        vectors = None if order.vectors is None else order.vectors[rows]
        captions = [order.captions[row] for row in rows]
        by_size = model.generate_all_sizes(captions, seed=seeds[0], count=len(seeds), vectors=vectors, **order.sampling)
        for place, (row, seed) in enumerate(itertools.product(rows, seeds)):
            caption = order.captions[row]
            name = f"{row:0{digits}d}-{_slug(caption)}-seed{seed:0{seed_digits}d}"
            yield name, by_size[model.sizes[-1]][place], caption
            for size in model.sizes[:-1] if all_scales else []:
                yield f"{name}-{size}px", by_size[size][place], None
            if attention:
                yield f"{name}-attention", model.attention(caption, seed=seed, **order.sampling), None


def _interpolation(model: "Model", order: Order, steps: int) -> Made:
    first, second = order.captions
    frames = model.interpolate(first, second, steps, seed=order.seed, vectors=order.vectors, **order.sampling)
    captions = [first, *(f"{step / (steps - 1):.0%}" for step in range(1, steps - 1)), second]
    for step, (frame, caption) in enumerate(zip(frames, captions, strict=True)):
        yield f"interpolation-{step:04d}-seed{order.seed}", frame, caption


def _slug(caption: str) -> str:
    return "-".join(re.findall(r"\w+", caption.lower()))[:48].strip("-")


def _save(folder: Path, name: str, picture: Image.Image) -> Path:
    content = pictures.png(picture)
    names = itertools.chain([f"{name}.png"], (f"{name}_{copy}.png" for copy in itertools.count(2)))
    path = next(path for path in map(folder.joinpath, names) if not path.exists() or path.read_bytes() == content)
    folder.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path
