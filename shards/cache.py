"""A bounded folder of downloaded shards, shared by all the processes of a node."""

import contextlib
import os

from upath import UPath

from t2igan.shards import storage
from t2igan.shards.errors import DataError


class DownloadCache:
    """Files are named by their checksum, so a cached one is never stale. The least recently used go first."""

    def __init__(self, limit_bytes: int) -> None:
        self.folder = storage.cache_folder("shards")
        self.limit_bytes = limit_bytes

    def read(self, path: UPath, checksum: str) -> bytes:
        if storage.is_local(path):
            return storage.read(path, checksum)
        cached = self.folder / checksum
        with contextlib.suppress(FileNotFoundError, DataError):
            os.utime(cached.path)
            return storage.read(cached, checksum)
        content = storage.read(path, checksum)
        if len(content) <= self.limit_bytes:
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
