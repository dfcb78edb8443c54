"""Files on a disk: listing them, and reading text."""

import functools
import os
from pathlib import Path

from t2igan.shards import images
from t2igan.shards.errors import DataError
from t2igan.shards.manifest import MANIFEST, UNFINISHED

LITTER = ("._", "~$", ".~", ".git", ".cache", ".ipynb_checkpoints", ".DS_Store", "Thumbs.db", "__MACOSX", "@eaDir")


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.passed_over: dict[str, str] = {}  # Folders that `files` did not enter, and why.

    @functools.cached_property
    def files(self) -> list[str]:
        """Sorted relative paths, without litter, or shards that `prepare` has written below the root."""
        found: list[str] = []
        visited = set()
        for parent, folders, names in os.walk(self.root, followlinks=True, onerror=_refuse):
            prefix = "".join(f"{part}/" for part in Path(parent).relative_to(self.root).parts)
            if (real := os.path.realpath(parent)) in visited:  # Links can form a loop.
                self.passed_over[prefix] = "a link to a folder that was read under another name"
                folders.clear()
            elif prefix and (UNFINISHED in folders or (MANIFEST in names and "train-000000.tar" in names)):
                folders.clear()
            else:
                visited.add(real)
                hidden = {name for name in folders if name.startswith(".")}
                self.passed_over |= {f"{prefix}{name}/": "hidden" for name in hidden if not is_litter(name)}
                folders[:] = sorted(name for name in folders if name not in hidden and not is_litter(name))
                found.extend(prefix + name for name in names if not is_litter(name))
        return sorted(found)

    @functools.cached_property
    def images(self) -> list[str]:
        return [name for name in self.files if is_image(name)]


def _refuse(error: OSError) -> None:
    raise DataError(f"Cannot list {error.filename}: {error.strerror}.")


def is_litter(path: str) -> bool:
    """What archivers, editors and version control leave."""
    return any(part.startswith(LITTER) for part in path.split("/"))


def is_image(name: str) -> bool:
    return name.lower().endswith(images.SUFFIXES)


def stem(name: str) -> str:
    return os.path.splitext(name)[0]  # noqa: PTH122


def suffix(name: str) -> str:
    return os.path.splitext(name)[1].lower()  # noqa: PTH122


def decoded(content: bytes, path: object) -> str:
    try:
        return content.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise DataError(f"{path} is not UTF-8 (line {line}). Save it as UTF-8, or as 'CSV UTF-8'.") from None


def lines(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if line.strip()]


def read_text(path: Path) -> str:
    return decoded(path.read_bytes(), path)


def read_lines(path: Path) -> list[str]:
    return lines(read_text(path))
