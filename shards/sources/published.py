"""What only the papers know of COCO, CUB and Oxford-102: which pieces they need, and how they crop and split."""

import posixpath

import numpy as np

from t2igan.shards.errors import DataError
from t2igan.shards.pickles import loads_data_pickle
from t2igan.shards.record import Box, Claim, Record
from t2igan.shards.sources import tables
from t2igan.shards.sources.folder import lines, stem
from t2igan.shards.sources.source import Source

YEARS = (2014, 2017)  # The papers use 2014, so it wins where a folder holds both.
VECTORS = "char-CNN-RNN-embeddings.pickle"
MARKS = {
    "coco": [f"{folder}captions_train{year}.json" for year in YEARS for folder in ("annotations/", "")],
    "cub": ["CUB_200_2011", "bounding_boxes.txt", "text_c10/001.Black_footed_Albatross"],
    "flowers": ["imagelabels.mat", "setid.mat", "text_c10/class_00001", "text/class_00001", "jpg/image_08189.jpg"],
}
# Pieces of a set that is often captioned in other ways. They name a missing download only if nothing else is found.
TRACES = {"coco": [f"{folder}train{year}" for year in YEARS for folder in ("", "images/")]}


def recognise(source: Source, marks: dict[str, list[str]]) -> str | None:
    return next((layout for layout, own in marks.items() if _first(source, *own)), None)


def read_coco(source: Source) -> None:
    def captions(part: str) -> list[str]:
        return [f"annotations/captions_{part}.json", f"captions_{part}.json"]

    def images(part: str) -> list[str]:
        return [part, f"images/{part}"]

    def pieces(year: int) -> int:
        parts = f"train{year}", f"val{year}"
        return sum(bool(_first(source, *places(part))) for part in parts for places in (captions, images))

    year, names = max(YEARS, key=pieces), []
    for part in f"train{year}", f"val{year}":
        names.append(_require(source, f"COCO's captions, from annotations_trainval{year}.zip", *captions(part)))
        _require(source, f"COCO's images, from {part}.zip", *images(part))
    for path, record in source.records.items():
        record.name = path.removeprefix("images/")
    tables.read(source, names)
    if unread := [name for name in names if name in source.unused]:
        raise DataError(f"{source.root / unread[0]} gives no captions for these images. Download it again.")


def read_cub(source: Source) -> None:
    """Each image is cut to a square about its bird."""
    index = _require(source, "CUB's index, from CUB_200_2011.tgz", "CUB_200_2011/images.txt", "images.txt")
    home = index.removesuffix("images.txt")
    images = _require(source, "CUB's images, from CUB_200_2011.tgz", f"{home}images")
    box_file = _require(source, "CUB's boxes, from CUB_200_2011.tgz", f"{home}bounding_boxes.txt")
    records = []
    try:
        boxes = dict(line.split(maxsplit=1) for line in _lines(source, box_file))
        for id, name in (line.split(maxsplit=1) for line in _lines(source, index)):
            records.append(source.record(f"{images}/{name}"))
            records[-1].box = _square_about(*map(float, boxes[id].split()))
    except (ValueError, KeyError, TypeError):
        raise DataError(
            f"{source.root / box_file} should give x, y, width and height for each id in {index}."
        ) from None
    _read_reeds(source, records)


def read_flowers(source: Source) -> None:
    _require(source, "Oxford-102's images, from 102flowers.tgz", "jpg")
    _read_reeds(source, [record for path, record in source.records.items() if path.startswith("jpg/image_")])


READERS = {"coco": read_coco, "cub": read_cub, "flowers": read_flowers}


def _read_reeds(source: Source, records: list[Record]) -> None:
    """An image's class is the folder of its caption file: copies of the label files are often misaligned."""
    text = _require(source, "Reed's captions, a separate download with one folder a class", "text_c10", "text")
    files = {_key(n): n for n in source.files if n.startswith(f"{text}/") and n.count("/") == 2 and n.endswith(".txt")}
    listing = _require(
        source,
        "the split (Reed's testclasses.txt, or StackGAN's test/filenames.pickle)",
        *("testclasses.txt", "text_c10/testclasses.txt", "test/filenames.pickle"),
    )
    test_classes = set(_lines(source, listing)) if listing.endswith(".txt") else None
    tables.read(
        source, [name for split in ("train", "val", "test") if (name := f"{split}/filenames.pickle") in source.files]
    )
    vectors = _vectors(source)
    for record in records:
        record.name, record.captions = posixpath.basename(record.name), [""]
        if file := files.get(_key(record.name)):
            record.captions, record.label = _lines(source, file) or [""], file.split("/")[1]
            if test_classes is not None:
                record.claims += (Claim("test" if record.label in test_classes else "train", "class", listing),)
            if vectors:
                record.vectors = vectors.get(_key(file))
                if record.vectors is None or len(record.vectors) < len(record.captions):
                    raise DataError(f"{VECTORS} has no vector for some caption of {record.name}. Download it again.")
    if not any(claim.split == "test" for record in records for claim in record.claims):
        raise DataError(f"{source.root / listing} names nothing that is here. Is it from another data set?")


def _vectors(source: Source) -> dict[str, np.ndarray]:
    vectors: dict[str, np.ndarray] = {}
    for split in ("train", "test") if _first(source, f"train/{VECTORS}", f"test/{VECTORS}") else ():
        file = _require(source, f"Reed's vectors for the {split} split", f"{split}/{VECTORS}")
        order = _require(source, "the order of Reed's vectors", f"{split}/filenames.pickle")
        names, rows = (loads_data_pickle(source.read(name), source.root / name) for name in (order, file))
        rows = [np.asarray(row, dtype=np.float32) for row in rows]
        if len(rows) != len(names) or any(row.ndim != 2 for row in rows):
            raise DataError(f"{source.root / file} should hold a matrix for each of the {len(names)} names in {order}.")
        vectors.update(zip(map(posixpath.basename, names), rows, strict=True))
        source.use(file)
    return vectors


def _square_about(x: float, y: float, width: float, height: float) -> Box:
    reach, across, down = 0.75 * max(width, height), x + width / 2, y + height / 2
    return across - reach, down - reach, across + reach, down + reach


def _key(name: str) -> str:
    return stem(posixpath.basename(name))


def _lines(source: Source, name: str) -> list[str]:
    source.use(name)
    return lines(source.text(name))


def _first(source: Source, *candidates: str) -> str | None:
    return next((name for name in candidates if (source.root / name).exists()), None)


def _require(source: Source, what: str, *candidates: str) -> str:
    if found := _first(source, *candidates):
        return found
    raise DataError(f"Missing {what}: expected at {source.root / candidates[0]}.")
