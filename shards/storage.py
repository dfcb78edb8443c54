"""Files on a disk, S3 or HTTP, all as `UPath`s."""

import contextlib
import hashlib
import os
import uuid
from pathlib import Path

import platformdirs
import tenacity
from upath import UPath

from t2igan.shards.errors import DataError

Location = str | os.PathLike[str] | UPath


def locate(location: Location) -> UPath:
    """An absolute path, because workers run in other directories."""
    path = UPath(location)
    if is_local(path):
        return UPath(Path(path.path).expanduser().resolve())
    # Other processes add files all the time, so a remembered listing would be stale.
    return UPath(str(path), use_listings_cache=False)


def is_local(path: UPath) -> bool:
    return path.protocol in ("", "file", "local")


def cache_folder(name: str) -> UPath:
    return UPath(platformdirs.user_cache_path("t2igan") / name)


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def write_atomically(path: UPath, content: bytes) -> None:
    """Readers see the old content or the new, even after a kill or a power cut."""
    if not is_local(path):
        path.write_bytes(content)  # An object appears whole or not at all.
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(path.path).with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path.path)
    finally:
        draft.unlink(missing_ok=True)


def remove_tree(path: UPath) -> None:
    with contextlib.suppress(FileNotFoundError):
        path.fs.rm(path.path, recursive=True)


def read(path: UPath, checksum: str | None = None) -> bytes:
    """A file's whole content. A remote read is retried for about 15 seconds, also when it arrives damaged."""
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_not_exception_type((FileNotFoundError, PermissionError)),
        stop=tenacity.stop_after_attempt(1 if is_local(path) else 7),
        wait=tenacity.wait_exponential(multiplier=0.25),
        reraise=True,
    )

    def attempt() -> bytes:
        content: bytes = path.fs.cat_file(path.path)
        if checksum is not None and sha256(content) != checksum:
            raise DataError(f"{path} is truncated or corrupt: its checksum differs. Copy or prepare it again.")
        return content

    try:
        return retrying(attempt)
    except (DataError, FileNotFoundError):
        raise
    except Exception as error:  # Each storage client has exceptions of its own.
        raise DataError(f"Cannot read {path}: {error}") from error
