"""The one record that every source yields."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

MAX_FILE_BYTES = 2**30

Box = tuple[float, float, float, float]  # left, top, right, bottom


@dataclass(slots=True)
class Record:
    name: str  # Unique within its source, and the same on every machine.
    path: str | None  # None for an image that is named but absent.
    captions: list[str]
    split: str | None = None  # "train", "val" or "test"
    label: str | None = None
    box: Box | None = None
    span: tuple[int, int] | None = None  # Offset and length, when `path` is a tar.
    vectors: np.ndarray | None = None  # One row a caption.

    def read_image(self) -> bytes:
        if self.path is None:
            raise FileNotFoundError("no such image in the source folder")
        path = Path(self.path)
        offset, length = self.span or (0, path.stat().st_size)
        if length > MAX_FILE_BYTES:
            raise OSError(f"the file is over the limit of {MAX_FILE_BYTES >> 30} GiB")
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)
