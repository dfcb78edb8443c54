"""Lets a run's snapshots share their frozen encoders, while each folder stays complete."""

import contextlib
import json
from pathlib import Path

from upath import UPath

from t2igan.gan.errors import ModelError
from t2igan.gan.files import bundle
from t2igan.shards import storage


def share_encoders(files: dict[str, bytes], earlier: UPath, folder: UPath) -> dict[str, bytes]:
    """Gives `folder` the `earlier` snapshot's encoders if they are the same. Returns the files still to be written.

    On a disk that is a hard link. An object store has none, so it copies the object itself, which saves the upload.
    """
    if bundle.ENCODERS not in files:
        return files
    source, target = earlier / bundle.ENCODERS, folder / bundle.ENCODERS
    with contextlib.suppress(OSError, ModelError):  # It was just removed, or this file system has no links.
        if storage.is_local(folder):
            if source.read_bytes() != files[bundle.ENCODERS]:  # By content, so that damage cannot spread.
                return files
            folder.mkdir(parents=True, exist_ok=True)
            Path(target.path).hardlink_to(source.path)
        else:
            key = bundle.CHECKSUM_KEYS[bundle.ENCODERS]
            if bundle.read_fields(earlier, "snapshot").get(key) != json.loads(files["snapshot.json"])[key]:
                return files
            source.fs.cp_file(source.path, target.path)
        return {name: content for name, content in files.items() if name != bundle.ENCODERS}
    return files
