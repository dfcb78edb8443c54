import errno
import os
import pickle
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import t2igan
from t2igan.demo import shapes
from t2igan.gan.errors import CaptionWarning, ModelError
from t2igan.gan.snapshot import Sampling, Snapshot, Wish
from t2igan.shards.prepare import prepare
from t2igan.shards.storage import locate
from tests import support

RED, GREEN = "a large red circle on a blue background", "a green square"


@pytest.fixture(scope="module")
def model(trained):
    return t2igan.load(trained.root)


def test_an_image_depends_on_its_caption_and_seed_alone(model):
    alone = model.generate([RED], seed=5)
    assert model.generate([GREEN, RED, GREEN], seed=4, count=2)[3] == alone[0]
    assert alone not in (model.generate([RED], seed=6), model.generate([GREEN], seed=5))


def test_captions_share_their_noise_only_on_request(trained):
    snapshot = Snapshot.load(trained.snapshots[6])
    scenes = [scene.caption for scene in shapes.SCENES]
    own, shared = (
        torch.stack([snapshot.noise_for(Wish(caption, 7, Sampling(same_noise=same))) for caption in scenes])
        for same in (False, True)
    )
    distinct = {tuple(snapshot.encoders.text.read(caption).words) for caption in scenes}
    assert len(own.unique(dim=0)) == len(distinct) and own.std(dim=0).mean() == pytest.approx(1, abs=0.05)
    assert (shared == snapshot.noise(7, Sampling())).all()


def test_a_file_says_how_to_make_it_again_and_a_repeated_caption_gives_new_images(model, trained, cli, tmp_path):
    files = cli("generate", trained.root, RED, GREEN, RED, "--count=2", "--truncation=1", "--out", tmp_path).out.split()
    images = list(map(Image.open, files))
    assert [image.text["seed"] for image in images] == [*"010123"] and files[-1].endswith("seed3.png")
    assert images[-1].text == {"caption": RED, "seed": "3", "step": "6", "truncation": "1.0"}
    assert images[-1].tobytes() == model.generate(RED, seed=3, truncation=1)[0].tobytes()
    (file,) = cli("generate", trained.root, RED, "--same-noise", "--out", tmp_path).out.split()
    assert Image.open(file).tobytes() == model.generate(RED, same_noise=True)[0].tobytes()


def test_unusable_captions_are_listed_and_the_others_are_drawn(trained, cli, tmp_path):
    (tmp_path / "all.txt").write_text("\n".join([RED, "mauve zebra", "red " * 10_000, GREEN]))
    outcome = cli("generate", trained.root, "--file", tmp_path / "all.txt", "--grid", "--out", tmp_path / "out")
    assert [file.name[:4] for file in sorted((tmp_path / "out").iterdir())] == ["0000", "0003", "grid"]
    zebra, long, summary = outcome.err.splitlines()
    assert outcome.code == 1 and "Caption 2" in zebra and "mauve zebra" in zebra and "Caption 3" in long
    assert "2 of 4 captions" in summary


def test_a_full_disk_leaves_no_broken_file(trained, cli, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    assert cli("generate", trained.root, RED, "--out", tmp_path).refused("No space") and not any(tmp_path.iterdir())


def test_training_counts_the_words_that_a_borrowed_encoder_lacks(ranks, trained, shape_source, tmp_path):
    table = shutil.copytree(shape_source, tmp_path / "source") / "captions.csv"
    table.write_text(table.read_text().replace("circle", "disc"))
    prepare(table, locate(tmp_path / "shards"), 32)
    run = support.train_here(
        ranks, tmp_path / "run", tmp_path / "shards", f"encoder.path={trained.root}", "train.steps=1"
    )
    discs = sum(caption.count("disc") for caption in run.dataset().captions("train"))
    assert f"lacks 1 of the training captions' words, such as disc. That leaves out {discs} of" in str(
        run.read("progress")["notices"]
    )


def test_files_sort_in_the_order_of_the_captions(model, trained, cli, tmp_path):
    captions = ["a yellow circle", "a ../../black square", *(f"a red circle{'!' * n}" for n in range(10))]
    (tmp_path / "more.txt").write_bytes(("\ufeff" + "\r\n\r\n".join(captions[1:])).encode())
    outcome = cli(
        "generate",
        trained.root,
        captions[0],
        "--file",
        tmp_path / "more.txt",
        "--out",
        tmp_path / "out",
        "--seed=9",
        "--count=2",
    )
    files = sorted((tmp_path / "out").iterdir())
    assert list(map(Path, outcome.out.splitlines())) == files
    assert [Image.open(file).tobytes() for file in files] == [
        i.tobytes() for i in model.generate(captions, seed=9, count=2)
    ]


def test_every_scale_a_grid_and_attention_maps(trained, cli, tmp_path):
    assert cli("generate", trained.root, GREEN, "--out", tmp_path, "--all-scales", "--grid", "--attention").code == 0
    widths = {
        file.stem.removeprefix("0000-a-green-square-seed0"): Image.open(file).width for file in tmp_path.iterdir()
    }
    assert widths == {"": 32, "-16px": 16, "grid": 8 + 136, "-attention": 8 + 4 * 136}


def test_an_earlier_image_is_not_replaced(trained, cli, tmp_path):
    for step in 3, 6, 6:
        cli("generate", trained.snapshots[step], RED, "--out", tmp_path)
    assert len(set(support.files_of(tmp_path).values())) == len(support.files_of(tmp_path)) == 2


def test_an_interpolation_runs_from_one_captions_image_to_the_others(model, trained, cli, tmp_path):
    frames = np.array(model.interpolate(RED, GREEN, 3, seed=2), dtype=int)
    assert np.abs(frames[[0, 2]] - np.array(model.generate([RED, GREEN], seed=2, same_noise=True))).max() <= 1
    assert len({frame.tobytes() for frame in frames}) == 3
    assert (
        len(cli("generate", trained.root, RED, GREEN, "--interpolate=4", "--grid", "--out", tmp_path).out.split()) == 5
    )


def test_truncation_and_averaging_narrow_the_noise(trained):
    snapshot = Snapshot.load(trained.snapshots[6])
    plain, cut, averaged = (
        torch.stack([snapshot.noise(seed, sampling) for seed in range(300)])
        for sampling in (Sampling(), Sampling(truncation=0.5), Sampling(condition_samples=16))
    )
    code = snapshot.generator.condition_size
    assert plain.std() == pytest.approx(1, abs=0.03) and 0.49 < cut.abs().max() <= 0.5
    assert averaged[:, :code].std() == pytest.approx(1 / 4, abs=0.01) and averaged[:, code:].equal(plain[:, code:])


def test_unknown_words_and_cuts_are_named(model, trained, cli, tmp_path):
    with pytest.warns(CaptionWarning, match="mauve, zebra"):
        assert model.generate("a mauve zebra circle") == model.generate("a circle")
    with pytest.raises(ModelError, match="knows no word"):
        model.generate([RED, "mauve zebra"])
    outcome = cli("generate", trained.root, f"{RED} square", "red zebra", "--out", tmp_path / "out")
    assert outcome.code == 0 and "cut after 8 words, before 'square'" in outcome.err and ": zebra" in outcome.err
    for arguments, cause in (
        (["zebra"], "knows no word"),
        ([""], "knows no word"),
        ([RED, "--truncation=0"], "above 0"),
        ([], "at least one"),
    ):
        assert cli("generate", trained.root, *arguments, "--out", tmp_path / "none").refused(cause)
    assert not (tmp_path / "none").exists()


def test_a_snapshot_alone_works_without_ray_or_any_download(model, trained, tmp_path):
    shutil.copytree(trained.snapshots[6], tmp_path / "copied")
    environment = os.environ | {
        "HF_HOME": str(tmp_path / "empty"),
        "HF_HUB_OFFLINE": "1",
        "PYTHONPATH": support.without_ray(tmp_path),
    }
    subprocess.run(
        [support.BIN / "t2igan", "generate", "copied", RED, "--out", "out"], cwd=tmp_path, env=environment, check=True
    )
    (file,) = (tmp_path / "out").iterdir()
    assert Image.open(file).tobytes() == model.generate(RED)[0].tobytes()


PPAN = "model.resolution=32", "model.stages=2"


@pytest.mark.parametrize(
    ("preset", "encoder"), [("msgan-small", "clip"), ("ppan-small", "clip"), ("ppan-small", "damsm")]
)
@pytest.mark.slow
def test_each_model_takes_each_encoder(ranks, shape_shards, tmp_path, preset, encoder):
    sets = *PPAN, f"encoder.kind={encoder}", "train.steps=2", "train.batch_size=2"
    model = t2igan.load(support.train_here(ranks, tmp_path / "run", shape_shards, *sets, preset=preset).root)
    first, second = model.generate([RED, GREEN])
    assert first != second
    assert (model.review("a mauve zebra") == []) == (encoder == "clip")


def test_ppan_takes_precomputed_vectors(ranks, shape_source, cli, tmp_path):
    source, vectors = tmp_path / "flowers", np.random.default_rng(0).normal(size=(2, 8, 1, 1024))
    for number, split in enumerate(["train", "test"]):
        names = [f"image_{number}{row}" for row in range(8)]
        for folder in "jpg", split, f"text_c10/class_0000{number}":
            (source / folder).mkdir(parents=True, exist_ok=True)
        for row, name in enumerate(names):
            shutil.copy(shape_source / f"000{number}{row}.png", source / f"jpg/{name}.jpg")
            (source / f"text_c10/class_0000{number}/{name}.txt").write_text("a shape")
        (source / split / "filenames.pickle").write_bytes(pickle.dumps([f"jpg/{name}" for name in names]))
        (source / split / "char-CNN-RNN-embeddings.pickle").write_bytes(pickle.dumps(vectors[number]))
    prepare(source, locate(tmp_path / "shards"), 32)
    run = support.train_here(
        ranks,
        tmp_path / "run",
        tmp_path / "shards",
        *PPAN,
        "encoder.kind=vectors",
        "train.steps=2",
        preset="ppan-small",
    )

    np.save(tmp_path / "two.npy", vectors[1, :2, 0])
    assert cli("generate", run.root, "--vectors", tmp_path / "two.npy", "--out", tmp_path / "out").code == 0
    assert len(set(support.files_of(tmp_path / "out").values())) == 2
    assert cli("generate", run.root, RED, "--out", tmp_path / "out").refused("--vectors")
    assert cli("evaluate", run.root, "--json").json()["fid"] > 0


def test_bf16_is_an_option_and_gives_nearly_the_same_image(model, trained, cli, tmp_path):
    (file,) = cli("generate", trained.root, RED, "--precision=bf16", "--out", tmp_path).out.split()
    with torch.autocast("cpu"):
        exact = model.generate(RED)
    assert exact == model.generate(RED) and 0 < np.abs(np.asarray(Image.open(file), int) - exact[0]).mean() < 2
