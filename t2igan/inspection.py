"""What `inspect` finds out about shards."""

import io
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from t2igan.gan.files import pictures
from t2igan.shards import storage
from t2igan.shards.dataset import Dataset
from t2igan.shards.errors import DataError
from t2igan.shards.manifest import File

SHEET_IMAGES = 24


def inspect(shards: str, verify: bool, sheet: Path | None) -> dict[str, Any]:
    dataset = Dataset(shards, cache_gb=0)
    manifest = dataset.manifest
    if verify:
        _verify(dataset)
    sheet_path = storage.locate(sheet or storage.cache_folder("sheets") / f"{manifest.fingerprint[:12]}.png")
    storage.write_atomically(sheet_path, pictures.png(_contact_sheet(dataset)))
    splits = {
        name: {
            "images": split.images,
            "captions": split.captions,
            "shards": len(split.shards),
            "caption_words": _lengths(split.caption_words),
        }
        for name, split in manifest.splits.items()
    }
    return {
        **manifest.model_dump(
            include={"format_version", "layout", "size", "vector_size", "skipped_images", "skipped_captions"}
        ),
        "classes": len(manifest.classes),
        "fingerprint": manifest.fingerprint,
        "splits": splits,
        "verified": verify,
        "sheet": str(sheet_path),
    }


def as_text(facts: dict[str, Any]) -> str:
    lines = [f"{facts['layout']} at {facts['size']} px, {facts['classes'] or 'no'} classes", ""]
    lines.append(f"{'split':<6}{'images':>11}{'captions':>11}{'shards':>8}   words a caption: least, median, 95%, most")
    for name, split in facts["splits"].items():
        words = ", ".join(map(str, split["caption_words"].values()))
        lines.append(f"{name:<6}{split['images']:>11,}{split['captions']:>11,}{split['shards']:>8,}   {words}")
    lines += ["", f"Skipped: {facts['skipped_images']} images, {facts['skipped_captions']} captions"]
    lines.append(f"Contact sheet: {facts['sheet']}")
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


def _contact_sheet(dataset: Dataset) -> Image.Image:
    samples = list(dataset.samples("train", range(min(SHEET_IMAGES, dataset.manifest.splits["train"].images))))
    side = min(max(dataset.manifest.size, 128), 192)
    cells = [ImageOps.pad(Image.open(io.BytesIO(sample.jpeg)), (side, side), color="white") for sample in samples]
    return pictures.captioned_grid(cells, [sample.captions[0] for sample in samples])
