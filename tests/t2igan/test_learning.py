"""Each model learns to draw what captions say, and only through its text input."""

import random

import numpy as np
import pytest
import torch

import t2igan
from t2igan.demo import shapes
from t2igan.gan.task import GanTask
from t2igan.gan.text.encoder import Text
from tests import support

SHORT = [
    *("model.resolution=16", "model.stages=1", "model.generator_width=8", "model.discriminator_width=4"),
    *("model.noise_size=16", "model.condition_size=32", "model.generator_rate=2e-3", "model.discriminator_rate=2e-3"),
    *("model.kl_weight=0.1", "train.steps=100", "train.precision=fp32", "eval.every=0"),
]
MODELS = {
    "msgan-small": ["model.damsm_weight=0"],
    "ppan-small": ["train.steps=150"],
}
LEARNT = 0.4


def agreement(run):
    """The correlation between how the generated pictures of all scenes differ, and how the true ones do."""
    made = t2igan.load(run.root).generate([scene.caption for scene in shapes.SCENES])
    true = [shapes.draw(scene, random.Random(0)).resize(made[0].size) for scene in shapes.SCENES]
    return np.corrcoef([(pictures - np.mean(pictures, axis=0)).ravel() for pictures in (made, true)])[0, 1]


@pytest.fixture(scope="module")
def train(ranks, shape_shards, tmp_path_factory):
    folder = tmp_path_factory.mktemp("learning")
    encoder = support.train_here(ranks, folder, shape_shards, "encoder.steps=80", "encoder.batch_size=24")

    def train(preset, *more):
        out, settings = tmp_path_factory.mktemp(preset), [*MODELS[preset], f"encoder.path={encoder.root}", *more]
        return support.train_here(ranks, out, shape_shards, *settings, preset=preset, base=SHORT)

    return train


@pytest.mark.parametrize("preset", MODELS)
def test_pictures_follow_the_caption(train, preset):
    assert agreement(train(preset)) > LEARNT


@pytest.mark.slow
def test_the_pictures_of_fast_follow_the_caption(ranks, shape_shards, tmp_path):
    small = ["model.resolution=32", "model.generator_width=32", "model.discriminator_width=16", "model.code_size=16"]
    run = support.train_here(
        ranks, tmp_path, shape_shards, "train.steps=250", "eval.every=0", preset="fast", base=small
    )
    assert agreement(run) > LEARNT


@pytest.mark.slow
def test_bf16_learns_as_fp32_does(train):
    half, full = (agreement(train("msgan-small", f"train.precision={name}")) for name in ("bf16", "fp32"))
    assert half > LEARNT and half == pytest.approx(full, abs=0.2)


@pytest.mark.parametrize("preset", MODELS)
@pytest.mark.slow
def test_they_do_not_when_the_text_is_cut_off_from_the_generator(train, preset, monkeypatch):
    def generate(task, text, noise, connected=GanTask.generate):
        return connected(task, Text(*map(torch.zeros_like, text[:2]), text.word_weights), noise)

    monkeypatch.setattr(GanTask, "generate", generate)
    assert agreement(train(preset)) < LEARNT
