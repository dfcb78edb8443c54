"""JSON in its usual shapes, and JSON Lines."""

import json
import re
from collections import defaultdict
from typing import Any

from t2igan.shards import splits
from t2igan.shards.errors import DataError
from t2igan.shards.sources import headings
from t2igan.shards.sources.folder import decoded, is_image, suffix
from t2igan.shards.sources.formats.table import NotATable, Table
from t2igan.shards.sources.source import Source

_ABOUT_IMAGES = re.compile(rb'(?i)\.(jpe?g|png|webp|heic)"|"(captions?|file_?name|image)"')
_DETECTIONS = re.compile(rb'"(bbox|segmentation)"')


def read_json(source: Source, name: str) -> list[Table]:
    content, path = source.read(name), f"{source.root}/{name}"
    texts = "|".join(["caption", '"text"', "sentence", *map(re.escape, source.reading.caption_columns)])
    if b'"annotations"' in content and _DETECTIONS.search(content) and not re.search(texts.encode(), content):
        raise NotATable("holds boxes or masks, and no captions")  # And takes gigabytes to parse.
    is_about_images = _ABOUT_IMAGES.search(content[: 2**17].replace(b"\0", b""))
    try:
        text = decoded(content, path)
        del content
        if suffix(name) != ".json" or re.match(r"\s*\{.*\}[ \t]*\n\s*\{", text):
            return [_lines(text, path)]
        document = _parsed(text, path, 1)
    except DataError:
        if is_about_images:
            raise
        raise NotATable from None
    del text
    return _tables(document, source.reading.caption_columns)


def _parsed(text: str, path: str, first_line: int) -> Any:
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        raise DataError(f"{path}, line {first_line + error.lineno - 1} is not JSON: {error.msg}.") from None


def _lines(text: str, path: str) -> Table:
    numbers, objects = [], []
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            if not isinstance(fields := _parsed(line, path, number), dict):
                raise DataError(f"{path}, line {number} is not a JSON object. Write one object a line.")
            numbers.append(number)
            objects.append(fields)
    return Table.of_objects(objects, numbers)


def _tables(document: Any, asked: tuple[str, ...]) -> list[Table]:
    match document:
        case [dict(), *_]:
            return [Table.of_objects([item if isinstance(item, dict) else {"image": item} for item in document])]
        case [str(), *_]:
            return [Table(["image"], [document])]
        case [[str(), _], *_]:
            return [Table.of_objects([dict(zip(["image", "caption"], pair, strict=False)) for pair in document])]
        case {"images": [{"id": _}, *_] as images, "annotations": [{"image_id": _}, *_] as annotations}:
            return [_joined(images, annotations, asked)]
        case dict() if any(map(is_image, document)):
            rows = ({"caption": value} if not isinstance(value, dict) else value for value in document.values())
            return [Table.of_objects([row | {"filename": key} for key, row in zip(document, rows, strict=True)])]
        case dict() if _is_by_column(document, asked):
            columns = [list(column.values()) if isinstance(column, dict) else column for column in document.values()]
            return [Table(list(document), columns)]
        case dict():
            tables = []
            for key, value in document.items():
                if isinstance(value, list) or splits.named_by(key):
                    for table in _tables(value, asked):
                        table.part = f"{key} {table.part}".strip()
                        tables.append(table)
            return tables
    return []


def _is_by_column(document: dict[str, Any], asked: tuple[str, ...]) -> bool:
    """As pandas writes a table."""
    lengths = {len(value) if isinstance(value, list | dict) else -1 for value in document.values()}
    return len(lengths) == 1 and -1 not in lengths and bool(headings.best("caption", list(document), asked))


def _joined(images: list[dict[str, Any]], annotations: list[dict[str, Any]], asked: tuple[str, ...]) -> Table:
    """COCO's format, as a row for each image with lists of its annotations' fields."""
    own = defaultdict(list)
    for annotation in annotations:
        own[str(annotation.get("image_id"))].append(annotation)
    ids = [str(image.get("id")) for image in images]
    strays = sorted(own.keys() - set(ids))
    table = Table.of_objects(images + [{"file_name": f"image_id {id}"} for id in strays])
    keys = list(dict.fromkeys(key for annotation in annotations for key in annotation))
    captions = headings.best("caption", keys, asked)
    for place, key in enumerate(keys):
        if place in captions:
            table.columns.append([[annotation.get(key) for annotation in own[id]] for id in ids + strays])
            table.headings.append(key)
        elif key not in ("id", "image_id"):
            table.columns.append([None] * (len(ids) + len(strays)))
            table.headings.append(f"annotations.{key}")
    return table
