"""Loading and `prepare`. Run `python -m benchmarks.data --help` on a quiet machine."""

import itertools
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

import cyclopts
import psutil
from PIL import Image

from cluster import machine
from shards.dataset import Dataset
from shards.prepare import prepare
from shards.record import Record
from shards.sources import read_source
from shards.storage import locate
from shards.stream import stream

T2IGAN = Path(sys.executable).with_name("t2igan")
COCO_IMAGES, BATCH = 123_000, 20

Part = Literal["loading", "prepare", "index"]
Row = dict[str, Any]


def interleaved(contenders: dict[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """The median of each, with the rounds taken in turn so that a noisy minute hits all alike."""
    results = [{name: measure() for name, measure in contenders.items()} for _ in range(rounds)]
    return {name: statistics.median(result[name] for result in results) for name in contenders}


def attngan_style_batches(records: list[Record]) -> Iterator[Any]:
    """From the original files, to normalised float images at three sizes."""
    import torch
    from torchvision import transforms

    augment = transforms.Compose(
        [transforms.Resize(304), transforms.RandomCrop(256), transforms.RandomHorizontalFlip()]
    )
    normalise = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.5)])

    def load(record: Record) -> list[torch.Tensor]:
        image = Image.open(record.path or "").convert("RGB")
        image = augment(image.crop(record.box) if record.box else image)
        return [normalise(transforms.Resize(size)(image)) for size in (64, 128)] + [normalise(image)]

    while True:
        yield torch.utils.data.default_collate([load(record) for record in random.choices(records, k=BATCH)])


def loading(source: Path, scratch: Path) -> Row:
    import torch

    records = [record for record in read_source(source)[1] if record.path and not record.span]
    # Many shards' worth, so that reading and checking them is part of the time.
    prepare(repeated(records, 3000, scratch / "source"), locate(scratch / "shards"), 256)

    def rate(batches: Iterator[Any], count: int) -> Callable[[], float]:
        def measure() -> float:
            started = time.perf_counter()
            return BATCH * sum(1 for _ in itertools.islice(batches, count)) / (time.perf_counter() - started)

        return measure

    all_cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(all_cores)})  # The loader's threads inherit this.
    torch.set_num_threads(1)
    ours = stream(Dataset(scratch / "shards", cache_gb=0), resolution=256, batch_size=BATCH, seed=0)
    rates = interleaved({"t2igan": rate(ours, 135), "baseline": rate(attngan_style_batches(records), 20)}, rounds=5)
    ours.close()
    os.sched_setaffinity(0, all_cores)
    return {"what": f"loading {source.name} at 256 px, images/s on one core", **rates}


def repeated(records: list[Record], count: int, folder: Path) -> Path:
    """A source of `count` links to the records' images, with a table that both tools read."""
    folder.mkdir()
    with (folder / "metadata.jsonl").open("w") as table:
        for number, record in zip(range(count), itertools.cycle(records), strict=False):
            (link := folder / f"{number}.jpg").symlink_to(record.path or "")
            print(json.dumps({"image": link.name, "url": link.as_uri(), "caption": record.captions[0]}), file=table)
    return folder


def timed(command: list[Any], output: Path) -> tuple[float, int]:
    """Seconds, and the peak memory of the command's own process."""
    shutil.rmtree(output, ignore_errors=True)
    started, peak = time.perf_counter(), 0
    with (output.parent / "log").open("w+") as log:
        process = psutil.Popen(list(map(str, command)), stdout=log, stderr=subprocess.STDOUT)
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
    if process.returncode:
        raise SystemExit((output.parent / "log").read_text())
    return time.perf_counter() - started, peak


def preparing(source: Path, count: int, img2dataset: Path, scratch: Path, rounds: int) -> Row:
    folder, out = repeated(read_source(source)[1], count, scratch / "source"), scratch / "out"
    peer = [img2dataset, "--url_list", folder / "metadata.jsonl", "--input_format=jsonl", "--caption_col=caption"]
    peer += ["--output_folder", out, "--output_format=webdataset", "--image_size=304", "--resize_mode=keep_ratio"]
    peer += [f"--processes_count={machine.cores()}", "--thread_count=4", "--disallowed_header_directives=[]"]
    peer += [f"--number_sample_per_shard={min(1000, count // machine.cores())}"]

    def rate(command: list[Any]) -> Callable[[], float]:
        return lambda: count / timed(command, out)[0]

    rates = interleaved({"t2igan": rate([T2IGAN, "prepare", folder, out]), "baseline": rate(peer)}, rounds)
    if sum(json.loads(path.read_text())["successes"] for path in out.glob("*_stats.json")) != count:
        raise SystemExit("img2dataset did not write every image, so its time is not comparable.")
    return {"what": f"prepare {count:,} {source.name} images at 256 px, images/s", **rates}


def large_index(images: int, scratch: Path) -> Row:
    """COCO's layout with five captions an image. The images are tiny, so that the index is what costs."""
    source, words = scratch / "coco", [f"word{number}"[: 3 + number % 4] for number in range(1000)]
    (source / "annotations").mkdir(parents=True)
    for part, count in ("train2017", images - images // 25), ("val2017", images // 25):
        (source / part).mkdir()
        for number in range(count):
            if number % 50_000 == 0:  # A file can have only so many links.
                Image.new("RGB", (19, 19)).save(original := source / part / f"{number}.jpg")
            else:
                os.link(original, source / part / f"{number}.jpg")
        listed = [{"id": number, "file_name": f"{number}.jpg", "width": 19, "height": 19} for number in range(count)]
        captions = [
            {"id": n, "image_id": n // 5, "caption": " ".join(random.choices(words, k=10))} for n in range(5 * count)
        ]
        (source / f"annotations/captions_{part}.json").write_text(
            json.dumps({"images": listed, "annotations": captions})
        )
    del listed, captions
    seconds, peak = timed([T2IGAN, "prepare", source, scratch / "out", "--size=16"], scratch / "out")
    return {"what": f"prepare an index of {images:,} images, seconds", "t2igan": seconds, "driver_gb": peak / 1e9}


def main(
    source: Path,
    *,
    only: tuple[Part, ...] = ("loading", "prepare", "index"),
    img2dataset: Path | None = None,
    out: Path | None = None,
) -> None:
    """Prints a table, and writes the same as JSON to OUT.

    Parameters
    ----------
    source
        Any data set of photographs that `prepare` reads. A small sample is enough.
    img2dataset
        That program, installed in an environment of its own. Without it, `prepare` is not compared.
    """
    jobs: list[Callable[[Path], Row]] = []
    if "loading" in only:
        jobs.append(lambda scratch: loading(source.resolve(), scratch))
    if "prepare" in only and img2dataset:
        jobs.append(lambda scratch: preparing(source.resolve(), 2000, img2dataset, scratch, rounds=3))
        jobs.append(lambda scratch: preparing(source.resolve(), 12_000, img2dataset, scratch, rounds=1))
    if "index" in only:
        jobs.append(lambda scratch: large_index(COCO_IMAGES, scratch))
        jobs.append(lambda scratch: large_index(10 * COCO_IMAGES, scratch))
    rows = []
    for job in jobs:
        with tempfile.TemporaryDirectory() as scratch:
            rows.append(row := job(Path(scratch)))
        if "baseline" in row:
            row["ratio"] = row["t2igan"] / row["baseline"]
        print(
            f"{row['what']:<56}",
            *(f"{key} {value:8.2f}" for key, value in row.items() if key != "what"),
            sep="  ",
            flush=True,
        )
    if out:
        out.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    cyclopts.run(main)
