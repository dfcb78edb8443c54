"""prepare and inspect."""

import json as jsonlib
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter
from cyclopts.validators import Number

Layout = Literal["coco", "cub", "flowers", "table", "sidecar", "webdataset"]


def prepare(
    source: Path,
    shards: str,
    /,
    *,
    size: int = 256,
    format: Layout | None = None,
    seed: int = 0,
    max_skipped: Annotated[float, Parameter(validator=Number(gte=0, lte=1))] = 0.1,
    workers: Annotated[int | None, Parameter(validator=Number(gte=1))] = None,
    address: str | None = None,
) -> None:
    """Cut captioned images into WebDataset shards.

    Parameters
    ----------
    source
        A folder of COCO, CUB, Oxford-102, WebDataset tars or your own images; or one caption table.
    shards
        A new folder, or an s3:// address.
    size
        The training resolution. Images are stored with a margin for random crops.
    format
        The source's layout, where it is not recognised rightly.
    seed
        Decides the shuffle, and the test split if the source has none.
    max_skipped
        Fail when more than this share of the images, or of the captions, cannot be used.
    workers
        Most shards written at once. By default, one for each CPU.
    address
        A Ray cluster's HOST:PORT. Without one, an embedded Ray is started.
    """
    from t2igan.cluster.monitor.display import Display
    from t2igan.cluster.ray import driver
    from t2igan.cluster.ray.connection import chosen_address
    from t2igan.shards import prepare, storage
    from t2igan.shards.manifest import SKIPPED

    display, root = Display(), storage.locate(shards)
    manifest = prepare.prepare(
        source,
        root,
        size,
        format,
        seed,
        max_skipped,
        lambda root, plans: driver.write_shards(root, plans, chosen_address(address), workers, display),
    )
    words = {"train": "training", "val": "validation", "test": "test"}
    *others, last = (f"{split.images} {words[name]}" for name, split in manifest.splits.items())
    display.say(f"{root} holds {', '.join(others)} and {last} images ({manifest.layout}, {size} px).")
    if manifest.skipped_images or manifest.skipped_captions:
        display.say(
            f"Skipped {manifest.skipped_images} images and {manifest.skipped_captions} captions: see {root / SKIPPED}."
        )


def inspect(shards: str, /, *, verify: bool = False, sheet: Path | None = None, json: bool = False) -> None:
    """Show what a folder of shards holds.

    Parameters
    ----------
    shards
        What `prepare` wrote: a folder, or an s3:// or http(s):// address.
    verify
        Read every file and check its checksum.
    sheet
        Where to write the contact sheet. By default it goes to the cache folder.
    json
        Print one JSON object.
    """
    from t2igan import inspection

    facts = inspection.inspect(shards, verify, sheet)
    print(jsonlib.dumps(facts) if json else inspection.as_text(facts))
