"""`fast` through the real training loop."""

import pytest

import t2igan
from tests import support

TINY = [
    *("model.resolution=32", "model.generator_width=8", "model.discriminator_width=8", "model.code_size=8"),
    *("train.batch_size=4", "train.steps=4", "checkpoint.every=2", "eval.every=0"),
]


@pytest.fixture
def train(ranks, shape_shards, tmp_path, monkeypatch):
    monkeypatch.setattr("t2igan.cluster.trainer.phases.CALIBRATION_IMAGES", 16)
    monkeypatch.setattr("t2igan.cluster.trainer.phases.GRID_IMAGES", 2)
    return lambda name, *settings, **options: support.train_here(
        ranks, tmp_path / name, shape_shards, *settings, preset="fast", base=TINY, **options
    )


def test_a_resumed_run_equals_an_unbroken_one_and_draws_unseen_words(train):
    whole = train("whole")
    parts = train("parts", must_leave=lambda: True)
    assert 0 < parts.checkpoints["gan"].latest() < 4
    assert support.same_bits(support.final_state(train("parts")), support.final_state(whole))

    model = t2igan.load(whole.root)
    first, second = (model.generate([caption])[0] for caption in ("a vermilion orb", "ein blaues Viereck"))
    assert first.size == (32, 32) and first.tobytes() != second.tobytes()
