"""`train --init`."""

import shutil

import pytest

from t2igan.cluster.errors import RunError
from t2igan.cluster.run.warm_start import Init
from t2igan.gan.files.bundle import under, unpack
from t2igan.shards.prepare import prepare
from t2igan.shards.storage import locate
from tests import support

STILL = "model.generator_rate=1e-9", "model.discriminator_rate=1e-9", "train.steps=1"


@pytest.fixture(scope="module")
def other_shards(shape_source, tmp_path_factory):
    prepare(shape_source, locate(folder := tmp_path_factory.mktemp("other")), 64, seed=1)
    return folder


@pytest.fixture
def start(ranks, other_shards, tmp_path):
    return lambda source, *sets, **options: support.train_here(
        ranks, tmp_path / "run", other_shards, *STILL, *sets, origin=Init(str(source)), **options
    )


def share_equal(earlier, now):
    same = [
        name in now and now[name].shape == old.shape and now[name].allclose(old, atol=1e-6)
        for name, old in earlier.items()
    ]
    return sum(same) / len(same)


def test_from_a_run_it_takes_every_network_and_needs_that_run_no_more(trained, start, tmp_path):
    run = start(source := shutil.copytree(trained.root, tmp_path / "source"))
    before, after = support.final_state(trained), support.final_state(run)
    for network in "generator", "discriminators":
        assert share_equal(under(f"{network}.weights", before), under(f"{network}.weights", after)) == 1
        assert after[f"{network}.adam_step"] == 1
    assert (support.logged_steps(run, "encoder"), support.logged_steps(run)) == ([], [1])
    shutil.rmtree(source)
    assert start(source, "train.steps=2").done().step == 2


def test_from_a_snapshot_it_starts_the_generator(trained, start):
    run = start(trained.snapshots[3])
    after, stored = support.final_state(run), unpack(trained.snapshots[3], "snapshot")[1]
    assert share_equal(under("generator.weights", after), under("generator", stored)) == 1
    assert support.same_bits(under("text", stored), under("text", unpack(run.snapshots[1], "snapshot")[1]))
    assert "0 of" in run.read("progress")["notices"][0]


def test_a_higher_resolution_keeps_the_stages_that_were_there(trained, start):
    after = support.final_state(start(trained.root, "model.resolution=64", "model.stages=3"))
    assert share_equal(under("generator.weights", support.final_state(trained)), under("generator.weights", after)) == 1


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        (["model.generator_width=8"], "model.generator_width was 4, now 8"),
        (["model.resolution=16", "model.stages=1"], "the same or a higher resolution"),
        (["encoder.kind=clip"], "encoder.kind is damsm"),
    ],
)
def test_another_model_is_refused_and_leaves_no_run(trained, start, tmp_path, assignments, message):
    with pytest.raises(RunError, match=message):
        start(trained.root, *assignments)
    assert not (tmp_path / "run" / "config.toml").exists()
