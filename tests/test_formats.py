"""What a release has stored opens in every later one. Each folder of tests/formats was written by its release."""

import shutil

import numpy as np
import pytest
from PIL import Image

import t2igan
from t2igan.cluster.run.directory import Run
from t2igan.gan.files.bundle import FORMAT_VERSIONS, read_fields
from t2igan.shards.manifest import FORMAT_VERSION
from tests import support

FORMATS = support.REPOSITORY / "tests" / "formats"
RUNS = sorted(config.parent for config in FORMATS.glob("*/*/config.toml"))
SNAPSHOTS = sorted(picture.with_suffix("") for picture in FORMATS.glob("*/*.png"))  # Those of the runs, too.


def each_of(folders):
    return pytest.mark.parametrize("stored", folders, ids=lambda folder: f"{folder.parent.name}-{folder.name}")


def test_todays_formats_are_among_them(cli):
    newest = Run(RUNS[-1])
    for series in newest.checkpoints["gan"], newest.snapshots, newest.encoders:
        assert read_fields(series[series.latest()], series.kind)["format_version"] == FORMAT_VERSIONS[series.kind]
    facts = cli("inspect", RUNS[-1].parent / "shards", "--verify", "--json").json()
    assert (facts["format_version"], facts["splits"]["train"]["images"]) == (FORMAT_VERSION, 10)


@each_of(SNAPSHOTS)
def test_a_snapshot_makes_the_image_that_it_made_then(stored):
    (image,) = t2igan.load(stored).generate("a large red circle on a blue background", seed=1, same_noise=True)
    then = np.asarray(Image.open(stored.with_suffix(".png")), dtype=int)
    assert then.std() > 5 and np.abs(np.asarray(image) - then).max() <= 1


@each_of(RUNS)
def test_a_run_goes_on_from_its_checkpoint(stored, ranks, tmp_path):
    run = Run(shutil.copytree(stored, tmp_path / "run"))
    before, config = support.final_state(run), str(stored / "config.toml")
    support.train_here(ranks, run.root, stored.parent / "shards", "train.steps=3", preset=config, base=[])
    after = support.final_state(run)
    assert after.keys() == before.keys() and after["generator.adam_step"] == before["generator.adam_step"] + 1 == 3
    moves = [(after[name] - before[name]).abs().max() for name in before if ".weights." in name]
    assert 0 < max(moves) < 2 * run.config().model.generator_rate
