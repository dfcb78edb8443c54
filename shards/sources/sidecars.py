"""Files that share an image's name: beside it, in its archive, or in a parallel folder."""

import functools
import itertools
import json
import posixpath
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from t2igan.shards import splits
from t2igan.shards.captions import as_captions, is_box, tidy
from t2igan.shards.errors import DataError
from t2igan.shards.record import Claim, Record
from t2igan.shards.sources import headings
from t2igan.shards.sources.columns import split_in
from t2igan.shards.sources.folder import is_image, lines, stem, suffix
from t2igan.shards.sources.formats.table import as_text
from t2igan.shards.sources.source import Source

TEXTS = (".txt", ".text", ".caption", ".captions", ".cap", ".tags")
SUFFIXES = (*TEXTS, ".json", ".cls")


def pair(source: Source) -> dict[str, list[str]]:
    """For each image that has any, its files."""
    candidates = [name for name in source.files if name.lower().endswith(SUFFIXES)]
    if not candidates:
        return {}
    by_stem = defaultdict(list)
    for image in source.records:
        by_stem[stem(image)].append(image)
    image_folders = {posixpath.dirname(image) for image in source.records}
    paired, left = defaultdict(list), []
    for name in candidates:
        own = stem(name)
        for image in (images := [own] if own in source.records else by_stem.get(own, [])):
            paired[image].append(name)
        if not images:
            left.append(name)
    beside = [name for name in left if posixpath.dirname(name) in image_folders]
    apart = [name for name in left if posixpath.dirname(name) not in image_folders]
    lone = [image for image in source.records if image not in paired]
    for image, name in itertools.chain(_by_key(lone, beside), _in_parallel_folders(list(source.records), apart)):
        paired[image].append(name)
    return paired


def _by_key(images: list[str], names: list[str]) -> Iterator[tuple[str, str]]:
    """As in WebDataset, `a.en.txt` is for `a.jpg`, and `a.txt` for `a.image.jpg`. `a.1.txt` is not for `a.2.jpg`."""
    by_key = defaultdict(list)
    for image in images if names else ():
        by_key[stem(stem(image))].append(image)
    for name in names:
        if len(matches := by_key.get(stem(stem(name)), [])) == 1 and not suffix(stem(name))[-1:].isdigit():
            yield matches[0], name


def _in_parallel_folders(images: list[str], names: list[str]) -> Iterator[tuple[str, str]]:
    """`captions/train/1.txt` is for `images/train/1.jpg`: by the whole path, or else by an end that only they share."""

    @functools.cache
    def telling(folder: str) -> tuple[str, ...]:
        return tuple(filter(None, map(splits.without_fillers, folder.split("/"))))

    def by_key(paths: list[str], depth: int) -> dict[tuple[str, ...], list[str]]:
        grouped = defaultdict(list)
        for path in paths:
            folder, own = posixpath.split(stem(path))
            grouped[(*telling(folder), stem(own) if is_image(own) else own)[-depth:]].append(path)
        return grouped

    for depth in 0, 3, 2, 1:
        if not names:
            return
        own_images, left = by_key(images, depth), []
        for key, files in by_key(names, depth).items():
            if len(matches := own_images.get(key, [])) == 1 and (len(files) == 1 or not depth):
                yield from ((matches[0], file) for file in files)
            else:
                left += files
        names = left


def read(source: Source, paired: dict[str, list[str]]) -> None:
    """Where a table has captioned an image already, its files stay unused unless they say the same."""
    for image, names in paired.items():
        record = source.records[image]
        texts = {name: _captions(source.text(name)) for name in names if suffix(name) in TEXTS}
        if any(not all(map(is_box, own)) for own in texts.values()):  # A detector's labels beside real captions.
            texts = {name: own for name, own in texts.items() if not own or not all(map(is_box, own))}
        first, *others = texts.values() or [[]]
        captions = first + [caption for own in others for caption in own if caption not in first]
        for name in names:
            if suffix(name) == ".cls":
                record.label = record.label or source.text(name).strip() or None
            elif suffix(name) == ".json":
                captions = _read_fields(source, record, name, captions)
            elif name not in texts:
                continue
            if not record.captions or suffix(name) not in TEXTS or _same(texts[name], record.captions):
                source.use(name)
        record.captions = record.captions or captions
        if folder_split := next(filter(None, (_split_elsewhere(name, image) for name in names)), None):
            record.claims += (folder_split,)


def _captions(text: str) -> list[str]:
    """One a line, unless the whole text is a list."""
    if text.lstrip().startswith("[") and (listed := as_captions(text)) != [text.strip()]:
        return listed
    return lines(text)


def _same(one: list[str], other: list[str]) -> bool:
    return tidy(" ".join(one)) == tidy(" ".join(other))


def _split_elsewhere(name: str, image: str) -> Claim | None:
    folder = posixpath.dirname(name)
    split = folder != posixpath.dirname(image) and splits.split_of_path(folder)
    return Claim(split, "list", f"the folder of {name}") if split else None


def _read_fields(source: Source, record: Record, name: str, from_texts: list[str]) -> list[str]:
    """Takes the label and the split, and returns the captions: a JSON's list, else the text files', else its one."""
    path, asked = f"{source.root}/{name}", source.reading.caption_columns
    try:
        content = json.loads(source.text(name) or "{}")
        fields: dict[str, Any] = content if isinstance(content, dict) else {"captions": content}
        keys = tuple(fields)
        chosen = [keys[place] for place in headings.best("caption", keys, asked)]
        captions = [caption for key in chosen for caption in as_captions(fields[key]) if caption.strip()]
    except ValueError as error:
        raise DataError(f"{path} cannot be read ({error}). Mend or remove it.") from None
    # img2dataset writes one caption to both files, and only the JSON shows that its line breaks part nothing.
    if from_texts and not (asked or len(captions) > 1 or _same(captions, from_texts)):
        captions, chosen = from_texts, []
    for key in (keys[place] for place in headings.best("label", keys)[:1]):
        record.label = record.label or as_text(fields[key]) or None
        chosen.append(key)
    for key in (keys[place] for place in headings.best("split", keys)[:1]):
        if split := split_in(key, fields[key], path):
            record.claims += (Claim(split, "column", path),)
        chosen.append(key)
    for key in keys:
        source.met_column(key, key in chosen)
    return captions
