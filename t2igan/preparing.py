"""`prepare`, for the command and for Python."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from t2igan.cluster import preparing
from t2igan.cluster.monitor.display import Display
from t2igan.cluster.ray.connection import chosen_address
from t2igan.shards import account, storage
from t2igan.shards import prepare as preparation
from t2igan.shards.manifest import NOTES, SKIPPED, Manifest
from t2igan.shards.sources import Reading


def prepare(
    source: str | os.PathLike[str],
    shards: storage.Location,
    *,
    size: int = 256,
    format: str | None = None,
    image_column: str | None = None,
    caption_column: str | Sequence[str] = (),
    captions: Literal["given", "classes", "none"] = "given",
    seed: int = 0,
    max_skipped: float = preparation.MAX_SKIPPED_SHARE,
    workers: int | None = None,
    address: str | None = None,
) -> Manifest:
    """Cuts images and their captions into shards. The options are those of `t2igan prepare`."""
    display, root = Display(), storage.locate(shards)
    columns = (caption_column,) if isinstance(caption_column, str) else tuple(caption_column)
    pool = functools.partial(preparing.workers, address=chosen_address(address), count=workers, display=display)
    reading = Reading(format, image_column, columns, captions)
    manifest = preparation.prepare(Path(source), root, size, reading, seed, max_skipped, pool)

    words = {"train": "training", "val": "validation", "test": "test"}
    *others, last = (f"{split.images} {words[name]}" for name, split in manifest.splits.items())
    display.say(f"{root} holds {', '.join(others)} and {last} images ({manifest.layout}, {size} px).")
    if manifest.account:
        lists = dict.fromkeys(str(root / (SKIPPED if kind in account.SKIPS else NOTES)) for kind in manifest.account)
        display.say("\n".join([*account.summary(manifest.account), f"Each is listed in {' or '.join(lists)}."]))
    return manifest
