import contextlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import webdataset

from t2igan.shards import images
from t2igan.shards.dataset import Dataset
from t2igan.shards.errors import DataError
from t2igan.shards.manifest import read_manifest
from t2igan.shards.plan import plan_shards
from t2igan.shards.prepare import prepare
from t2igan.shards.record import Blob, Record
from t2igan.shards.storage import locate
from tests.shards.layouts import picture
from tests.support import REPOSITORY, files_of


@pytest.fixture
def source(shape_source, tmp_path):
    return shutil.copytree(shape_source, tmp_path / "source")


@contextlib.contextmanager
def interrupted(root, plans):
    def run(job, plans):
        yield from (job(root, plan) for plan in plans[:2])
        (root / ".1234.tmp").write_bytes(b"half a shard")
        raise KeyboardInterrupt

    yield run


def test_webdataset_reads_the_shards(shape_shards):
    samples = list(webdataset.WebDataset(str(shape_shards / "train-000000.tar"), shardshuffle=False).decode("pil"))
    assert len(samples) == 32
    assert all(sample["jpg"].size == (38, 38) and {"captions", "label"} <= sample["json"].keys() for sample in samples)


def test_it_goes_on_after_an_interruption_without_redoing_work(source, shape_shards, tmp_path, monkeypatch):
    out = locate(tmp_path / "out")
    with pytest.raises(KeyboardInterrupt):
        prepare(source, out, 32, workers=interrupted)
    with pytest.raises(DataError, match="let it finish"):
        read_manifest(out)
    converted, convert = [], images.stored_image
    monkeypatch.setattr(images, "stored_image", lambda *arguments: converted.append(1) or convert(*arguments))
    prepare(source, out, 32)
    assert len(converted) == 120 - 2 * 32
    assert files_of(out) == files_of(shape_shards)


def test_images_changed_during_an_interruption_are_written_again(source, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        prepare(source, locate(tmp_path / "out"), 32, workers=interrupted)
    for image in source.glob("*.png"):
        image.write_bytes(picture(image.name))
    assert prepare(source, locate(tmp_path / "out"), 32) == prepare(source, locate(tmp_path / "fresh"), 32)


def test_other_data_is_never_replaced(source, shape_shards, tmp_path):
    out = locate(shutil.copytree(shape_shards, tmp_path / "out"))
    assert prepare(source, out, 32) == read_manifest(out)
    with pytest.raises(DataError, match="another size"):
        prepare(source, out, 16)
    shutil.copy(source / "00000.png", source / "00001.png")
    with pytest.raises(DataError, match="other data"):
        prepare(source, out, 32)
    assert files_of(out) == files_of(shape_shards)
    (out / "manifest.json").unlink()
    with pytest.raises(DataError, match="not an empty folder"):
        prepare(source, out, 32)


def test_bad_samples_are_skipped_counted_and_listed_up_to_a_share(source, tmp_path):
    (source / "00000.png").write_bytes(b"not a picture")
    (source / "00001.png").unlink()
    with (source / "captions.csv").open("a") as table:
        table.write("00002.png, ,\n")
    with pytest.raises(DataError, match="2 of 120 images"):
        prepare(source, locate(tmp_path / "out"), 32, max_skipped=0.01)
    manifest = prepare(source, locate(tmp_path / "out"), 32)
    assert (manifest.skipped_images, manifest.skipped_captions) == (2, 1)
    assert sum(split.images for split in manifest.splits.values()) == 118
    listed = map(json.loads, (tmp_path / "out/skipped.jsonl").read_text().splitlines())
    assert {(skip["kind"], skip["source"]) for skip in listed} == {
        ("image", "00000.png"),
        ("image", "00001.png"),
        ("caption", "00002.png"),
    }


@pytest.mark.parametrize(("images", "least", "most"), [(300, 8, 9), (9855, 120, 128), (150_000, 140, 140)])
def test_there_are_enough_shards_for_many_workers(images, least, most):
    plan = plan_shards([Record(str(n), Blob("path"), ["a"]) for n in range(images)], 64)
    assert least <= sum(shard.split == "train" for shard in plan) <= most


def test_the_held_out_split_depends_on_the_seed_and_not_on_the_order():
    def held_out(records, seed):
        return {r.name for shard in plan_shards(records, 64, seed) if shard.split == "test" for r in shard.records}

    records = [Record(str(n), Blob("path"), ["a"]) for n in range(200)]
    assert len(held_out(records, 0)) == 20
    assert held_out(records, 0) == held_out(records[::-1], 0) != held_out(records, 1)


@pytest.mark.parametrize(
    ("named", "stored", "chosen_on"),
    [
        ({"train": 6, "val": 3, "test": 2}, {"train": 6, "val": 3, "test": 2}, "val"),
        ({"train": 6, "val": 3}, {"train": 6, "test": 3}, "train"),
        ({"train": 6, "test": 2}, {"train": 6, "test": 2}, "train"),
        ({"train": 20}, {"train": 18, "test": 2}, "train"),
    ],
)
def test_val_stays_a_split_and_nothing_is_chosen_on_test(source, tmp_path, named, stored, chosen_on):
    splits = [split for split, count in named.items() for _ in range(count)]
    rows = "".join(f"{number:05d}.png,a shape,{split}\n" for number, split in enumerate(splits))
    (source / "captions.csv").write_text(f"image,caption,split\n{rows}")
    manifest = prepare(source, locate(tmp_path / "out"), 16)
    assert {name: split.images for name, split in manifest.splits.items()} == stored
    assert Dataset(tmp_path / "out").choice_split == chosen_on


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "manifest.json").write_text('{"format_version": 2}')
    with pytest.raises(DataError, match="newer than this t2igan"):
        read_manifest(locate(tmp_path))


@pytest.mark.slow
def test_ray_writes_the_same_bytes_as_one_thread(shape_source, shape_shards, tmp_path):
    program = """
import sys
from t2igan.cluster import preparing
preparing.MAX_THREADS = preparing.MAX_IMAGES_FOR_FEW_THREADS = 0
from t2igan.preparing import prepare
prepare(sys.argv[1], sys.argv[2], size=32, workers=2)
assert "ray.data" in sys.modules
"""
    subprocess.run([sys.executable, "-c", program, shape_source, tmp_path / "out"], check=True, cwd=REPOSITORY)
    assert files_of(tmp_path / "out") == files_of(shape_shards)


@pytest.mark.slow
def test_a_compressed_source_goes_to_object_storage(shape_source, s3, tmp_path):
    archive = Path(shutil.make_archive(tmp_path / "shapes", "gztar", shape_source))
    assert prepare(archive, locate(f"{s3}/from-archive"), 32) == prepare(archive, locate(tmp_path / "out"), 32)
