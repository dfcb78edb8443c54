"""Which of a table's columns is the image, the caption, the label and the split."""

import re
from typing import Any, NamedTuple

from t2igan.shards import splits
from t2igan.shards.errors import DataError
from t2igan.shards.record import Blob
from t2igan.shards.sources import headings
from t2igan.shards.sources.folder import is_image
from t2igan.shards.sources.formats.table import NotATable, Table, as_text
from t2igan.shards.sources.source import Source

CELLS_TRIED = 200
_TRUTHS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


class Roles(NamedTuple):
    """Places among the columns."""

    image: int
    captions: list[int]
    folder: int | None
    label: int | None
    split: int | None


def roles_of(source: Source, table: Table, home: str, path: str) -> Roles:
    def only(role: str, places: list[int]) -> int | None:
        if len(places) > 1:
            rivals = " and ".join(repr(table.headings[place]) for place in places)
            mend = f"Choose with --{role}-column" if role in ("image", "caption") else "Rename all but one"
            raise DataError(f"{path}: the columns {rivals} could each be the {role}. {mend}.")
        return places[0] if places else None

    captions = headings.best("caption", table.headings, source.reading.caption_columns)
    image = only("image", _image_columns(source, table, home))
    if image is None:
        raise NotATable(_why_no_images(table) if captions else "")
    if not source.reading.caption_columns and source.reading.captions == "given":
        # caption_1, caption_2 and so on are all captions.
        only("caption", list({headings.plain(table.headings[n]).rstrip("0123456789"): n for n in captions}.values()))
    label = only("label", headings.best("label", table.headings))
    folder = next((place for place in headings.best("folder", table.headings) if place != image), None)
    split = headings.best("split", table.headings) or [
        place for place, column in enumerate(table.columns) if place not in (label, folder) and _holds_splits(column)
    ]
    return Roles(image, captions, folder, label, only("split", split))


def listed(names: list[str]) -> str:
    return ", ".join(map(repr, names))


def split_in(heading: str, value: Any, where: str) -> str | None:
    """From `val`, or from a yes or no under a heading such as `is_train`."""
    if not (text := as_text(value)):
        return None
    if text.lower() in _TRUTHS and (match := re.fullmatch(headings.ROLES["split"][1], headings.plain(heading))):
        split = splits.NAMES[match[1]]
        return split if _TRUTHS[text.lower()] else "test" if split == "train" else "train"
    if named := splits.named_by(text):
        return named
    raise DataError(f"{where}: the split is {text!r}. Use train, val or test.")


def _image_columns(source: Source, table: Table, home: str) -> list[int]:
    """The best-named columns that lead to images. Under an unknown heading a cell needs a suffix: 7 is not 7.jpg."""
    if source.reading.image_column and (asked := headings.best("image", table.headings, [source.reading.image_column])):
        return asked

    def is_found(cell: Any) -> bool:
        try:
            return isinstance(cell, Blob) or bool(source.find(as_text(cell), home))
        except DataError:  # It fits several.
            return True

    ranks = headings.ranked("image", tuple(table.headings))
    samples = [_spread(column) for column in table.columns]
    evident = [n for n, cells in enumerate(samples) if any(isinstance(c, Blob) or is_image(as_text(c)) for c in cells)]
    embedded = [n for n in evident if any(isinstance(cell, Blob) for cell in samples[n])]
    tiers = [[n for n in places if n in own] for own in (embedded, evident) for places in [*ranks, own]]
    for places in dict.fromkeys(map(tuple, tiers + ranks)):
        if found := [place for place in places if any(map(is_found, filter(_is_filled, table.columns[place])))]:
            return found
    return []


def _why_no_images(table: Table) -> str:
    if named := [cell for place in headings.best("image", table.headings) for cell in _spread(table.columns[place])]:
        return (
            f"names no image that is in the source, such as {as_text(named[0])!r}. Check its paths, or --image-column"
        )
    return f"has no column that names images, among {listed(table.headings)}. Choose one with --image-column"


def _is_filled(cell: Any) -> bool:
    return cell is not None and cell != ""


def _spread(column: list[Any]) -> list[Any]:
    return list(filter(_is_filled, column[:: len(column) // CELLS_TRIED + 1]))


def _holds_splits(column: list[Any]) -> bool:
    """Whatever its heading: `set`, `subset`, `partition`."""
    return any(map(_is_filled, column)) and all(
        as_text(cell).lower() in splits.NAMES for cell in filter(_is_filled, column)
    )
