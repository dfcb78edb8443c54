"""What CUB and Oxford-102 share: Reed's captions and vectors, and a class-disjoint split."""

from pathlib import Path, PurePosixPath

import numpy as np

from t2igan.shards.errors import DataError
from t2igan.shards.pickles import load_data_pickle
from t2igan.shards.record import Box, Record
from t2igan.shards.sources.folder import Folder, read_lines

VECTORS = "char-CNN-RNN-embeddings.pickle"


def records(folder: Folder, images: dict[Path, Box | None]) -> list[Record]:
    """An image's class is the folder of its caption file: copies of the label files are often misaligned."""
    text = folder.require("Reed's captions, a separate download with one folder a class", "text_c10", "text")
    caption_files = {file.stem: file for file in text.glob("*/*.txt")}
    test_classes = _test_classes(folder, caption_files)
    vectors = _vectors(folder)
    found = []
    for image, box in images.items():
        record = Record(image.name, str(image) if image.is_file() else None, [], box=box)
        if file := caption_files.get(image.stem):
            record.captions, record.label = read_lines(file), file.parent.name
            record.split = "test" if record.label in test_classes else "train"
            if vectors:
                record.vectors = vectors.get(image.stem)
                if record.vectors is None or len(record.vectors) < len(record.captions):
                    raise DataError(f"{VECTORS} has no vector for some caption of {image.name}. Download it again.")
        found.append(record)
    return found


def _test_classes(folder: Folder, caption_files: dict[str, Path]) -> set[str]:
    listing = folder.require(
        "the class-disjoint split (Reed's testclasses.txt, or StackGAN's test/filenames.pickle)",
        *("testclasses.txt", "text_c10/testclasses.txt", "test/filenames.pickle"),
    )
    if listing.suffix == ".txt":
        classes = set(read_lines(listing))
    else:
        classes = {caption_files[name].parent.name for name in _names(listing) if name in caption_files}
    if not any(file.parent.name in classes for file in caption_files.values()):
        raise DataError(f"{listing} names no class that has captions. Is it from another data set?")
    return classes


def _names(listing: Path) -> list[str]:
    return [PurePosixPath(name).name for name in load_data_pickle(listing)]


def _vectors(folder: Folder) -> dict[str, np.ndarray]:
    if not folder.first(f"train/{VECTORS}", f"test/{VECTORS}"):
        return {}
    vectors: dict[str, np.ndarray] = {}
    for split in "train", "test":
        path = folder.require(f"Reed's vectors for the {split} split", f"{split}/{VECTORS}")
        names = _names(folder.require("the order of Reed's vectors", f"{split}/filenames.pickle"))
        rows = [np.asarray(row, dtype=np.float32) for row in load_data_pickle(path)]
        if len(rows) != len(names) or any(row.ndim != 2 for row in rows):
            raise DataError(f"{path} should hold one matrix for each of the {len(names)} names in filenames.pickle.")
        vectors.update(zip(names, rows, strict=True))
    return vectors
