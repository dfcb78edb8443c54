"""From a file to tables. Nothing here knows what their rows are for."""

import posixpath
import re
from numbers import Integral

from t2igan.shards import splits
from t2igan.shards.errors import DataError
from t2igan.shards.pickles import loads_data_pickle
from t2igan.shards.sources.folder import is_image, lines, suffix
from t2igan.shards.sources.formats import arrow, documents, grids
from t2igan.shards.sources.formats.table import NotATable, Table
from t2igan.shards.sources.source import Source

TEXT = (".csv", ".tsv", ".txt", ".token", ".lst", ".list")
COLUMNAR = (".parquet", ".arrow")
READERS = {
    **dict.fromkeys(TEXT, grids.read_separated),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], grids.read_workbook),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], documents.read_json),
    **dict.fromkeys(COLUMNAR, arrow.read_columnar),
}
PICKLES = (".pickle", ".pkl")
SUFFIXES = (*READERS, *PICKLES)


def read_tables(source: Source, name: str) -> list[Table]:
    if suffix(name) in PICKLES:
        return _pickled_list(source, name)
    try:
        return READERS.get(suffix(name), grids.read_separated)(source, name)
    except NotATable:
        if suffix(name) in TEXT and _may_list_a_split(name):
            return [Table(["image"], [list(map(_first_name, lines(source.text(name))))])]
        raise


def _may_list_a_split(name: str) -> bool:
    """As `test.txt` and `test/filenames.pickle` do."""
    folder, own = posixpath.split(name)
    return bool(splits.claim_of_name(own, "") or (splits.split_of_path(folder) and re.search("name|list|ids", own)))


def _first_name(line: str) -> str:
    """A class often follows it."""
    first = re.split(r"[\s,;]", line, maxsplit=1)[0].strip('"')
    return first if is_image(first) else line.strip('"')


def _pickled_list(source: Source, name: str) -> list[Table]:
    if not _may_list_a_split(name) or re.search("label|class", posixpath.basename(name)):
        raise NotATable
    try:
        names = loads_data_pickle(source.read(name), source.root / name)
    except DataError:
        if "name" in posixpath.basename(name):
            raise
        raise NotATable from None
    if not hasattr(names, "__len__") or not all(isinstance(entry, str | Integral) for entry in names):
        raise NotATable
    return [Table(["image"], [list(names)])]
