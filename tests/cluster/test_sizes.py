"""A run means the same at any number of workers."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2igan.cluster.errors import RunError
from t2igan.cluster.run.directory import Run
from t2igan.settings import build_config, load_config, parse_assignments, preset_names
from tests import support

FOUR_GROUPS = "train.batch_size=16", "train.group_size=4", "encoder.batch_size=10"


def sizes(config):
    return config.train.batch_size, config.train.group_size


@pytest.mark.parametrize(
    ("assignments", "expected", "is_noticed"),
    [
        ([], (14, 14), False),
        (["train.workers=8"], (112, 14), False),
        (["train.workers=8", "train.batch_size=112"], (112, 14), False),
        (["train.batch_size=112"], (112, 14), False),
        (["train.workers=3", "train.batch_size=70"], (70, 14), False),
        (["train.workers=4", "train.group_size=10"], (40, 10), False),
        (["train.workers=2", "train.batch_size=64", "train.group_size=32"], (64, 32), False),
        (["train.workers=2", "train.batch_size=64"], (64, 16), True),
        (["train.workers=2", "train.batch_size=14"], (14, 7), True),
        (["train.accumulate=2"], (14, 7), True),
    ],
)
def test_the_batch_is_whole_groups_and_a_forced_group_is_announced(assignments, expected, is_noticed):
    config = load_config("msgan-coco", assignments)
    assert sizes(config) == expected
    assert (f"train.group_size {expected[1]}, not 14" in "".join(config.train.notices)) == is_noticed


def test_a_run_keeps_its_batch_and_group_when_the_workers_change():
    stored = load_config("msgan-coco", ["train.workers=8"])

    def continued(*assignments):
        return build_config([stored.model_dump(), parse_assignments(assignments)])

    fewer = continued("train.workers=2")
    assert (sizes(fewer), fewer.model, fewer.eval) == ((112, 14), stored.model, stored.eval)
    more = continued("train.workers=16", "train.batch_size=112").train
    assert (more.group_size, more.worker_counts) == (14, [1, 2, 3, 4, 8]) and "no faster than 8" in more.notices[0]


def test_a_new_run_must_have_a_group_for_each_worker(ranks, shape_shards, tmp_path):
    with pytest.raises(RunError, match=r"Try train\.batch_size=12"):
        support.train_here(ranks, tmp_path / "run", shape_shards, "train.group_size=4", "train.workers=3")


@pytest.mark.parametrize(("workers", "passes", "group"), [(1, 1, 40), (2, 1, 20), (2, 5, 4)])
def test_a_run_of_format_1_has_the_group_that_it_had(tmp_path, workers, passes, group):
    run = Run(shutil.copytree(support.REPOSITORY / "tests/formats/1/msgan", tmp_path / "run"))
    before = "batch_size = 4\nworkers = 1\nmin_workers = 1\naccumulate = 1"
    text = (run.root / "config.toml").read_text()
    (run.root / "config.toml").write_text(
        text.replace(before, f"batch_size = 40\nworkers = {workers}\naccumulate = {passes}")
    )
    run.write_config(build_config([{"train": {"workers": 1}}], [run.config().model_dump()]))
    assert sizes(run.config()) == (40, group)


@given(st.sampled_from(preset_names()), st.integers(1, 256))
def test_lengths_the_average_and_scores_follow_images(preset, workers):
    one, many = load_config(preset), load_config(preset, [f"train.workers={workers}"])
    assert (many.train.epochs, many.encoder) == (one.train.epochs, one.encoder)
    assert many.model.average_decay == pytest.approx(one.model.average_decay**workers)
    assert 0 <= many.eval.every * workers - one.eval.every < workers
    assert 0 <= many.train.steps * workers - one.train.steps < workers


def test_what_the_user_gives_in_steps_is_not_scaled():
    config = load_config("msgan-cub", ["train.workers=8", "train.steps=80", "eval.every=8", "model.average_decay=0.5"])
    assert (config.train.steps, config.eval.every, config.model.average_decay) == (80, 8, 0.5)


def losses(run):
    others = "phase", "time", "images_per_second", "ranks"
    return [{key: value for key, value in line.items() if key not in others} for line in run.metrics.read()]


@pytest.mark.slow
def test_the_losses_are_the_same_on_1_to_4_workers_and_across_a_resume(ranks, shape_shards, tmp_path):
    def launch(name, workers, *assignments):
        arguments = support.train_arguments(shape_shards, tmp_path / name, *FOUR_GROUPS, *assignments)
        with support.t2igan(tmp_path, *arguments, before=[*support.torchrun(workers), "--no-python"]) as process:
            process.succeeds()
        return Run(tmp_path / name)

    # Adam makes a whole step of a gradient's rounding error, so at the usual rates the runs would drift apart.
    slow = "model.generator_rate=1e-5", "model.discriminator_rate=1e-5", "encoder.rate=1e-4", "train.steps=8"
    expected = losses(support.train_here(ranks, tmp_path / "1", shape_shards, *FOUR_GROUPS, *slow))
    four = launch("four", 4, *slow)
    launch("changed", 2, *slow, "train.steps=3")
    launch("changed", 3, *slow, "train.steps=6", "train.zero_stage=2")
    changed = support.train_here(ranks, tmp_path / "changed", shape_shards, *FOUR_GROUPS, *slow)
    assert len(expected) == 4 + 8 and expected[-1]["images"] > 108  # Into a second epoch.
    for run in four, changed:
        assert losses(run) == [pytest.approx(line, rel=2e-3, abs=1e-5) for line in expected]
