"""Tars and zips become folders of the source, so that every reader works inside them."""

import contextlib
import functools
import io
import posixpath
import re
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from t2igan.shards import splits, tars
from t2igan.shards.errors import DataError
from t2igan.shards.record import MAX_FILE_BYTES, Blob
from t2igan.shards.sources.folder import is_image, is_litter, stem
from t2igan.shards.sources.source import Source

SUFFIX = re.compile(r"\.(tar(\.(gz|bz2|xz|zst))?|tgz|zip)$", re.IGNORECASE)
MAX_BYTES_IN_MEMORY = 2**16  # Caption files stay at hand: the scratch folder may be remote.


class Member(NamedTuple):
    name: str
    size: int
    read: Callable[[], bytes]
    in_place: Blob | None = None
    link: str | None = None


def mount(source: Source, names: list[str]) -> None:
    # Where the data is loose, a broken archive with no sign of an image is some other download.
    strict = len(source.records) <= len(names)
    for name in names:
        before = len(source.records)
        try:
            _mount(source, name)
        except _Damaged as error:
            if strict or len(source.records) > before:
                raise DataError(f"{source.root / name} is truncated or corrupt ({error}). Copy it again.") from None
            source.unused[name] = "truncated or corrupt"


class _Damaged(Exception):
    pass


def _mount(source: Source, archive: str) -> None:
    found: dict[str, Blob | bytes] = {}
    keys, claim = set(), splits.claim_of_name(posixpath.basename(archive), f"the name of {archive}")
    with source.unpacking(archive) as keep:
        for member in _members(source.root / archive):
            if is_litter(inner := posixpath.normpath(member.name).lstrip("/")):
                continue
            name = f"{archive}/{inner}"
            if inner in found:
                raise DataError(f"{source.root / archive} holds {inner} twice. Write it again with unique names.")
            if member.link is not None:
                if member.link not in found:
                    source.unused[name] = "a link"
                    continue
                found[inner] = found[member.link]
            elif member.size > MAX_FILE_BYTES and not member.in_place:
                source.unused[name] = f"over the limit of {MAX_FILE_BYTES >> 30} GiB"
                continue
            elif twin := _unpacked_twin(source, archive, inner, member):
                if claim and twin in source.records:
                    source.records[twin].claims += (claim._replace(kind="hint"),)
                continue
            elif member.in_place:
                found[inner] = member.in_place
            else:
                content = member.read()
                found[inner] = keep(content) if is_image(inner) or len(content) > MAX_BYTES_IN_MEMORY else content
            source.add(name, found[inner])
            if name in source.records and stem(name) not in keys:  # WebDataset knows a sample by its key.
                keys.add(stem(name))
                source.records[name].name = stem(name)
    if found:
        source.use(archive)
    else:
        source.unused[archive] = "already unpacked, or empty"


def _unpacked_twin(source: Source, archive: str, inner: str, member: Member) -> str | None:
    """People keep a download beside what they have unpacked from it."""
    for name in posixpath.join(posixpath.dirname(archive), inner), f"{SUFFIX.sub('', archive)}/{inner}":
        if name in source.records or name in source.files:
            path = source.root / name
            if path.is_file() and path.stat().st_size == member.size and path.read_bytes() == member.read():
                return name
    return None


def _members(path: Path) -> Iterator[Member]:
    with _damage():
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as zipped:
                for entry in zipped.infolist():
                    if not entry.is_dir():
                        yield Member(entry.filename, entry.file_size, _reader(zipped.open, entry))
            return
        with tarfile.open(path) as tar:
            is_plain, location = isinstance(tar.fileobj, io.BufferedReader), str(path)
            for header in tars.headers(tar):
                read = _reader(tar.extractfile, header)
                if header.islnk() or header.issym():
                    start = posixpath.dirname(header.name) if header.issym() else ""
                    yield Member(header.name, 0, read, link=posixpath.normpath(posixpath.join(start, header.linkname)))
                elif header.isfile():
                    in_place = Blob(location, header.offset_data, header.size) if is_plain else None
                    yield Member(header.name, header.size, read, in_place)


def _reader(open_member: Callable[[Any], Any], entry: object) -> Callable[[], bytes]:
    @functools.cache  # Going back in a compressed tar would mean unpacking it from the start.
    def read() -> bytes:
        with _damage():
            return open_member(entry).read()

    return read


@contextlib.contextmanager
def _damage() -> Iterator[None]:
    """Around reading only, so that a full scratch disk is not blamed on the archive. Each codec has its own errors."""
    try:
        yield
    except Exception as error:
        raise _Damaged(str(error).partition("\n")[0].rstrip(":")) from error
