"""COCO 2014 and 2017 captions. The validation images are the test split."""

import json
from collections import defaultdict

from t2igan.shards.errors import DataError
from t2igan.shards.record import Record
from t2igan.shards.sources.folder import Folder, read_text

YEARS = (2014, 2017)  # The papers use 2014, so it wins where a folder holds both.


def recognise(folder: Folder) -> bool:
    return any(folder.first(*_captions(f"train{year}"), *_images(f"train{year}")) for year in YEARS)


def read(folder: Folder) -> list[Record]:
    def pieces(year: int) -> int:
        parts = f"train{year}", f"val{year}"
        return sum(bool(folder.first(*places(part))) for part in parts for places in (_captions, _images))

    year = max(YEARS, key=pieces)
    return _read_part(folder, f"train{year}", "train") + _read_part(folder, f"val{year}", "test")


def _captions(part: str) -> list[str]:
    return [f"annotations/captions_{part}.json", f"captions_{part}.json"]


def _images(part: str) -> list[str]:
    return [part, f"images/{part}"]


def _read_part(folder: Folder, part: str, split: str) -> list[Record]:
    path = folder.require(f"COCO's captions, from annotations_trainval{part[-4:]}.zip", *_captions(part))
    images = folder.require(f"COCO's images, from {part}.zip", *_images(part))
    present = {file.name for file in images.iterdir()}
    try:
        content = json.loads(read_text(path))
        captions = defaultdict(list)
        for annotation in content["annotations"]:
            captions[annotation["image_id"]].append(annotation["caption"] or "")
        names = {image["id"]: image["file_name"] for image in content["images"]}
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(f"{path} is not a COCO captions file ({error!r}). Download it again.") from None
    return [
        Record(f"{part}/{name}", f"{images}/{name}" if name in present else None, captions[id], split)
        for id, name in names.items()
    ]
