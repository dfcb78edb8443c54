"""A bounded folder of downloaded shards, shared by all the processes of a node."""

import contextlib
import functools
import os

from upath import UPath

from t2igan.shards import storage
from t2igan.shards.errors import DataError

DEFAULT_BYTES = 10 * 2**30


class DownloadCache:
    """Files are named by their checksum, so a cached one is never stale. The least recently used go first."""

    def __init__(self, limit_bytes: int | None) -> None:
        """Without a limit, it is the one last given on this node: looking at data must not evict a run's shards."""
        self._given = limit_bytes

    @functools.cached_property
    def folder(self) -> UPath:
        return storage.cache_folder("shards")

    @functools.cached_property
    def limit_bytes(self) -> int:
        note = self.folder.with_suffix(".limit")
        with contextlib.suppress(OSError, ValueError):
            if self._given is None:
                return int(note.read_text())
            storage.write_atomically(note, str(self._given).encode())
        return DEFAULT_BYTES if self._given is None else self._given

    def read(self, path: UPath, checksum: str) -> bytes:
        if storage.is_local(path):
            return storage.read(path, checksum)
        cached, limit = self.folder / checksum, self.limit_bytes
        with contextlib.suppress(OSError, DataError):
            os.utime(cached.path)
            return storage.read(cached, checksum)
        content = storage.read(path, checksum)
        if len(content) <= limit:
            with contextlib.suppress(OSError):  # A full cache disk is no reason to stop training.
                storage.write_atomically(cached, content)
                self._evict()
        return content

    def _evict(self) -> None:
        files = []
        for file in self.folder.iterdir():
            with contextlib.suppress(FileNotFoundError):  # Another process evicts too.
                status = file.stat()
                files.append((status.st_mtime, status.st_size, file.name))
        kept = 0
        for _, size, name in sorted(files, reverse=True):
            kept += size
            if kept > self.limit_bytes:
                (self.folder / name).unlink(missing_ok=True)
