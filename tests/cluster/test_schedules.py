"""How long a run lasts, and what changes as it goes."""

import itertools
import shutil
import time
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from t2igan.cluster.monitor.status import read_status
from t2igan.cluster.run.config.length import Done, Length
from t2igan.cluster.run.directory import Run
from t2igan.cluster.trainer import timekeeper
from t2igan.gan.average import AverageGenerator
from t2igan.gan.task import Progress, Task
from t2igan.settings import load_config
from tests import support
from tests.cluster import plain


@pytest.fixture
def train(ranks, shape_shards, tmp_path):
    without_a_length = [setting for setting in support.TINY if not setting.startswith("train.steps")]
    return lambda *sets: support.train_here(ranks, tmp_path / "run", shape_shards, *sets, base=without_a_length)


@pytest.fixture
def seen(monkeypatch):
    """The `Progress` of each step, each of which takes ten seconds by the trainer's clock."""
    steps = []
    monkeypatch.setattr(Task, "advance", lambda _, progress: steps.append(progress))
    monkeypatch.setattr(timekeeper, "time", SimpleNamespace(time=time.time, monotonic=lambda: 10.0 * len(steps)))
    return steps


@pytest.mark.parametrize(
    ("preset", "encoder", "gan"),
    [
        ("msgan-cub", 200, 700),
        ("attngan-cub", 200, 700),
        ("msgan-coco", 100, 140),
        ("attngan-coco", 100, 140),
        ("ppan-cub", 200, 600),
        ("ppan-flowers", 200, 600),
        ("ppan-coco", 100, 150),
    ],
)
def test_the_papers_presets_count_in_epochs_alone(preset, encoder, gan):
    config = load_config(preset, ["train.workers=8"])
    assert [(phase.epochs, phase.steps) for phase in (config.encoder, config.train)] == [(encoder, 0), (gan, 0)]
    assert config.encoder.max_words == (15 if "coco" in preset else 18)


def test_a_length_that_is_set_replaces_the_presets():
    train = load_config("msgan-small", ["train.minutes=60"]).train
    assert (train.steps, train.epochs, train.minutes) == (0, 0, 60)


@given(st.integers(0, 300), st.integers(1, 9), st.integers(2, 50), st.integers(50, 400))
def test_the_first_length_reached_ends_it_at_the_expected_step(steps, epochs, batch, images):
    length = Length(steps=steps, epochs=epochs)
    course = (Done(step, step * batch, step * batch / images) for step in itertools.count())
    last = next(done.step for done in course if length.is_reached(done))
    assert last == length.expected_steps(Done(), batch / images) == min(steps or 10**6, -(-epochs * images // batch))


def test_a_run_in_epochs(train, trained):
    run = train("train.epochs=0.4", f"encoder.path={trained.root}")
    assert support.same_bits(support.final_state(run), support.final_state(trained))  # 48 of 108 images.
    assert run.is_trained() and read_status(run).summary().startswith("gan step 6/6")


def test_minutes_count_across_resumes_and_set_the_share(train, trained, seen):
    encoder = f"encoder.path={trained.root}"
    assert train("train.minutes=0.5", encoder).done().step == 3
    run = train("train.minutes=1", encoder)
    assert [progress.share for progress in seen] == pytest.approx([0, 1 / 3, 2 / 3, 3 / 6, 4 / 6, 5 / 6])
    assert run.is_trained() and (run.done().seconds, read_status(run).steps) == (60, 6)
    assert train("train.minutes=1", encoder).done().step == 6


def test_pretraining_takes_a_quarter_of_the_minutes_at_most(train, seen):
    run = train("train.minutes=1.3")
    assert (run.done("encoder").step, run.done().step, run.done().seconds) == (2, 6, 80)


def test_a_run_of_format_1_can_be_ended_by_epochs(ranks, tmp_path):
    stored = support.REPOSITORY / "tests/formats/1/msgan"
    run, config = Run(shutil.copytree(stored, tmp_path / "run")), str(stored / "config.toml")
    for epochs, step in (0.5, 2), (1, 3):
        support.train_here(ranks, run.root, stored.parent / "shards", f"train.epochs={epochs}", preset=config, base=[])
        assert run.is_trained() and run.done().step == step


@pytest.mark.parametrize(("preset", "halvings"), [("ppan-cub", 5), ("ppan-coco", 5), ("msgan-coco", 0)])
@pytest.mark.parametrize("workers", [1, 64])
def test_the_last_rate_is_the_same_at_any_size(preset, halvings, workers):
    config = load_config(preset, [f"train.workers={workers}"])
    assert config.model.rate_factor(0) == 1
    assert config.model.rate_factor(config.train.epochs - 0.01) == 0.5**halvings


@pytest.mark.parametrize(("epochs", "factor"), [(0.9, 1), (1, 0.98), (10.5, 0.98**10), (199, 0.1)])
def test_damsms_rate_falls_by_2_percent_an_epoch_to_a_tenth(epochs, factor):
    assert plain.damsm_task().networks["encoders"].rate(Progress(epochs=epochs)) == pytest.approx(2e-4 * factor)


@pytest.mark.parametrize(("step", "kept"), [(1, 0.1), (81, 0.9), (10**6, 0.99)])
def test_the_average_warms_up_to_its_decay(step, kept):
    trained = torch.nn.Linear(1, 1)
    torch.nn.init.ones_(trained.weight)
    average = AverageGenerator(trained, 0.99)
    torch.nn.init.zeros_(trained.weight)
    average.update(step)
    assert average.generator.weight.item() == pytest.approx(kept)
