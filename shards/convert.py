"""The long part of `prepare`: from a source's images to the JPEGs that shards hold.

They wait in packs, because only their pixels tell which are copies, and so what goes into which shard.
"""

import hashlib
import json
from collections.abc import Iterator
from typing import NamedTuple

from upath import UPath

from t2igan.shards import images, storage
from t2igan.shards.manifest import UNFINISHED
from t2igan.shards.plan import ShardPlan
from t2igan.shards.record import Blob

LIKENESS_BYTES = 3 * images.LIKENESS_SIDE**2


class Picture(NamedTuple):
    jpeg: Blob
    digest: str  # Of the original's bytes.
    pixels: int  # In the original.
    thumbnail: bytes
    changes: tuple[str, ...]  # Kinds of note.

    def likeness(self) -> bytes:
        """Too large to keep in memory for every image, so it lies before the JPEG."""
        return Blob(self.jpeg.path, self.jpeg.offset - LIKENESS_BYTES, LIKENESS_BYTES).read()


class Pack(NamedTuple):
    source_sha256: str
    pictures: list[Picture | str]  # For each record of the plan, its picture or why it has none.


def source_checksum(plan: ShardPlan) -> str:
    """Covers everything that the plan's samples are made from."""
    digest = _new_digest(plan)
    for _ in _originals(plan, digest):
        pass
    return digest.hexdigest()


def convert(root: UPath, plan: ShardPlan) -> Pack:
    """A pack is a line of JSON, then the pictures. One that an interrupted `prepare` left is used if still right."""
    path = root / UNFINISHED / f"{plan.name}.pack"
    if path.exists():
        with path.open("rb") as file:
            pack = _unpack(path, file.readline())
        if pack.source_sha256 == source_checksum(plan):
            return pack

    digest, contents = _new_digest(plan), list[bytes]()
    entries: list[str | tuple[object, ...]] = []
    for record, content in zip(plan.records, _originals(plan, digest), strict=True):
        if isinstance(content, OSError):
            entries.append(content.strerror or str(content))
            continue
        try:
            stored = images.stored_image(content, plan.size, record.box)
        except images.UnreadableImage as error:
            entries.append(str(error))
            continue
        contents += stored.likeness, stored.jpeg
        own = storage.sha256(content)[:32]
        entries.append((len(stored.jpeg), own, stored.pixels, stored.thumbnail.hex(), stored.changes))
    header = json.dumps([digest.hexdigest(), entries]).encode() + b"\n"
    storage.write_atomically(path, b"".join([header, *contents]))
    return _unpack(path, header)


def _unpack(path: UPath, header: bytes) -> Pack:
    source_sha256, entries = json.loads(header)
    pack, location, offset = Pack(source_sha256, []), str(path), len(header)
    for entry in entries:
        if not isinstance(entry, str):
            length, digest, pixels, thumbnail, changes = entry
            offset += LIKENESS_BYTES
            entry = Picture(Blob(location, offset, length), digest, pixels, bytes.fromhex(thumbnail), tuple(changes))
            offset += length
        pack.pictures.append(entry)
    return pack


def _new_digest(plan: ShardPlan) -> "hashlib._Hash":
    return hashlib.sha256(f"{plan.name} {plan.size}".encode())


def _originals(plan: ShardPlan, digest: "hashlib._Hash") -> Iterator[bytes | OSError]:
    """One at a time, each added to the digest with its record."""
    for record, label in zip(plan.records, plan.labels, strict=True):
        assert record.image
        digest.update(json.dumps([record.name, record.captions, record.label, label, record.box]).encode())
        digest.update(b"" if record.vectors is None else record.vectors.tobytes())
        try:
            content = record.image.read()
        except OSError as error:
            digest.update(b"unreadable")
            yield error
        else:
            digest.update(content)
            yield content
