"""Images with a table of captions: one row a caption, or several captions a row."""

import functools
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePosixPath

from t2igan.shards.errors import DataError
from t2igan.shards.record import Record
from t2igan.shards.sources import sidecar
from t2igan.shards.sources.folder import SPLIT_NAMES, Folder, split_of_folder, split_of_words, stem
from t2igan.shards.sources.rows import NoHeader, Row, read_rows

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")
_ABSOLUTE = re.compile(r"/|[a-z]:/", re.IGNORECASE)


def recognise(folder: Folder) -> bool:
    if not folder.images or not _candidates(folder):
        return False
    # Beside same-named .txt files, only a real caption table counts. Alone, a bad table should get its own message.
    return not sidecar.recognise(folder) or bool(_tables(folder)[0])


def read(folder: Folder) -> list[Record]:
    tables, refusals = _tables(folder)
    if not tables:
        raise refusals[0] if refusals else DataError(f"{folder.root} holds no CSV, TSV or JSON Lines table.")
    parts = [(posixpath.dirname(table), _split_of_table(table)) for table in tables]
    if len(set(parts)) < len(parts):
        raise DataError(f"{folder.root} holds several caption tables: {', '.join(tables)}. Give one as the source.")

    finder = _ImageFinder(folder)
    records: dict[str, Record] = {}
    for table, (home, table_split) in zip(tables, parts, strict=True):
        for row in read_rows(folder.root / table):
            where = f"{folder.root / table}, line {row.line}"
            image = finder.find(home, row.image, where)
            name = image or row.image or f"{table}, line {row.line}"
            record = records.setdefault(name, Record(name, image and f"{folder.root}/{image}", []))
            _add_row(record, row, table_split, where)
    return list(records.values())


def _candidates(folder: Folder) -> list[str]:
    if folder.chosen:
        return [folder.chosen]
    named_like_tables = re.compile(r"caption|metadata|annotation|label", re.IGNORECASE)  # Kaggle's captions.txt
    texts = {name for name in folder.ending_in([".txt"]) if named_like_tables.search(posixpath.basename(name))}
    return folder.ending_in(SUFFIXES) + sorted(texts - set(sidecar.caption_files(folder).values()) if texts else [])


def _tables(folder: Folder) -> tuple[list[str], list[NoHeader]]:
    tables, refusals = [], []
    for name in _candidates(folder):
        try:
            next(read_rows(folder.root / name), None)
            tables.append(name)
        except NoHeader as refusal:
            refusals.append(refusal)
    return tables, refusals


def _split_of_table(table: str) -> str | None:
    """From `test/metadata.jsonl` or `captions_test.csv`."""
    return split_of_folder(table) or split_of_words(stem(posixpath.basename(table)))


def _add_row(record: Record, row: Row, table_split: str | None, where: str) -> None:
    if row.split and row.split.lower() not in SPLIT_NAMES:
        raise DataError(f"{where}: the split is {row.split!r}. Use train, val or test.")
    split = SPLIT_NAMES[row.split.lower()] if row.split else table_split
    for field, old, new in ("split", record.split, split), ("label", record.label, row.label):
        if old and new and old != new:
            raise DataError(f"{where}: {record.name} has the {field} {new!r} here and {old!r} before. Keep one.")
    record.split, record.label = record.split or split, record.label or row.label
    record.captions += row.captions


class _ImageFinder:
    """Finds the file that a cell means. Only files inside the source folder can be found."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.files = set(folder.files)

    def find(self, home: str, cell: str, where: str) -> str | None:
        path = cell.replace("\\", "/")
        for spelling in cell, path:
            if (exact := posixpath.normpath(posixpath.join(home, spelling))) in self.files:
                return exact
        for matches in self._loose_matches(home, _folded(path)):
            if len(matches) > 1:
                raise DataError(f"{where}: {cell!r} could be {matches[0]} or {matches[1]}. Write its whole path.")
            if matches:
                return matches[0]
        return None

    def _loose_matches(self, home: str, path: str) -> Iterator[list[str]]:
        """By the end of the path, in any letter case, with or without the suffix."""
        parts = PurePosixPath(path).parts
        if _ABSOLUTE.match(path):  # Written on another machine: what matters is the part inside the folder.
            for start in range(len(parts)):
                tail = "/".join(parts[start:])
                yield [name for name in self._by_ending.get(tail, []) if _folded(name) == tail]
        else:
            matches = self._by_ending.get("/".join(parts), [])
            yield [name for name in matches if name.startswith(f"{home}/")]
            if not split_of_folder(f"{home}/"):  # A split's own table must not borrow another split's image.
                yield matches

    @functools.cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for name in self.folder.images:
            parts = _folded(name).split("/")
            for start in range(len(parts)):
                ending = "/".join(parts[start:])
                index[ending].append(name)
                index[stem(ending)].append(name)
        return index


def _folded(path: str) -> str:
    """Windows ignores letter case in names, and macOS decomposes their accents."""
    return unicodedata.normalize("NFC", path).casefold()
