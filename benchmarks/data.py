"""Loading and `prepare`."""

import itertools
import json
import math
import os
import random
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from PIL import Image

from benchmarks.measure import T2IGAN, Row, compared, interleaved, timed
from t2igan.cluster import machine
from t2igan.shards.account import Account
from t2igan.shards.dataset import Dataset
from t2igan.shards.prepare import prepare
from t2igan.shards.record import Record
from t2igan.shards.sources import read_source
from t2igan.shards.storage import locate
from t2igan.shards.stream import stream

COCO_IMAGES, BATCH, SHIFT = 123_000, 20, 3


def photographs(source: Path) -> list[Record]:
    with tempfile.TemporaryDirectory() as scratch:
        records = read_source(source.resolve(), locate(scratch), Account()).records
    return [record for record in records if record.image and record.image.length is None]


def attngan_style_batches(records: list[Record]) -> Iterator[Any]:
    """From the original files, to normalised float images at three sizes."""
    import torch
    from torchvision import transforms

    augment = transforms.Compose(
        [transforms.Resize(304), transforms.RandomCrop(256), transforms.RandomHorizontalFlip()]
    )
    normalise = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.5)])

    def load(record: Record) -> list[torch.Tensor]:
        image = Image.open(record.image.path).convert("RGB")
        image = augment(image.crop(record.box) if record.box else image)
        return [normalise(transforms.Resize(size)(image)) for size in (64, 128)] + [normalise(image)]

    while True:
        yield torch.utils.data.default_collate([load(record) for record in random.choices(records, k=BATCH)])


def loading(source: Path, scratch: Path) -> Row:
    import torch

    records = photographs(source)
    photo_shards(source, 3000, scratch)  # Many shards' worth, so that reading and checking them is part of the time.

    def rate(batches: Iterator[Any], count: int) -> Callable[[], float]:
        def measure() -> float:
            started = time.process_time()
            return BATCH * sum(1 for _ in itertools.islice(batches, count)) / (time.process_time() - started)

        return measure

    all_cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(all_cores)})  # The loader's threads inherit this.
    torch.set_num_threads(1)
    ours = stream(Dataset(scratch / "shards", cache_gb=0), resolution=256, batch_size=BATCH, seed=0)
    rates = interleaved({"t2igan": rate(ours, 135), "baseline": rate(attngan_style_batches(records), 20)}, rounds=5)
    ours.close()
    os.sched_setaffinity(0, all_cores)
    return compared("load at 256 px on one core, against an AttnGAN-style loader: images a CPU-second", *rates.values())


def repeated(records: list[Record], count: int, folder: Path) -> Path:
    """A source of `count` photographs, with a table that both tools read. Repeats are cut apart: copies would merge."""
    folder.mkdir()
    side = math.ceil(math.sqrt(count / len(records)))
    with (folder / "metadata.jsonl").open("w") as table:
        for first, record in enumerate(records[:count]):
            image = Image.open(record.image.path).convert("RGB")
            for turn, number in enumerate(range(first, count, len(records))):
                left, top, slack = SHIFT * (turn % side), SHIFT * (turn // side), SHIFT * (side - 1)
                cut = image.crop((left, top, image.width - slack + left, image.height - slack + top))
                cut.save(path := folder / f"{number}.jpg", quality=95)
                row = {"image": path.name, "url": path.as_uri(), "caption": record.captions[0], "label": number % 200}
                print(json.dumps(row), file=table)
    return folder


def photo_shards(source: Path, count: int, scratch: Path) -> Path:
    prepare(repeated(photographs(source), count, scratch / "source"), locate(scratch / "shards"), 256)
    return scratch / "shards"


def preparing(source: Path, count: int, img2dataset: Path, scratch: Path, rounds: int) -> Row:
    folder, out = repeated(photographs(source), count, scratch / "source"), scratch / "out"
    peer = [img2dataset, "--url_list", folder / "metadata.jsonl", "--input_format=jsonl", "--caption_col=caption"]
    peer += ["--output_folder", out, "--output_format=webdataset", "--image_size=304", "--resize_mode=keep_ratio"]
    peer += [f"--processes_count={machine.cores()}", "--thread_count=4", "--disallowed_header_directives=[]"]
    peer += [f"--number_sample_per_shard={min(1000, count // machine.cores())}"]

    def rate(command: list[Any]) -> Callable[[], float]:
        return lambda: count / timed(command, out)[0]

    rates = interleaved({"t2igan": rate([*T2IGAN, "prepare", folder, out]), "baseline": rate(peer)}, rounds)
    if sum(json.loads(path.read_text())["successes"] for path in out.glob("*_stats.json")) != count:
        raise SystemExit("img2dataset did not write every image, so its time is not comparable.")
    return compared(f"prepare {count:,} images at 256 px, against img2dataset: images/s", *rates.values())


def coco_index(images: int, scratch: Path) -> Path:
    """COCO's layout with five captions an image. The images are tiny, so that the index is what costs."""
    source, words = scratch / "coco", [f"word{number}"[: 3 + number % 4] for number in range(1000)]
    (source / "annotations").mkdir(parents=True)
    for part, count in ("train2017", images - images // 25), ("val2017", images // 25):
        (source / part).mkdir()
        for number in range(count):
            Image.frombytes("RGB", (19, 19), random.randbytes(3 * 19 * 19)).save(source / part / f"{number}.jpg")
        listed = [{"id": number, "file_name": f"{number}.jpg", "width": 19, "height": 19} for number in range(count)]
        captions = [
            {"id": n, "image_id": n // 5, "caption": " ".join(random.choices(words, k=10))} for n in range(5 * count)
        ]
        (source / f"annotations/captions_{part}.json").write_text(
            json.dumps({"images": listed, "annotations": captions})
        )
    return source


def large_index(images: int, scratch: Path) -> Iterator[Row]:
    source = coco_index(images, scratch)
    seconds, peak = timed([*T2IGAN, "prepare", source, scratch / "out", "--size=16"], scratch / "out")
    yield {"what": f"prepare an index of {images:,} images: seconds", "t2igan": seconds}
    yield {"what": "  the driver's peak GB", "t2igan": peak / 1e9}


def all_rows(source: Path, img2dataset: Path | None, scratch: Path) -> Iterator[Row]:
    def folder() -> Path:
        return Path(tempfile.mkdtemp(dir=scratch))

    yield loading(source, folder())
    if img2dataset:
        yield preparing(source, 2000, img2dataset, folder(), rounds=3)
        yield preparing(source, 12_000, img2dataset, folder(), rounds=1)
    for images in COCO_IMAGES, 10 * COCO_IMAGES:
        yield from large_index(images, folder())
