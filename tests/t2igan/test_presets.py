"""The papers' presets, at their full size, on real photographs."""

import math

import pytest
import torch

from cluster.batches import model_batch
from gan.damsm.task import DamsmTask
from gan.task import weighted_sum
from gan.text.vocabulary import build_vocabulary
from shards.dataset import Dataset
from shards.stream import fixed_batch
from t2igan.settings import load_config, preset_names

pytestmark = pytest.mark.slow


def set_up(preset, real_shards):
    config, dataset = load_config(preset), Dataset(real_shards(preset.partition("-")[2], 256))
    torch.manual_seed(0)
    damsm = DamsmTask(config.encoder.damsm, build_vocabulary(dataset.captions("train")), config.encoder.rate)
    batch = model_batch(fixed_batch(dataset, "train", [0, 1], 256), damsm.text_encoder, torch.device("cpu"))
    return config, damsm, len(dataset.manifest.classes), batch


@pytest.mark.parametrize("preset", [name for name in preset_names() if name.endswith(("-cub", "-coco", "-flowers"))])
def test_real_steps_give_finite_losses_and_reach_every_parameter(preset, real_shards, ranks):
    from cluster.trainer.stepper import Stepper

    config, damsm, classes, batch = set_up(preset, real_shards)
    for make in lambda: damsm, lambda: config.model.build_task(damsm.encoders(), classes):
        stepper = Stepper(make(), config.train, ranks)
        logged = stepper.step(1, batch) + stepper.step(2, batch)
        assert all(math.isfinite(term) for terms in logged for term in terms.values())
        for engine in stepper.engines.values():
            # Adam's first moment is zero only where every gradient was.
            assert [name for name, p in engine.parameters.items() if not engine.adam.state[p]["exp_avg"].any()] == []


def test_ppans_perceptual_term_is_neither_nil_nor_dominant(real_shards):
    config, damsm, classes, batch = set_up("ppan-cub", real_shards)
    task = config.model.build_task(damsm.encoders(), classes)
    _, update = task.updates(batch)
    perceptual = weighted_sum({"g_perceptual": update.terms["g_perceptual"]}, task.weights)
    own, whole = (
        torch.nn.utils.get_total_norm(
            torch.autograd.grad(loss, list(task.generator.parameters()), retain_graph=True, materialize_grads=True)
        )
        for loss in (perceptual, update.loss)
    )
    print(f"share of the gradient norm: {own / whole:.3f}")
    assert 0.01 < own / whole < 0.5
