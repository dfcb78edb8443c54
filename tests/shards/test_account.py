"""Copies, and what `prepare` says of all that it left out or changed."""

import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from t2igan.shards.dataset import Dataset
from t2igan.shards.prepare import prepare
from t2igan.shards.sources import Reading
from t2igan.shards.storage import locate
from t2igan.shards.stream import stream
from tests.shards.layouts import lay_out, picture, tarred

LARGE = (480, 400)


def prepared(folder, images, **options):
    """Each image's name is its caption. Returns the counts of notes, and each split's lists of captions."""
    captions = {f"{name}.txt": f"of {name}" for name in images}
    manifest = prepare(lay_out(folder / "in", images | captions), locate(folder / "out"), 16, **options)
    dataset = Dataset(folder / "out")
    splits = {split: sorted(sorted(fields["captions"]) for fields in dataset.index(split)) for split in manifest.splits}
    return {kind: tally.count for kind, tally in manifest.account.items()}, splits


def saved(image, format="PNG", **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    "copy",
    [
        picture(1, LARGE),
        picture(1, LARGE, "BMP"),
        picture(1, LARGE, "JPEG", quality=70),
        picture(1, (240, 200), "WEBP", quality=90),
    ],
    ids=["same bytes", "another format", "lower quality", "smaller"],
)
def test_a_test_picture_stays_out_of_training_however_it_was_saved(tmp_path, copy):
    images = {"test/a.png": picture(1, LARGE), "train/b.png": copy, "train/c.png": picture(2, LARGE)}
    counts, splits = prepared(tmp_path, images)
    assert splits == {"train": [["of train/c.png"]], "test": [["of test/a.png", "of train/b.png"]]}
    assert counts == {"copy": 1, "shared": 1}


def test_pictures_that_differ_in_a_detail_or_a_shade_are_no_copies(tmp_path):
    marked = Image.open(io.BytesIO(picture(1, LARGE)))
    marked.paste("black", (200, 200, 210, 210))
    plain = {f"{level}.png": saved(Image.new("L", (24, 20), level)) for level in (100, 101)}
    counts, _ = prepared(tmp_path, {"a.png": picture(1, LARGE), "b.png": saved(marked)} | plain)
    assert counts == {"held_out": 1}


@settings(max_examples=10)
@given(st.lists(st.integers(0, 11), min_size=12, max_size=30).filter(lambda seeds: len(set(seeds)) > 1))
def test_each_picture_is_one_sample_with_all_its_captions(tmp_path_factory, seeds):
    _, splits = prepared(tmp_path_factory.mktemp("copies"), {f"{n}.png": picture(s) for n, s in enumerate(seeds)})
    expected = [sorted(f"of {n}.png" for n, own in enumerate(seeds) if own == seed) for seed in set(seeds)]
    assert sorted(splits["train"] + splits["test"]) == sorted(expected)
    assert len(splits["test"]) == (2 if len(expected) > 10 else 1)


def test_each_change_to_an_image_is_counted(tmp_path):
    padded = Image.new("RGB", (40, 40), "white")
    padded.paste(Image.open(io.BytesIO(picture(1, (40, 20)))), (0, 10))
    frames = [Image.open(io.BytesIO(picture(seed))) for seed in (2, 3)]
    images = {
        "enlarged.png": picture(4, (10, 10)),
        "cut.png": picture(5, (100, 20)),
        "transparent.png": saved(Image.new("RGBA", (24, 20), (200, 0, 0, 100))),
        "padded.png": saved(padded),
        "animated.png": saved(frames[0], "GIF", save_all=True, append_images=frames[1:]),
    }
    prepared(tmp_path, images | {"opaque.png": saved(frames[1].convert("RGBA"))})
    notes = map(json.loads, (tmp_path / "out/notes.jsonl").read_text().splitlines())
    assert {f"{n['kind']}.png": n["source"] for n in notes if n["kind"] != "held_out"} == {
        name: name for name in images
    }


def test_the_summary_names_all_that_was_not_used(cli, tmp_path):
    table = "image,caption,camera\n" + "".join(f"{n}.png,a thing,old\n" for n in range(3))
    files = {f"{n}.png": None for n in range(10)} | {"t.csv": table, "more.7z": b"7z", "test.txt": "0.png\ngone.png"}
    said = cli("prepare", lay_out(tmp_path / "in", files), tmp_path / "out", "--size=16").err
    for line in "caption: 7 (3.png;", "Files not used: 1 (more.7z)", "1 (camera)", "1 (gone.png", "in no split, taken":
        assert line in said and line in cli("inspect", tmp_path / "out").out


def test_shards_inside_their_source_are_not_read_again(tmp_path):
    lay_out(tmp_path, {"0.tgz": tarred({"a.png": None, "a.txt": "one", "b.png": None, "b.txt": "two"}, "w:gz")})
    assert prepare(tmp_path, locate(tmp_path / "out"), 16) == prepare(tmp_path, locate(tmp_path / "out"), 16)
    assert not (tmp_path / "out/.unfinished").exists()


def test_a_bare_folder_is_refused_unless_asked_for_and_then_has_empty_captions(cli, tmp_path):
    source = lay_out(tmp_path / "in", {f"{n}.png": None for n in range(5)})
    assert cli("prepare", source, tmp_path / "out").refused("5 images", "no captions", "--captions none")
    assert not prepare(source, locate(tmp_path / "out"), 16, Reading(captions="none")).captioned
    assert next(stream(Dataset(tmp_path / "out"), resolution=16, batch_size=4, seed=0)).captions == [""] * 4
    assert cli("inspect", tmp_path / "out", "--json").json()["splits"]["train"]["captions"] == 0


@pytest.mark.parametrize(
    ("caption", "words"),
    [("一朵红色的花，很大", 8), ("a dog 's ball .", 4), ("赤い花 2 本", 5), ("लाल फूल", 2), ("ดอก", 3)],
)
def test_inspect_counts_words_in_any_script(cli, tmp_path, caption, words):
    files = {"a.png": None, "b.png": None, "a.txt": caption, "b.txt": caption}
    prepare(lay_out(tmp_path / "in", files), locate(tmp_path / "out"), 16)
    assert cli("inspect", tmp_path / "out", "--json").json()["splits"]["train"]["caption_words"]["max"] == words
