"""Tables that name or hold images. With a caption column they caption them; without, they may still list a split."""

import itertools
import posixpath
import re
from collections.abc import Iterable
from typing import Any

from t2igan.shards import splits
from t2igan.shards.captions import as_captions, tidy
from t2igan.shards.errors import DataError
from t2igan.shards.record import Blob, Claim, Record
from t2igan.shards.sources import formats, headings
from t2igan.shards.sources.columns import Roles, listed, roles_of, split_in
from t2igan.shards.sources.folder import is_image, lines
from t2igan.shards.sources.formats.table import NotATable, Table, as_text
from t2igan.shards.sources.source import Source


def read(source: Source, names: Iterable[str], only_splits: Iterable[str] = ()) -> None:
    """The tables in `only_splits` are passed over if they have captions."""
    captioned_by: dict[str, _Rows] = {}
    for name, may_caption in (dict.fromkeys(only_splits, False) | dict.fromkeys(names, True)).items():
        try:
            tables = formats.read_tables(source, name)
        except NotATable as lack:
            _pass_over(source, name, lack)
            continue
        for table in tables:
            try:
                roles = roles_of(source, table, posixpath.dirname(name), f"{source.root}/{name}")
            except NotATable as lack:
                _require_no_namesakes(source, name, table)
                _pass_over(source, name, lack)
                continue
            if may_caption or not roles.captions:
                _Rows(source, name, table, roles).apply(captioned_by)


def _pass_over(source: Source, name: str, lack: NotATable) -> None:
    if str(lack) and name in source.unused:
        source.unused[name] = str(lack).partition(". ")[0]
        source.doubts.append(f"{source.root}/{name} {lack}.")


def _require_no_namesakes(source: Source, name: str, table: Table) -> None:
    """A list of test images whose paths are all wrong must not let them into training."""
    claim = _claim_of_table(name, table.part, has_column=False)
    for cell in itertools.chain(*table.columns) if claim and claim.split != "train" else ():
        path = as_text(cell).replace("\\", "/")
        if is_image(path) and (matches := source.finder.namesakes(path)) and not splits.split_of_path(matches[0]):
            raise DataError(f"{source.root}/{name} names {path}, which is not there. If it means {matches[0]}, say so.")


class _Rows:
    def __init__(self, source: Source, name: str, table: Table, roles: Roles) -> None:
        self.source, self.name, self.table, self.roles = source, name, table, roles
        self.home, self.path = posixpath.dirname(name), f"{source.root}/{name}"
        self.claim = _claim_of_table(name, table.part, has_column=roles.split is not None)
        self.status = next(iter(headings.best("", table.headings, ["status"])), None)
        if self.status is None:  # img2dataset's captions are always single.
            for place in roles.captions:
                table.columns[place] = _parted(table.columns[place])
        # Labels that come without captions are often a detector's, several to an image.
        self.label = roles.label if roles.captions or source.reading.captions != "given" else None

    def apply(self, captioned_by: "dict[str, _Rows]") -> None:
        source, table, roles = self.source, self.table, self.roles
        if not roles.captions and len(table.headings) > 1:
            lack = f"has no caption column, among {listed(table.headings)}. Choose one with --caption-column"
            _pass_over(source, self.name, NotATable(lack))
        is_embedded = any(isinstance(cell, Blob) for cell in table.columns[roles.image])
        if not (roles.captions or self.claim or is_embedded) and roles.split is None and self.label is None:
            return
        source.use(self.name)
        used = {roles.image, *roles.captions, roles.folder, self.label, roles.split}
        for place, heading in enumerate(table.headings):
            source.met_column(heading or f"number {place + 1}", place in used)
        for row in range(len(table.columns[0])):
            where = f"{self.path}, {table.place(row)}"
            split = split_in(table.headings[roles.split or 0], self._cell(roles.split, row), where)
            if image := self._image(row, split, where):
                record = source.record(image)
                self._describe(record, row, split, where)
                if roles.captions:
                    self._caption(record, row, where, captioned_by.setdefault(image, self))

    def _cell(self, place: int | None, row: int) -> Any:
        return None if place is None else self.table.columns[place][row]

    def _image(self, row: int, split: str | None, where: str) -> str | None:
        source, cell = self.source, self._cell(self.roles.image, row)
        if isinstance(cell, Blob):
            source.record(name := f"{self.name}/{row}").image = cell
            return name
        text, folder = as_text(cell), as_text(self._cell(self.roles.folder, row))
        split = split or (self.claim.split if self.claim else None)
        for spelling in [f"{folder}/{text}"] * bool(folder) + [text] * bool(text):
            if found := source.find(spelling, self.home, split, where):
                return found
        name = posixpath.join(self.home, text) if text else f"{self.name}, {self.table.place(row)}"
        if as_text(self._cell(self.status, row)).startswith("failed_to_"):  # As img2dataset marks them.
            source.account.note("undownloaded", name)
        elif self.roles.captions:
            return name
        elif not headings.best("image", [text]):  # The heading of a list.
            source.account.note("absent", text, self.name)
        return None

    def _describe(self, record: Record, row: int, split: str | None, where: str) -> None:
        label = tidy(as_text(self._cell(self.label, row))) or None
        own = (c.split for c in record.claims if c.kind == "column" and c.origin.startswith(f"{self.path},"))
        for field, old, new in ("split", next(own, None), split), ("label", record.label, label):
            if old and new and old != new:
                raise DataError(f"{where}: {record.name} has the {field} {new!r} here and {old!r} before. Keep one.")
        record.label = record.label or label
        for claim in self.claim, split and Claim(split, "column", where):
            if claim and not any(claim[:2] == known[:2] for known in record.claims):
                record.claims += (claim,)

    def _caption(self, record: Record, row: int, where: str, first: "_Rows") -> None:
        try:
            texts = [text for place in self.roles.captions for text in as_captions(self._cell(place, row))]
        except ValueError as error:
            raise DataError(f"{where}: {error}. Choose another column with --caption-column.") from None
        # A blank among several caption columns is no caption at all; a row with only blanks has an empty one.
        texts = [text for text in texts if text.strip()] or [""]
        if first is not self:
            if record.image and self._rivals(first):
                raise DataError(
                    f"{self.source.root} holds several caption tables for {record.name}: {first.title} and "
                    f"{self.title}. Give one as the source."
                )
            texts = [text for text in texts if text not in record.captions]
        record.captions += texts

    @property
    def title(self) -> str:
        return f"{self.name} {self.table.part}".strip()

    def _rivals(self, other: "_Rows") -> bool:
        """Neither the tables of two splits, nor numbered parts of one."""
        same_split = (self.claim and self.claim.split) == (other.claim and other.claim.split)
        return same_split and re.sub(r"\d{5,}", "", self.title) != re.sub(r"\d{5,}", "", other.title)


def _parted(column: list[Any]) -> list[Any]:
    """Line breaks part captions where every cell has as many. Elsewhere they are a slip within one caption."""
    if len(column) > 1 and all(isinstance(cell, str) and "\n" in cell and cell[0] != "[" for cell in column):
        parted = list(map(lines, column))
        if len(set(map(len, parted))) == 1:
            return parted
    return column


def _claim_of_table(name: str, part: str, has_column: bool) -> Claim | None:
    """From a sheet called `test`, from `captions_test.csv`, or from `test/metadata.jsonl`."""
    folder, own = posixpath.split(name)
    claim = splits.claim_of_name(part, f"{name}, {part}") or splits.claim_of_name(own, f"the name of {name}")
    if not claim and (split := splits.split_of_path(folder)):
        claim = Claim(split, "list", f"the folder of {name}")
    if claim and has_column and claim.split == "train":  # Hugging Face calls any undivided set train.
        return claim._replace(kind="hint")
    return claim
