"""The rows of a caption table as people save it: CSV or TSV with any usual separator, or JSON Lines."""

import csv
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from t2igan.shards.errors import DataError
from t2igan.shards.sources.folder import read_text

# Matched against a heading in lower case, without spaces or punctuation. A role takes its first pattern that occurs.
COLUMNS = {
    "image": ["filename", "(image|img|file)(path|file|name|filename)", "image|img|file|path|photo|picture", "imageid"],
    "caption": [r"captions?\d*", r"(text|description|prompt|comment|sentence)s?\d*"],
    "label": ["label", "class|category"],
    "split": ["split"],
}
SEPARATORS = ",;\t|"
MAX_LINES_ABOVE_HEADER = 50


class NoHeader(DataError):
    pass


@dataclass(frozen=True, slots=True)
class Row:
    line: int
    image: str
    captions: list[str]
    label: str | None
    split: str | None


def read_rows(path: Path) -> Iterator[Row]:
    text = read_text(path)
    return _json_rows(path, text) if path.suffix.lower() in (".jsonl", ".ndjson") else _separated_rows(path, text)


def _separated_rows(path: Path, text: str) -> Iterator[Row]:
    lines = io.StringIO(text)
    for above, line in enumerate(itertools.islice(lines, MAX_LINES_ABOVE_HEADER)):  # noqa: B007
        candidates = (
            (mark, next(csv.reader([line[:10_000]], delimiter=mark, skipinitialspace=True))) for mark in SEPARATORS
        )
        if found := next(((mark, cells) for mark, cells in candidates if _columns(cells)), None):
            break
    else:
        raise _no_header(path)
    separator, header = found
    columns = _unambiguous_columns(path, header)
    width = max(place for place, heading in enumerate(header) if heading.strip()) + 1
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    number = above + 2
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[width:]):
                raise csv.Error(f"more cells than headings, so some text may hold a bare {separator!r}")
            if cells != header and any(cell.strip() for cell in cells):
                yield _row(path, number, cells + [""] * width, columns)
            number = above + 2 + reader.line_num
    except csv.Error as error:
        raise DataError(f'{path}, line {number}: {error}. Put such text in quotes, with " inside doubled.') from None


def _json_rows(path: Path, text: str) -> Iterator[Row]:
    known: dict[tuple[str, ...], dict[str, list[int]]] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            fields = json.loads(line)
            keys = tuple(fields.keys())
        except (ValueError, AttributeError):
            raise DataError(f"{path}, line {number} is not a JSON object. Write one object a line.") from None
        if keys not in known:
            if not known and not _columns(keys):
                raise _no_header(path)
            known[keys] = _unambiguous_columns(path, keys)
        yield _row(path, number, list(fields.values()), known[keys])


def _no_header(path: Path) -> NoHeader:
    return NoHeader(f"{path} has no header with an image and a caption column. Name them 'image' and 'caption'.")


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def _roles(header: Iterable[str]) -> dict[str, list[int]]:
    names = [_plain(heading) for heading in header]
    roles = {}
    for role, patterns in COLUMNS.items():
        matches = ([place for place, name in enumerate(names) if re.fullmatch(pattern, name)] for pattern in patterns)
        roles[role] = next(filter(None, matches), [])
    return roles


def _columns(header: Iterable[str]) -> bool:
    roles = _roles(header)
    return bool(roles["image"] and roles["caption"])


def _unambiguous_columns(path: Path, header: list[str] | tuple[str, ...]) -> dict[str, list[int]]:
    roles = _roles(header)
    for role, places in roles.items():
        # caption_1, caption_2 and so on are all captions.
        rivals = {_plain(header[place]).rstrip("0123456789") for place in places} if role == "caption" else places
        if len(rivals) > 1:
            headings = " and ".join(repr(header[place]) for place in places)
            raise DataError(f"{path}: the columns {headings} could each be the {role}. Rename all but one.")
    return roles


def _row(path: Path, line: int, cells: list[Any], columns: dict[str, list[int]]) -> Row:
    def single(role: str) -> str | None:
        value = cells[columns[role][0]] if columns[role] else None
        return None if value is None else str(value).strip() or None

    captions = [
        caption for place in columns["caption"] for caption in as_captions(cells[place], f"{path}, line {line}")
    ]
    # A blank among several caption columns is no caption at all; a row with only blanks has an empty one.
    captions = [caption for caption in captions if caption.strip()] or [""]
    return Row(line, single("image") or "", captions, single("label"), single("split"))


def as_captions(value: Any, where: str) -> list[str]:
    """A cell or a JSON value: nothing, one caption, or a list of them."""
    values = [] if value is None else value if isinstance(value, list) else [value]
    if any(isinstance(caption, dict | list) for caption in values):
        raise DataError(f"{where}: a caption must be text, or a list of texts.")
    return ["" if caption is None else str(caption) for caption in values]
