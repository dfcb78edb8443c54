"""Rows of cells as people save them: CSV or TSV with any usual separator, Flickr's token files, and workbooks."""

import csv
import io
import itertools
import re
from array import array
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from t2igan.shards import images
from t2igan.shards.errors import DataError
from t2igan.shards.sources import headings
from t2igan.shards.sources.folder import decoded, suffix
from t2igan.shards.sources.formats.table import NotATable, Table, as_text
from t2igan.shards.sources.source import Reading, Source

SEPARATORS = "\t|;,"
MAX_LINES_ABOVE_HEADER = 50
HEAD_BYTES = 2**17

_IMAGE = re.compile(rf"(?:{'|'.join(map(re.escape, images.SUFFIXES))})(#\d+)?[\s\"]*$", re.IGNORECASE)
_NO_HEADER = "has no header. Name its columns 'image' and 'caption' in a first row"

Row = tuple[int, list[str]]  # Its line, and its cells.


class Header(NamedTuple):
    cells: list[str]
    rows_above_data: int
    is_known: bool  # By its headings, and not only by the images below it.


def read_separated(source: Source, name: str) -> list[Table]:
    content, path = source.read(name), f"{source.root}/{name}"
    # Read leniently first: only a file that is a table is refused for its encoding.
    head = content[:HEAD_BYTES].replace(b"\0", b"").decode("utf-8-sig", "ignore")
    lines = re.split(r"\r\n?|\n", head)[: MAX_LINES_ABOVE_HEADER + 2]
    found = {}
    for mark in SEPARATORS:
        rows = [next(csv.reader([line[:10_000]], delimiter=mark, skipinitialspace=True)) for line in lines]
        if mark in head and (header := _find_header(rows, source.reading)):
            found[mark] = header
    if not found:
        raise NotATable(_NO_HEADER if any(_IMAGE.search(cell) for cell in re.split(r"[\s|;,]", head)) else "")
    separator = max(found, key=lambda mark: found[mark].is_known)
    header = found[separator]
    return [_table(header, _rows(decoded(content, path), separator, header.rows_above_data, path), path)]


def read_workbook(source: Source, name: str) -> list[Table]:
    from python_calamine import CalamineError, CalamineWorkbook

    path, tables, merges = f"{source.root}/{name}", [], suffix(name) != ".ods"
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(source.read(name)))
        sheets = [book.get_sheet_by_name(title, load_merged_cells=merges) for title in book.sheet_names]
    except CalamineError as error:
        raise DataError(f"{path} is not a workbook that can be read ({error}). Save it again.") from None
    for sheet in sheets:
        title, rows = sheet.name, [list(map(as_text, row)) for row in sheet.to_python(skip_empty_area=False)]
        for (top, left), (bottom, _) in (sheet.merged_cell_ranges or []) if merges else []:
            for row in rows[top + 1 : bottom + 1]:  # One image's cell often spans the rows of its captions.
                row[left : left + 1] = rows[top][left : left + 1]
        if header := _find_header(rows[: MAX_LINES_ABOVE_HEADER + 2], source.reading):
            tables.append(_table(header, list(enumerate(rows, 1))[header.rows_above_data :], f"{path}, {title}"))
            tables[-1].part = title
        elif any(map(any, rows)):
            source.unused[f"{name}/{title}"] = "a sheet that names no image"
    return tables


def _find_header(rows: list[list[str]], reading: Reading) -> Header | None:
    """The first row with known headings, else the one above the first image. Two columns need none."""
    above = None
    for number, cells in enumerate(rows):
        if len(filled := [cell for cell in cells if cell.strip()]) < 2:
            continue
        if names := [cell for cell in filled if _IMAGE.search(cell)]:
            if above is not None:
                return Header(rows[above], above + 1, False)
            texts = [cell for row in rows[number:] for cell in row if cell.strip() and not _IMAGE.search(cell)]
            is_prose = 2 * sum(" " in text.strip() or not text.isascii() for text in texts) > len(texts)
            if len(filled) == 2 and len(names) == 1 and is_prose:
                roles = ["image" if cell in names else "caption" if cell.strip() else "" for cell in cells]
                return Header(roles, number, False)
            return None
        image = headings.best("image", cells) or headings.best("image", cells, [reading.image_column or "image"])
        asked = headings.best("caption", cells, reading.caption_columns)
        if image and (asked or any(headings.best(role, cells) for role in ("caption", "split", "label"))):
            return Header(cells, number + 1, True)
        above = number
    return None


def _rows(text: str, separator: str, skip: int, path: str) -> Iterator[Row]:
    lines = text.split("\n")
    del text
    at = skip
    while at < len(lines):
        rest = (f"{lines[number]}\n" for number in range(at, len(lines)))
        reader, start = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True), at
        try:
            for cells in reader:
                end = start + reader.line_num
                if end > at + 1 and _swallows_rows(cells, separator):
                    raise csv.Error("a quotation mark opens here, and swallows the rows below")
                yield at + 1, cells
                at = end
        except csv.Error as error:
            if separator in ",;" and "field limit" not in str(error):
                raise DataError(f'{path}, line {at + 1}: {error}. Put such text in quotes, with " doubled.') from None
            yield at + 1, lines[at].split(separator)  # Text seldom holds a tab or a bar, so such files quote nothing.
            at += 1


def _swallows_rows(cells: list[str], separator: str) -> bool:
    later_lines = [line for cell in cells for line in cell.split("\n")[1:] if separator in line]
    if separator in ",;":
        return any(_IMAGE.search(part) or part.isdigit() for line in later_lines for part in line.split(separator))
    return bool(later_lines)


def _table(header: Header, rows: Iterable[Row], path: str) -> Table:
    names = [heading.strip() for heading in header.cells]
    width = max(place for place, name in enumerate(names) if name) + 1
    columns: list[list[str]] = [[] for _ in range(width)]
    lines, overflow = array("L"), None
    for line, cells in rows:
        if len(cells) > width and "".join(cells[width:]).strip():
            overflow = overflow or line
        if cells != header.cells and "".join(cells).strip():
            lines.append(line)
            for column, cell in zip(columns, itertools.chain(cells, itertools.repeat("")), strict=False):
                column.append(cell)
    if overflow and (header.is_known or "caption" in names):
        raise DataError(
            f"{path}, line {overflow}: more cells than headings, so some text may hold a bare separator. "
            'Put such text in quotes, with " doubled.'
        )
    for place, name in enumerate(names[:width]):
        if name == "image" and not header.is_known:  # Flickr numbers an image's captions: name.jpg#0.
            columns[place] = [re.sub(r"#\d+$", "", cell.strip()) for cell in columns[place]]
    return Table(names[:width], columns, lines)
