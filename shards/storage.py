"""Files on a disk, in an object store or on a web server, all as `UPath`s."""

import contextlib
import hashlib
import os
import shutil
import tempfile
import uuid
from pathlib import Path

import platformdirs
from upath import UPath

from t2igan.shards import remote
from t2igan.shards.errors import DataError

Location = str | os.PathLike[str] | UPath
DOWNLOADS_OF_A_DAMAGED_FILE = 3


def locate(location: Location) -> UPath:
    """An absolute path, because workers run in other directories. A remote one, and all below it, use a `Store`."""
    url = str(location).removeprefix("file://")
    if "://" not in url:
        return UPath(Path(url).expanduser().resolve())
    url = remote.without_login(url)
    store, path = remote.Store(url), UPath(url)
    path._fs_cached = store
    return path


def is_local(path: UPath) -> bool:
    return path.protocol in ("", "file", "local")


def cache_folder(name: str) -> UPath:
    """In the user's cache, or where that is read-only, in a private temporary folder."""
    root = platformdirs.user_cache_path("t2igan")
    with contextlib.suppress(OSError):
        root.mkdir(parents=True, exist_ok=True)
    if not os.access(root, os.W_OK):
        root = Path(tempfile.gettempdir(), f"t2igan-cache-{os.getuid()}")
        root.mkdir(mode=0o700, exist_ok=True)
        if root.lstat().st_uid != os.getuid():
            raise DataError(f"{root} is another user's. Set XDG_CACHE_HOME to a folder that you can write.")
    return UPath(root / name)


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def write_atomically(path: UPath | Path, content: bytes) -> None:
    """Readers see the old content or the new, even after a kill or a power cut."""
    if isinstance(path, UPath) and not is_local(path):
        path.fs.pipe_file(path.path, content)  # An object appears whole or not at all.
        return
    target = Path(path.path if isinstance(path, UPath) else path)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(target.resolve())) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def sizes(folder: UPath) -> dict[str, int]:
    """Of all files below a remote folder, by their names within it, from one listing."""
    prefix = f"{folder.path.rstrip('/')}/"
    found = folder.fs.find(prefix, detail=True)
    return {name.removeprefix(prefix): facts["size"] for name, facts in found.items() if name.startswith(prefix)}


def subfolders(folder: UPath) -> list[str]:
    """Their names, from one listing."""
    if is_local(folder):
        return sorted(entry.name for entry in os.scandir(folder.path) if entry.is_dir())
    paths = (entry["name"].rstrip("/") for entry in folder.fs.ls(folder.path, detail=True) if entry["type"] != "file")
    return sorted(path.rpartition("/")[2] for path in paths if path != folder.path.rstrip("/"))


def remove_tree(path: UPath) -> None:
    with contextlib.suppress(FileNotFoundError):
        if is_local(path):
            shutil.rmtree(path.path)
        else:
            path.fs.rm(path.path, recursive=True)


def read(path: UPath, checksum: str | None = None) -> bytes:
    """A file's whole content."""
    for _ in range(1 if is_local(path) else DOWNLOADS_OF_A_DAMAGED_FILE):
        try:
            content: bytes = path.fs.cat_file(path.path)
        except (DataError, FileNotFoundError):
            raise
        except OSError as error:
            raise DataError(f"Cannot read {path}: {error.strerror}") from error
        if checksum is None or sha256(content) == checksum:
            return content
    raise DataError(f"{path} is truncated or corrupt: its checksum differs. Copy or prepare it again.")
