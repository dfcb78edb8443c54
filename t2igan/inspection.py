"""What `inspect` finds out about shards."""

import io
import json
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from t2igan.gan.files import lettering, pictures
from t2igan.shards import account, storage
from t2igan.shards.dataset import Dataset
from t2igan.shards.errors import DataError
from t2igan.shards.manifest import File, Tally

SHEET_IMAGES = 24


def inspect(shards: str, verify: bool, sheet: Path | None) -> dict[str, Any]:
    dataset = Dataset(shards, cache_gb=0)
    manifest = dataset.manifest
    if verify:
        _verify(dataset)
    sheet_path = storage.locate(sheet or storage.cache_folder("sheets") / f"{manifest.fingerprint[:12]}.png")
    cells, captions = _first_samples(dataset)
    storage.write_atomically(sheet_path, pictures.png(pictures.captioned_grid(cells, captions)))
    splits = {
        name: {
            "images": split.images,
            "captions": split.captions if manifest.captioned else 0,
            "shards": len(split.shards),
            "caption_words": _lengths(split.caption_words),
        }
        for name, split in manifest.splits.items()
    }
    return {
        **manifest.model_dump(
            include={"format_version", "layout", "size", "vector_size", "skipped_images", "skipped_captions", "account"}
        ),
        "classes": len(manifest.classes),
        "fingerprint": manifest.fingerprint,
        "splits": splits,
        "verified": verify,
        "sheet": str(sheet_path),
        "fonts_missing": lettering.undrawable(captions),
    }


def as_text(facts: dict[str, Any]) -> str:
    lines = [f"{facts['layout']} at {facts['size']} px, {facts['classes'] or 'no'} classes", ""]
    lines.append(f"{'split':<6}{'images':>11}{'captions':>11}{'shards':>8}   words a caption: least, median, 95%, most")
    for name, split in facts["splits"].items():
        words = ", ".join(map(str, split["caption_words"].values()))
        lines.append(f"{name:<6}{split['images']:>11,}{split['captions']:>11,}{split['shards']:>8,}   {words}")
    lines += ["", f"Skipped: {facts['skipped_images']} images, {facts['skipped_captions']} captions"]
    notes = {kind: Tally(**tally) for kind, tally in facts["account"].items() if kind not in account.SKIPS}
    lines += [*account.summary(notes), f"Contact sheet: {facts['sheet']}"]
    lines += [lettering.ADVICE] * facts["fonts_missing"]
    return "\n".join(lines + ["Every checksum is right."] * facts["verified"])


def _lengths(histogram: dict[int, int]) -> dict[str, int]:
    shares = {"min": 0, "median": 0.5, "p95": 0.95, "max": 1}
    lengths = np.quantile(
        list(histogram), list(shares.values()), weights=list(histogram.values()), method="inverted_cdf"
    )
    return dict(zip(shares, map(int, lengths), strict=True))


def _verify(dataset: Dataset) -> None:
    def is_damaged(file: File) -> bool:
        try:
            dataset.read(file)
        except DataError:
            return True
        return False

    files = dataset.files()
    with ThreadPoolExecutor(8) as threads:
        damaged = [file.name for file, bad in zip(files, threads.map(is_damaged, files), strict=True) if bad]
    if damaged:
        raise DataError(
            f"Missing, truncated or corrupt in {dataset.root}: {', '.join(damaged)}. Copy or prepare again."
        )


def _first_samples(dataset: Dataset) -> tuple[list[Image.Image], list[str]]:
    """Not through `Dataset.shard`, which takes seconds to import torch."""
    side = min(max(dataset.manifest.size, 128), 192)
    with tarfile.open(fileobj=io.BytesIO(dataset.read(dataset.manifest.splits["train"].shards[0]))) as tar:

        def first(suffix: str) -> list[io.BytesIO]:
            files = [tar.extractfile(member) for member in tar if member.name.endswith(suffix)]
            return [io.BytesIO(file.read()) for file in files[:SHEET_IMAGES] if file]

        cells = [ImageOps.pad(Image.open(file), (side, side), color="white") for file in first(".jpg")]
        return cells, [json.load(file)["captions"][0] for file in first(".json")]
