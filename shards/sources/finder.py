"""Finds the image that a cell or a line means. Only images inside the source can be found."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from t2igan.shards.errors import DataError
from t2igan.shards.record import Record
from t2igan.shards.sources.folder import is_image, stem
from t2igan.shards.splits import split_of_path

_ABSOLUTE = re.compile(r"/|[a-z]:/|file:/")


class Finder:
    def __init__(self, root: Path, records: dict[str, Record]) -> None:
        self.root, self.records = root, records
        self._by_depth: dict[int, dict[str, list[str]]] = {}

    def find(self, cell: str, home: str, split: str | None, where: str, others: Collection[str] = ()) -> str | None:
        """`home` is the folder of the file that names the image. `others` are files that only their path can name."""
        path = cell.replace("\\", "/")
        for spelling in cell, path:
            exact = posixpath.normpath(posixpath.join(home, spelling))
            if exact in others or (exact in self.records and self.records[exact].image):
                return exact
        for matches in self._loose_matches(_folded(path), home):
            if len(matches) > 1:  # Each split may have its own 0001.jpg.
                matches = [name for name in matches if split and _split_of(name) == split] or matches
            if len(matches) > 1:
                raise DataError(f"{where}: {cell!r} could be {matches[0]} or {matches[1]}. Write its whole path.")
            if matches:
                return matches[0]
        return None

    def namesakes(self, path: str) -> list[str]:
        return self._ending_in([_folded(posixpath.basename(path))])

    def _loose_matches(self, path: str, home: str) -> Iterator[list[str]]:
        parts = [part for part in path.split("/") if part not in ("", ".")]
        if not _ABSOLUTE.match(path):
            if home:
                yield self._ending_in([*_folded(home).split("/"), *parts])
            matches = self._ending_in(parts)
            if home and len(matches) > 1:
                yield [name for name in matches if name.startswith(f"{home}/")]
            # A split's own table must not borrow another split's image.
            own = split_of_path(home) if home and matches else None
            yield [name for name in matches if not own or _split_of(name) in (own, None)]
        # Written on another machine, or from a folder above: what matters is the part inside the source.
        for start in range(1, len(parts)):
            if _ABSOLUTE.match(path) or start < len(parts) - 1 or parts[start - 1] == _folded(self.root.name):
                tail = parts[start:]
                yield [name for name in self._ending_in(tail) if name.count("/") == len(tail) - 1]

    def _ending_in(self, parts: list[str]) -> list[str]:
        """In any letter case, with or without the suffix, and without the leading zeros that spreadsheets drop."""
        if not parts:
            return []
        if (depth := len(parts)) not in self._by_depth:
            index = self._by_depth[depth] = defaultdict(list)
            for name, record in self.records.items():
                if record.image and name.count("/") >= depth - 1:
                    index[_key(_folded(name).split("/")[-depth:])].append(name)
        matches, last = self._by_depth[depth].get(_key(parts), []), parts[-1]
        exact = [name for name in matches if last in (own := _folded(posixpath.basename(name)), stem(own))]
        return exact if exact or is_image(last) else matches


def _key(parts: list[str]) -> str:
    name = stem(parts[-1]) if is_image(parts[-1]) else parts[-1]
    return "/".join([*parts[:-1], name.lstrip("0") if name.isdigit() else name])


def _split_of(name: str) -> str | None:
    return split_of_path(posixpath.dirname(name))


def _folded(path: str) -> str:
    """Windows ignores letter case in names, and macOS decomposes their accents."""
    return unicodedata.normalize("NFC", path).casefold()
