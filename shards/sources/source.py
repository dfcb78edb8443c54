"""A source as all readers see it: files by name, wherever their bytes are, and a record for each image."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from upath import UPath

from t2igan.shards import storage
from t2igan.shards.account import Account
from t2igan.shards.record import Blob, Record
from t2igan.shards.sources.finder import Finder
from t2igan.shards.sources.folder import decoded, is_image


@dataclass(frozen=True)
class Reading:
    """What the user has said about a source."""

    layout: str | None = None
    image_column: str | None = None
    caption_columns: tuple[str, ...] = ()
    captions: Literal["given", "classes", "none"] = "given"


class Source:
    def __init__(self, root: Path, scratch: UPath, account: Account, reading: Reading) -> None:
        self.root, self.scratch, self.account, self.reading = root, scratch, account, reading
        self.table: str | None = None  # The one that the user gave as the source.
        self.files: dict[str, Blob | bytes] = {}  # All but the images.
        self.records: dict[str, Record] = {}  # By the path of their image.
        self.named: set[str] = set()  # The images that a table or an index has named.
        self.unused: dict[str, str] = {}  # Each file starts here, and a reader that uses it takes it out.
        self.columns: dict[str, bool] = {}  # Each heading that was met, and whether it was used.
        self.doubts: list[str] = []  # Why a likely file gave no captions, in case no other does.
        self.finder = Finder(root, self.records)

    def add(self, name: str, content: Blob | bytes) -> None:
        if isinstance(content, Blob) and is_image(name):
            self.records[name] = Record(name, content, [])
        else:
            self.files[name], self.unused[name] = content, ""

    def record(self, name: str) -> Record:
        """Also of a file with no image's suffix, or of an image that is absent."""
        if name not in self.records:
            content = self.files.get(name)
            self.use(name)
            self.records[name] = Record(name, content if isinstance(content, Blob) else None, [])
        self.named.add(name)
        return self.records[name]

    def find(self, cell: str, home: str, split: str | None = None, where: str = "") -> str | None:
        """A table that the user has chosen may name images anywhere by absolute paths, as open_clip's do."""
        if self.table and cell.startswith("/") and is_image(cell) and os.path.isfile(cell):  # noqa: PTH113
            if (name := os.path.relpath(cell, self.root)) not in self.records:
                self.add(name, Blob(cell))
            return name
        return self.finder.find(cell, home, split, where, self.files)

    def use(self, name: str) -> None:
        self.unused.pop(name, None)

    def met_column(self, heading: str, used: bool) -> None:
        self.columns[heading] = used or self.columns.get(heading, False)

    def read(self, name: str) -> bytes:
        content = self.files[name]
        return content if isinstance(content, bytes) else content.read(math.inf)

    def text(self, name: str) -> str:
        return decoded(self.read(name), f"{self.root}/{name}")

    @contextlib.contextmanager
    def unpacking(self, name: str) -> Iterator[Callable[[bytes], Blob]]:
        """Keeps images that cannot be read in place, where all workers can read them."""
        path = self.scratch / storage.sha256(ascii(name).encode())
        location, file = str(path), None
        with contextlib.ExitStack() as stack:

            def keep(content: bytes) -> Blob:
                nonlocal file
                if file is None:
                    if storage.is_local(path):
                        self.scratch.mkdir(parents=True, exist_ok=True)
                    file = stack.enter_context(path.open("wb"))
                blob = Blob(location, file.tell(), len(content))
                file.write(content)
                return blob

            yield keep
