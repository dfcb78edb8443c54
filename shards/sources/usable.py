"""From all that the readers found to the records that can be trained on, with a note for everything else."""

import posixpath
import re

from t2igan.shards import splits
from t2igan.shards.captions import NO_CAPTION, flaw, tidy
from t2igan.shards.errors import DataError
from t2igan.shards.record import Record
from t2igan.shards.sources import archives
from t2igan.shards.sources.folder import stem
from t2igan.shards.sources.source import Source


def replace_captions(source: Source, only_named: bool) -> None:
    """With the name of each image's class, or with none."""
    for path, record in source.records.items():
        record.vectors = None
        if only_named and path not in source.named:
            continue
        if source.reading.captions == "none":
            record.captions = [NO_CAPTION]
        elif record.image:
            folder = _class_folder(path)
            record.label = record.label or folder
            name = folder if folder and (record.label or "").isdigit() else record.label
            record.captions = [_class_in_words(name)] if name else []


def _class_folder(path: str) -> str | None:
    """The nearest that is more than `images` or `train`. Below a split's folder, `train` is a class like any other."""
    folders = [part for part in posixpath.dirname(path).split("/") if part and not archives.SUFFIX.search(part)]
    split = next((folder for folder in folders if splits.named_by(folder)), None)
    if split:
        folders.remove(split)
    return next((folder for folder in reversed(folders) if splits.without_fillers(folder)), None)


def _class_in_words(name: str) -> str:
    """`001.Black_footed_Albatross`, `10_flower` and `n02085620-Chihuahua` lose their numbers."""
    return tidy(re.sub(r"^n?\d+[._-]\s*(?=\D)", "", name).replace("_", " "))


def sift(source: Source, all_need_captions: bool) -> tuple[list[Record], dict[str, int]]:
    """The usable records, and how many images and captions were on offer."""
    account, usable, offered = source.account, [], {"image": 0, "caption": 0}
    for path, record in source.records.items():
        if record.image and not record.captions and not (all_need_captions and not _is_extra(source, path)):
            account.note("unnamed", path)
            continue
        offered["image"] += 1
        offered["caption"] += len(record.captions)
        if source.reading.captions != "none":
            _drop_flawed_captions(source, record)
        if record.image and record.captions:
            usable.append(record)
        else:
            account.note("image", record.name, "no caption" if record.image else "not found in the source folder")
    texts = (caption for record in usable for caption in record.captions)
    if usable and source.reading.captions != "none" and not any(map(re.compile(r"[^\W\d_]").search, texts)):
        raise DataError(f"The captions are only numbers: {usable[0].name} has {usable[0].captions[0]!r}. Give words.")
    for name, reason in source.unused.items():
        account.note("file", name, reason)
    for heading in (heading for heading, used in source.columns.items() if not used):
        account.note("column", heading)
    return usable, offered


def _is_extra(source: Source, path: str) -> bool:
    """Such as `0001.depth.png` beside `0001.jpg`."""
    key = stem(stem(path))
    return key != stem(path) and any(f"{key}.{suffix}" in source.records for suffix in ("jpg", "jpeg", "png", "webp"))


def _drop_flawed_captions(source: Source, record: Record) -> None:
    if any("\n" in caption.strip() for caption in record.captions):
        source.account.note("joined", record.name)
    captions, kept = list(map(tidy, record.captions)), []
    for number, caption in enumerate(captions):
        if reason := flaw(caption):
            source.account.note("caption", record.name, reason)
        else:
            kept.append(number)
    record.captions = [captions[number] for number in kept]
    record.vectors = None if record.vectors is None else record.vectors[kept]
