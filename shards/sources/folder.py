"""A source folder, as all readers see it."""

import functools
import os
import re
from collections.abc import Iterable
from pathlib import Path

from t2igan.shards import images
from t2igan.shards.errors import DataError

SPLIT_NAMES = {
    **dict.fromkeys(["train", "training", "trainval", "restval"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


class Folder:
    def __init__(self, source: Path) -> None:
        self.root = source if source.is_dir() else source.parent
        self.chosen = None if source.is_dir() else source.name  # The one table or tar that the user named.

    @functools.cached_property
    def files(self) -> list[str]:
        """Sorted relative paths, without the litter of archivers and editors or shards still being written."""
        found: list[str] = []
        visited = set()
        for parent, folders, names in os.walk(self.root, followlinks=True, onerror=_refuse):
            folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "__MACOSX")
            if (real := os.path.realpath(parent)) in visited:  # Links can form a loop.
                folders.clear()
                continue
            visited.add(real)
            prefix = "".join(f"{part}/" for part in Path(parent).relative_to(self.root).parts)
            found.extend(prefix + name for name in names if not name.startswith(("._", "~$", ".~")))
        return sorted(found)

    @functools.cached_property
    def images(self) -> list[str]:
        return self.ending_in(images.SUFFIXES)

    def ending_in(self, suffixes: Iterable[str]) -> list[str]:
        endings = tuple(suffixes)
        return [name for name in self.files if name.lower().endswith(endings)]

    def first(self, *candidates: str) -> Path | None:
        return next((self.root / name for name in candidates if (self.root / name).exists()), None)

    def require(self, what: str, *candidates: str) -> Path:
        if found := self.first(*candidates):
            return found
        raise DataError(f"Missing {what}: expected at {self.root / candidates[0]}.")


def _refuse(error: OSError) -> None:
    raise DataError(f"Cannot list {error.filename}: {error.strerror}.")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DataError(f"{path} is not UTF-8 (line {line}). Save it as UTF-8, or as 'CSV UTF-8'.") from None


def read_lines(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path).split("\n") if line.strip()]


def stem(name: str) -> str:
    return name.rpartition(".")[0]


def split_of_folder(name: str) -> str | None:
    """The split of a file that lies under a folder such as `train/` or `validation/`."""
    return next((SPLIT_NAMES[part] for part in name.lower().split("/")[:-1] if part in SPLIT_NAMES), None)


def split_of_words(name: str) -> str | None:
    """The split that a name such as `captions_test` has among its words."""
    return next((SPLIT_NAMES[word] for word in re.findall("[a-z]+", name.lower()) if word in SPLIT_NAMES), None)
