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
    image_column: str | None = None,
    caption_column: list[str] | None = None,
    captions: Literal["given", "classes", "none"] = "given",
    seed: int = 0,
    max_skipped: Annotated[float, Parameter(validator=Number(gte=0, lte=1))] = 0.1,
    workers: Annotated[int | None, Parameter(validator=Number(gte=1))] = None,
    address: str | None = None,
) -> None:
    """Cut captioned images into WebDataset shards.

    Parameters
    ----------
    source
        A folder of images, archives or Parquet files, with their captions; or one table or archive.
    shards
        A new folder, or an s3:// address.
    size
        The training resolution. Images are stored with a margin for random crops.
    format
        The source's layout, where it is not recognised rightly.
    image_column
        The column that names or holds the images.
    caption_column
        The column or JSON field with the captions. Give it again for more.
    captions
        With classes, an image's caption is the name of its folder or label. With none, samples have no captions.
    seed
        Decides the shuffle, and the test split if the source has none.
    max_skipped
        Fail when more than this share of the images, or of the captions, cannot be used.
    workers
        Most shards written at once. By default, one for each CPU.
    address
        A Ray cluster's HOST:PORT. Without one, this machine does the work.
    """
    from t2igan import preparing

    preparing.prepare(
        source,
        shards,
        size=size,
        format=format,
        image_column=image_column,
        caption_column=caption_column or (),
        captions=captions,
        seed=seed,
        max_skipped=max_skipped,
        workers=workers,
        address=address,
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
