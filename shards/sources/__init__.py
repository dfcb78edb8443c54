"""One reader a layout. Each has `recognise(folder)` and `read(folder)`, and yields the same record."""

from pathlib import Path

from t2igan.shards.errors import DataError
from t2igan.shards.record import Record
from t2igan.shards.sources import coco, cub, flowers, sidecar, table, webdataset
from t2igan.shards.sources.folder import Folder

# The published layouts come first: they hold text files and tables too.
LAYOUTS = {"coco": coco, "cub": cub, "flowers": flowers, "table": table, "sidecar": sidecar, "webdataset": webdataset}


def read_source(source: Path, layout: str | None = None) -> tuple[str, list[Record]]:
    """The layout's name and its records. `source` is a folder, or one table or tar."""
    if layout is not None and layout not in LAYOUTS:
        raise DataError(f"There is no format {layout!r}. Choose one of {', '.join(LAYOUTS)}.")
    if not source.exists():
        raise DataError(f"{source} does not exist.")
    folder = Folder(source)
    if source.is_file():
        layout = layout or ("webdataset" if source.suffix == ".tar" else "table")
    layout = layout or next((name for name, reader in LAYOUTS.items() if reader.recognise(folder)), None)
    if layout is None:
        raise DataError(
            f"Found no captioned images in {source}. It should hold COCO, CUB, Oxford-102, WebDataset tars, "
            "or images with same-named .txt files or with a CSV, TSV or JSON Lines table."
        )
    records = LAYOUTS[layout].read(folder)
    if not records:
        raise DataError(f"Found no images in {source}, read as {layout}.")
    return layout, records
