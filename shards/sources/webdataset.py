"""WebDataset tars written by other tools, such as img2dataset."""

import json
import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from t2igan.shards import images
from t2igan.shards.errors import DataError
from t2igan.shards.record import Record
from t2igan.shards.sources.folder import Folder, split_of_words
from t2igan.shards.sources.rows import as_captions
from t2igan.shards.tars import Spans, index_tar


def recognise(folder: Folder) -> bool:
    return bool(folder.ending_in([".tar"]))


def read(folder: Folder) -> list[Record]:
    tars = [folder.chosen] if folder.chosen else folder.ending_in([".tar"])
    return [record for name in tars for record in _read_tar(folder.root / name, name)]


def _read_tar(path: Path, name: str) -> Iterator[Record]:
    split = split_of_words(name)
    with path.open("rb") as file:
        samples = index_tar(file, str(path))
        for key, spans in samples.items():
            image = next((span for suffix, span in spans.items() if suffix in images.SUFFIXES), None)
            if posixpath.basename(key).startswith("._") or (len(spans) == 1 and key.rpartition(".")[0] in samples):
                continue  # An archiver's litter, or an extra such as 0001.depth.png beside 0001.jpg.
            captions, label = _annotation(file, spans, f"{path}, sample {key}")
            if image or captions:
                yield Record(f"{name}/{key}", str(path) if image else None, captions, split, label, span=image)


def _annotation(file: IO[bytes], spans: Spans, where: str) -> tuple[list[str], str | None]:
    def text(suffix: str) -> str:
        offset, length = spans.get(suffix, (0, 0))
        file.seek(offset)
        return file.read(length).decode("utf-8-sig")

    try:
        fields: dict[str, Any] = dict(json.loads(text(".json") or "{}"))
        captions = fields.get("captions") or text(".txt") or fields.get("caption") or fields.get("text")
        label = fields.get("label", text(".cls").strip() or None)
    except (ValueError, TypeError) as error:
        raise DataError(f"{where} is corrupt ({error}). Copy the tar again.") from None
    return as_captions(captions, where), None if label is None else str(label)
