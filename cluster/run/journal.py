"""A JSON Lines file with one writer, that survives being cut in mid-line."""

import contextlib
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from upath import UPath

from t2igan.shards import storage

Line = dict[str, Any]
TAIL_BYTES = 2**17


class Journal:
    def __init__(self, path: UPath) -> None:
        self.path = path

    def read(self) -> list[Line]:
        return self._parse(self._content())

    def last(self) -> Line | None:
        lines = self._parse(b"\n".join(self._content(TAIL_BYTES).rsplit(b"\n", 2)[-2:]))
        return lines[-1] if lines else None

    def append(self, line: Line) -> None:
        if not storage.is_local(self.path):
            storage.write_atomically(self.path, self._content() + _encode([line]))  # Objects cannot grow.
            return
        with Path(self.path.path).open("ab") as file:
            file.write(_encode([line]))
            file.flush()
            os.fsync(file.fileno())

    def replace(self, lines: Iterable[Line]) -> None:
        storage.write_atomically(self.path, _encode(lines))

    def _content(self, last_bytes: int | None = None) -> bytes:
        with contextlib.suppress(FileNotFoundError):
            return self.path.fs.cat_file(self.path.path, start=last_bytes and -last_bytes)
        return b""

    @staticmethod
    def _parse(content: bytes) -> list[Line]:
        *whole, _unfinished = content.split(b"\n")
        return [json.loads(line) for line in whole if line.strip()]


def _encode(lines: Iterable[Line]) -> bytes:
    return "".join(json.dumps(line, allow_nan=False) + "\n" for line in lines).encode()
