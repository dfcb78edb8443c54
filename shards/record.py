"""The one record that every source yields."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from t2igan.shards import storage

MAX_FILE_BYTES = 2**30

Box = tuple[float, float, float, float]  # left, top, right, bottom


class Blob(NamedTuple):
    """A file, or a stretch of one."""

    path: str
    offset: int = 0
    length: int | None = None

    def read(self, limit: float = MAX_FILE_BYTES) -> bytes:
        length = Path(self.path).stat().st_size if self.length is None else self.length
        if length > limit:
            raise OSError(f"the file is over the limit of {limit / 2**30:g} GiB")
        if not os.path.isabs(self.path):  # noqa: PTH117
            remote = storage.locate(self.path)
            return remote.fs.cat_file(remote.path, start=self.offset, end=self.offset + length) if length else b""
        with open(self.path, "rb") as file:  # noqa: PTH123
            file.seek(self.offset)
            return file.read(length)


class Claim(NamedTuple):
    """One thing that a source says about an image's split."""

    split: str
    kind: Literal["column", "list", "class", "folder", "hint"]
    origin: str


@dataclass(slots=True)
class Record:
    name: str  # Unique within its source, and the same on every machine.
    image: Blob | None  # None for an image that is named but absent.
    captions: list[str]
    split: str | None = None  # Decided from the claims, in `splits`.
    label: str | None = None
    box: Box | None = None
    vectors: np.ndarray | None = None  # One row a caption.
    claims: tuple[Claim, ...] = ()
