"""Reads a source. Archives become folders; then tables and same-named files say what they know about each image."""

import posixpath
import re
from pathlib import Path
from typing import NamedTuple

from upath import UPath

from t2igan.shards import splits
from t2igan.shards.account import Account
from t2igan.shards.errors import DataError
from t2igan.shards.record import Blob, Record
from t2igan.shards.sources import archives, formats, headings, published, sidecars, tables, usable
from t2igan.shards.sources.columns import listed
from t2igan.shards.sources.folder import Folder, is_image, stem, suffix
from t2igan.shards.sources.source import Reading, Source

LAYOUTS = (*published.READERS, "table", "sidecar", "webdataset")

_ANNOTATION_FOLDER = re.compile("annot|caption|label|meta|split", re.IGNORECASE)


class Found(NamedTuple):
    layout: str
    records: list[Record]  # Each has an image, captions, and the split that the source gives it, if any.
    offered: dict[str, int]  # Images and captions, the skipped included.


def read_source(path: Path, scratch: UPath, account: Account, reading: Reading = Reading()) -> Found:  # noqa: B008
    """`path` is a folder, or one table or archive. What must be unpacked goes to `scratch`."""
    if reading.layout not in (None, *LAYOUTS):
        raise DataError(f"There is no format {reading.layout!r}. Choose one of {', '.join(LAYOUTS)}.")
    if not path.exists():
        raise DataError(f"{path} does not exist.")
    if path.is_file() and is_image(path.name):
        raise DataError(f"{path} is one image. Give its folder as the source.")
    source = Source(path if path.is_dir() else _root_for(path), scratch, account, reading)
    chosen = None if path.is_dir() else path.relative_to(source.root).as_posix()
    source.table = chosen if chosen and not archives.SUFFIX.search(chosen) else None
    _list(source, chosen)

    layout = reading.layout or (None if chosen else _published_layout(source))
    if layout in published.READERS:
        published.READERS[layout](source)
    else:
        layout = _read_any(source)
    _require_asked_columns(source)
    if reading.captions != "given":
        usable.replace_captions(source, only_named=layout == "coco" or bool(source.table))
    if not any(record.captions for record in source.records.values()):
        raise DataError(_why_nothing(source, path))
    splits.decide(source.records, account)
    return Found(layout, *usable.sift(source, all_need_captions=layout in ("sidecar", "webdataset")))


def _root_for(file: Path) -> Path:
    """A table may lie in a folder beside its images."""
    if archives.SUFFIX.search(file.name):
        return file.parent
    with file.open("rb") as opened:
        climbs = re.search(rb"(?<![\w.])\.\.[/\\]", opened.read(2**16))
    is_apart = _ANNOTATION_FOLDER.match(file.parent.name) and not Folder(file.parent).images
    return file.parent.parent if climbs or is_apart else file.parent


def _list(source: Source, chosen: str | None) -> None:
    folder, root = Folder(source.root), str(source.root).rstrip("/")
    for name in [chosen] if chosen and not source.table else folder.files:
        source.add(name, Blob(f"{root}/{name}"))
    source.unused |= folder.passed_over


def _published_layout(source: Source) -> str | None:
    """Not where the user says that the captions are elsewhere, or wants none of those that are missing."""
    has_reeds = any((source.root / name).is_dir() for name in ("text_c10", "text"))
    has_own_table = any(suffix(name) in (".csv", ".tsv", ".jsonl", ".xlsx", ".parquet") for name in source.files)
    layout = published.recognise(source, published.MARKS)
    if layout != "coco" and not has_reeds and (has_own_table or source.reading.captions != "given"):
        return None
    return layout


def _read_any(source: Source) -> str:
    table = source.table
    packed = [name for name in source.files if archives.SUFFIX.search(name)]
    if table and (source.records or suffix(table) in formats.COLUMNAR):
        packed = [name for name in packed if archives.SUFFIX.sub("", name) == stem(table)]
    loose = len(source.records)
    archives.mount(source, packed)
    is_packed = len(source.records) > 2 * loose

    paired = sidecars.pair(source)
    taken = {name for names in paired.values() for name in names}
    # Flickr8k ships its captions twice, once with the words cut to their lemmas.
    names = [n for n in source.files if suffix(n) in formats.SUFFIXES and n not in taken and ".lemma." not in n]
    if table or source.reading.layout in ("sidecar", "webdataset"):
        tables.read(source, [table] if table else [], only_splits=filter(_may_give_splits, names))
    else:
        tables.read(source, names)
    has_table = any(record.captions for record in source.records.values())
    if table:
        source.unused = {table: source.unused[table]} if table in source.unused else {}  # Its neighbours are no source.
    elif source.reading.layout != "table":
        sidecars.read(source, paired)
    if has_table:
        return "table"
    return "folder" if source.reading.captions != "given" else "webdataset" if is_packed else "sidecar"


def _may_give_splits(name: str) -> bool:
    says_so = splits.claim_of_name(name, "") or re.search("split|partition", posixpath.basename(name), re.IGNORECASE)
    return bool(says_so) and suffix(name) not in formats.COLUMNAR


def _require_asked_columns(source: Source) -> None:
    met = list(source.columns)
    for asked in filter(None, [*source.reading.caption_columns, source.reading.image_column]):
        if not headings.best("", met, [asked]):
            others = f"There are {listed(met)}." if met else " ".join(source.doubts[:1])
            raise DataError(f"Found no column {asked!r} beside images in {source.root}. {others}".strip())


def _why_nothing(source: Source, path: Path) -> str:
    if source.reading.captions == "classes" and source.records:
        return f"Found no classes in {path}. Put each class's images in a folder with its name, or give a label column."
    if source.reading.captions == "given" and (layout := published.recognise(source, published.TRACES)):
        published.READERS[layout](source)
    if not source.records:
        others = sorted({suffix(name) or posixpath.basename(name) for name in source.unused})[:8]
        only = f" It holds {', '.join(others)} files." if others else ""
        return f"Found no images in {path}.{only} A table of addresses needs downloading first, as img2dataset does."
    return (
        f"Found {len(source.records):,} images in {path}, but no captions. {' '.join(source.doubts[:2])}".strip()
        + "\nAdd a table or same-named .txt files; or use --captions classes for class folders, or --captions none."
    )
