"""`fast` through the real training loop."""

import pytest

import t2igan
from t2igan.cluster.errors import RunError
from t2igan.shards.prepare import prepare
from t2igan.shards.sources import Reading
from t2igan.shards.storage import locate
from tests import support

TINY = [
    *("model.resolution=32", "model.generator_width=16", "model.discriminator_width=16", "model.code_size=8"),
    *("train.batch_size=4", "train.steps=3", "eval.every=0"),
]


@pytest.fixture(scope="module")
def uncaptioned_shards(shape_source, tmp_path_factory):
    prepare(shape_source, root := locate(tmp_path_factory.mktemp("bare") / "shards"), 32, Reading(captions="none"))
    return root


@pytest.mark.parametrize("data", ["shape_shards", pytest.param("uncaptioned_shards", marks=pytest.mark.slow)])
def test_a_resumed_run_equals_an_unbroken_one_and_draws_unseen_words(data, ranks, tmp_path, monkeypatch, request):
    def train(name, **options):
        shards = request.getfixturevalue(data)
        return support.train_here(ranks, tmp_path / name, shards, preset="fast", base=TINY, **options)

    monkeypatch.setattr("t2igan.cluster.trainer.phases.CALIBRATION_IMAGES", 16)
    monkeypatch.setattr("t2igan.cluster.trainer.phases.GRID_IMAGES", 2)
    whole = train("whole")
    assert 0 < train("parts", must_leave=lambda: True).checkpoints["gan"].latest() < 3
    assert support.same_bits(support.final_state(train("parts")), support.final_state(whole))

    first, second = t2igan.load(whole.root).generate(["a vermilion orb", "ein blaues Viereck"], same_noise=True)
    assert first.size == (32, 32) and first.tobytes() != second.tobytes()


def test_the_other_models_refuse_images_without_captions(uncaptioned_shards, ranks, tmp_path):
    with pytest.raises(RunError, match="has no captions"):
        support.train_here(ranks, tmp_path, uncaptioned_shards)
