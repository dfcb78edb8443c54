"""A file that one writer appends to, also in an object store, where nothing can grow.

There, what is added goes into `NAME.parts/OFFSET`. Parts are merged a hundred at a time, and joined to the file
itself whenever that doubles it, so each byte is uploaded about five times however long the file gets. A part that
lies within an earlier one is left over from a merge that was cut short, and does not count.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from upath import UPath

from t2igan.shards import storage

PARTS_A_MERGE = 100
BLOCK_BYTES = 2**22


class Piece(NamedTuple):
    start: int
    end: int
    path: UPath

    def read(self, start: int, end: int) -> bytes:
        return self.path.fs.cat_file(self.path.path, start=start - self.start, end=end - self.start)


class GrowingFile:
    def __init__(self, path: UPath) -> None:
        self.path, self._parts = path, path.parent / f"{path.name}.parts"
        self._written: list[Piece] | None = None  # The writer need not list what it wrote.
        self._unmerged = 0

    def append(self, content: bytes) -> None:
        if storage.is_local(self.path):
            with Path(self.path.path).open("ab") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            return
        pieces = self._written = self._written or self._pieces()
        start = pieces[-1].end if pieces else 0
        pieces.append(self._store(start, content))
        self._unmerged += 1
        if pieces[-1].end >= 2 * pieces[0].end:
            self._merge(pieces, len(pieces))
        elif self._unmerged >= PARTS_A_MERGE:
            self._merge(pieces, self._unmerged)

    def join(self) -> None:
        """Afterwards the file itself holds everything."""
        self._written = None
        if len(pieces := self._pieces()) > 1:
            self._merge(pieces, len(pieces))

    def replace(self, content: bytes) -> None:
        self._written = None
        if not storage.is_local(self.path):
            storage.remove_tree(self._parts)
        storage.write_atomically(self.path, content)

    def truncate(self, size: int) -> None:
        self._written, self._unmerged = None, 0
        pieces = self._pieces()
        if storage.is_local(self.path):
            if pieces and size < pieces[0].end:
                os.truncate(self.path.path, size)
            return
        kept = [piece for piece in pieces if piece.start < size]
        for piece in reversed(self._listed()):
            if piece not in kept:
                piece.path.fs.rm(piece.path.path)
        if kept and (last := kept[-1]).end > size:
            self._store(last.start, last.read(last.start, size))

    def blocks(self, offset: int = 0) -> Iterator[bytes]:
        """All from `offset` on, a bounded amount at a time."""
        while True:
            with contextlib.suppress(FileNotFoundError):  # The writer has merged that part meanwhile.
                for piece in self._pieces():
                    for start in range(max(offset, piece.start), piece.end, BLOCK_BYTES):
                        yield piece.read(start, end := min(start + BLOCK_BYTES, piece.end))
                        offset = end
                return

    def blocks_backward(self) -> Iterator[tuple[int, bytes]]:
        """Each with its offset. They start small, because the end is often all that is wanted."""
        offset, length = None, 2**14
        while True:
            with contextlib.suppress(FileNotFoundError):
                for piece in reversed(self._pieces()):
                    end = piece.end if offset is None else min(offset, piece.end)
                    while end > piece.start:
                        start = max(piece.start, end - length)
                        yield start, piece.read(start, end)
                        offset, end, length = start, start, min(2 * length, BLOCK_BYTES)
                return

    def _store(self, start: int, content: bytes) -> Piece:
        path = self._parts / f"{start:015d}" if start else self.path
        storage.write_atomically(path, content)
        return Piece(start, start + len(content), path)

    def _merge(self, pieces: list[Piece], count: int) -> None:
        self._unmerged = 0
        if count > 1:
            old = pieces[-count:]
            pieces[-count:] = [self._store(old[0].start, b"".join(piece.read(*piece[:2]) for piece in old))]
            for piece in old[1:]:
                piece.path.fs.rm(piece.path.path)

    def _listed(self) -> list[Piece]:
        # The parts first: if they are joined meanwhile, the file then covers them.
        parts = {} if storage.is_local(self.path) else storage.sizes(self._parts)
        found = [Piece(int(name), int(name) + size, self._parts / name) for name, size in sorted(parts.items())]
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            found.insert(0, Piece(0, self.path.fs.info(self.path.path)["size"], self.path))
        return found

    def _pieces(self) -> list[Piece]:
        pieces: list[Piece] = []
        for piece in self._listed():
            if piece.end > piece.start >= (pieces[-1].end if pieces else 0):
                pieces.append(piece)
        return pieces


class SmallFile(GrowingFile):
    """Always written whole, so that reading it takes one request and no listing."""

    def append(self, content: bytes) -> None:
        self.replace(b"".join([*self.blocks(), content]))

    def replace(self, content: bytes) -> None:
        storage.write_atomically(self.path, content)

    def blocks(self, offset: int = 0) -> Iterator[bytes]:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            yield self.path.fs.cat_file(self.path.path)[offset:]
