"""CUB-200-2011, cut to a square about each bird."""

from pathlib import Path

from t2igan.shards.errors import DataError
from t2igan.shards.record import Box, Record
from t2igan.shards.sources import reed
from t2igan.shards.sources.folder import Folder, read_lines


def recognise(folder: Folder) -> bool:
    marks = "CUB_200_2011", "bounding_boxes.txt", "text_c10/001.Black_footed_Albatross"
    return folder.first(*marks) is not None


def read(folder: Folder) -> list[Record]:
    index = folder.require("CUB's index, from CUB_200_2011.tgz", "CUB_200_2011/images.txt", "images.txt")
    cub = Folder(index.parent)
    images = cub.require("CUB's images, from CUB_200_2011.tgz", "images")
    box_file = cub.require("CUB's boxes, from CUB_200_2011.tgz", "bounding_boxes.txt")
    try:
        boxes = {id: _square_about(*map(float, box.split())) for id, box in _by_id(box_file).items()}
        listed: dict[Path, Box | None] = {images / name: boxes[id] for id, name in _by_id(index).items()}
    except (ValueError, KeyError, TypeError):
        raise DataError(f"{box_file} should give x, y, width and height for each id in {index.name}.") from None
    return reed.records(folder, listed)


def _by_id(path: Path) -> dict[str, str]:
    return dict(line.split(maxsplit=1) for line in read_lines(path))


def _square_about(x: float, y: float, width: float, height: float) -> Box:
    reach, across, down = 0.75 * max(width, height), x + width / 2, y + height / 2
    return across - reach, down - reach, across + reach, down + reach
