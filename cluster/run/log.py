"""A log that survives a crash, in an object store too."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from upath import UPath

from t2igan.cluster.run import lease
from t2igan.cluster.run.growing import BLOCK_BYTES, GrowingFile
from t2igan.shards import remote, storage

UPLOAD_SECONDS = 5.0


@contextlib.contextmanager
def log_file(log: UPath) -> Iterator[IO[bytes]]:
    """A real file to append to, whose descriptor other processes can share."""
    if storage.is_local(log):
        log.parent.mkdir(parents=True, exist_ok=True)
        with Path(log.path).open("ab") as file:
            yield file
        return
    stored, uploaded = GrowingFile(log), 0
    stored.join()  # What a crash left in parts.
    with tempfile.TemporaryFile("a+b") as spool:

        def upload() -> None:
            nonlocal uploaded
            while news := os.pread(spool.fileno(), BLOCK_BYTES, uploaded):
                stored.append(news)
                uploaded += len(news)

        try:
            with lease.every(UPLOAD_SECONDS, upload):
                yield spool
        finally:
            with remote.impatient(), contextlib.suppress(OSError):
                upload()
                stored.join()
