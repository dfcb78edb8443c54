"""Images with same-named .txt files, one caption a line."""

from t2igan.shards.record import Record
from t2igan.shards.sources.folder import Folder, read_lines, split_of_folder, stem


def recognise(folder: Folder) -> bool:
    return any(caption_files(folder).values())


def read(folder: Folder) -> list[Record]:
    return [
        Record(image, f"{folder.root}/{image}", read_lines(folder.root / text) if text else [], split_of_folder(image))
        for image, text in caption_files(folder).items()
    ]


def caption_files(folder: Folder) -> dict[str, str | None]:
    """For each image `a.jpg`, its `a.jpg.txt` or `a.txt`."""
    texts = {stem(name): name for name in folder.ending_in([".txt"])}
    return {image: texts.get(image) or texts.get(stem(image)) for image in folder.images}
