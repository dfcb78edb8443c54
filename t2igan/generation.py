"""The files that `generate` writes."""

import itertools
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from PIL import Image

from t2igan.cluster.errors import RunError
from t2igan.gan.errors import CaptionWarning, ModelError
from t2igan.gan.files import pictures
from t2igan.shards import storage
from t2igan.shards.sources.folder import read_lines

if TYPE_CHECKING:
    from t2igan.gan.snapshot import Wish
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


class Made(NamedTuple):
    name: str
    picture: Image.Image
    wish: "Wish | None" = None  # To be written into its file.
    caption: str | None = None  # In the grid, if it belongs there.


def write_images(
    model: "Model",
    order: Order,
    out: Path,
    all_scales: bool,
    grid: bool,
    interpolate: int | None,
    attention: bool,
    say: Callable[[str], None],
) -> Iterator[Path]:
    """Captions that cannot be drawn raise only once the others are written."""
    if interpolate and (len(order.captions) != 2 or order.count > 1 or all_scales or attention):
        raise RunError("--interpolate takes exactly two captions, and none of --count, --all-scales and --attention.")
    if grid and len(order.captions) * order.count > MAX_GRID_IMAGES:
        raise RunError(f"A grid holds at most {MAX_GRID_IMAGES} images.")
    wishes = model.wishes(order.captions, order.seed, order.count, vectors=order.vectors, **order.sampling)
    if attention:
        model.require_attention()
    unusable = _review(model, order.captions, say, must_all_do=bool(interpolate) or len(order.captions) == 1)
    if interpolate:
        made = _interpolation(model, order, interpolate)
    else:
        made = _images(model, _named(order, wishes, unusable), all_scales, attention)

    cells = []
    with ThreadPoolExecutor() as writers:  # One lot is written while the next is drawn.
        written: Iterator[Path] = iter(())
        for lot in itertools.batched(made, IMAGES_AT_ONCE):
            yield from written
            written = writers.map(lambda each: _save(out, each, model.step), lot)
            cells += [each for each in lot if grid and each.caption is not None]
        yield from written
    if cells:
        width = interpolate or order.count
        images, captions = [cell.picture for cell in cells], [cell.caption or "" for cell in cells]
        sheet = pictures.captioned_grid(images, captions, columns=width if 1 < width <= 16 else None)
        yield _save(out, Made("grid", sheet), model.step)
    if unusable:
        raise RunError(f"{len(unusable):,} of {len(order.captions):,} captions, listed above, could not be drawn.")


def name_of(wish: "Wish", seed_digits: int = 1) -> str:
    words = "-".join(re.findall(r"\w+", wish.caption.lower()))[:48].strip("-")
    return f"{words}-seed{wish.seed:0{seed_digits}d}"


def labelled_png(picture: Image.Image, wish: "Wish", step: int) -> bytes:
    """Its text fields say how to make it again."""
    sampling = {key: value for key, value in vars(wish.sampling).items() if value != getattr(type(wish.sampling), key)}
    return pictures.png(picture, caption=wish.caption, seed=wish.seed, step=step, **sampling)


def _review(model: "Model", captions: list[str], say: Callable[[str], None], must_all_do: bool) -> set[int]:
    """The places of those that cannot be drawn."""
    unusable, notes = dict[int, str](), dict[str, None]()
    for row, caption in enumerate(captions):
        try:
            notes |= dict.fromkeys(model.review(caption))
        except ModelError as error:
            if must_all_do:
                raise
            unusable[row] = f"Caption {row + 1} is left out. {error}"
    for note in *notes, *unusable.values():
        say(note)
    return set(unusable)


def _named(order: Order, wishes: "Iterator[Wish]", unusable: set[int]) -> "Iterator[tuple[str, Wish]]":
    """A caption that is given again goes on with the next seeds, so that no two files are the same image."""
    digits, seed_digits = max(4, len(str(len(order.captions)))), len(str(order.seed + order.count - 1))
    drawn = Counter[str]()
    for place, wish in enumerate(wishes):
        if (row := place // order.count) in unusable:
            continue
        if wish.vector is None and not wish.sampling.same_noise:
            wish = wish._replace(seed=order.seed + drawn[wish.caption])
            drawn[wish.caption] += 1
        yield f"{row:0{digits}d}-{name_of(wish, seed_digits)}", wish


def _images(model: "Model", named: "Iterator[tuple[str, Wish]]", all_scales: bool, attention: bool) -> Iterator[Made]:
    for lot in itertools.batched(named, IMAGES_AT_ONCE):
        by_size = model.draw([wish for _, wish in lot])
        for place, (name, wish) in enumerate(lot):
            yield Made(name, by_size[model.sizes[-1]][place], wish, wish.caption)
            for size in model.sizes[:-1] if all_scales else []:
                yield Made(f"{name}-{size}px", by_size[size][place], wish)
            if attention:
                yield Made(f"{name}-attention", model.attention_for(wish))


def _interpolation(model: "Model", order: Order, steps: int) -> Iterator[Made]:
    (first, second), sampling = order.captions, {k: v for k, v in order.sampling.items() if k != "same_noise"}
    with warnings.catch_warnings(action="ignore", category=CaptionWarning):  # The review has said it.
        frames = model.interpolate(first, second, steps, seed=order.seed, vectors=order.vectors, **sampling)
    captions = [first, *(f"{step / (steps - 1):.0%}" for step in range(1, steps - 1)), second]
    for step, (frame, caption) in enumerate(zip(frames, captions, strict=True)):
        yield Made(f"interpolation-{step:04d}-seed{order.seed}", frame, caption=caption)


def _save(folder: Path, made: Made, step: int) -> Path:
    content = labelled_png(made.picture, made.wish, step) if made.wish else pictures.png(made.picture)
    names = itertools.chain([f"{made.name}.png"], (f"{made.name}_{copy}.png" for copy in itertools.count(2)))
    path = next(path for path in map(folder.joinpath, names) if not path.exists() or path.read_bytes() == content)
    storage.write_atomically(path, content)
    return path
