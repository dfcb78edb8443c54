"""The full-size presets, on real photographs."""

import math

import pytest
import torch

from t2igan.cluster.batches import model_batch
from t2igan.gan.models.damsm.task import DamsmTask
from t2igan.gan.task import Progress
from t2igan.gan.text.vocabulary import build_vocabulary
from t2igan.settings import load_config, preset_names
from t2igan.shards.dataset import Dataset
from t2igan.shards.stream import stream

pytestmark = pytest.mark.slow


def damsm_task(config, dataset):
    torch.manual_seed(0)
    return DamsmTask(config.encoder.damsm, build_vocabulary(dataset.captions("train")), config.encoder.rate)


def batches(dataset, config, task, size):
    for batch in stream(dataset, resolution=config.model.resolution, batch_size=size, seed=0):
        yield model_batch(batch, task, torch.device("cpu"))


@pytest.mark.parametrize("preset", [name for name in preset_names() if load_config(name).model.resolution == 256])
def test_real_steps_give_finite_losses_and_reach_every_parameter(preset, real_shards, ranks):
    from t2igan.cluster.trainer.stepper import Stepper

    def check(task):
        stepper, source = Stepper(task, config.train, ranks), batches(dataset, config, task, 2)
        logged = stepper.step(Progress(1), [next(source)]) + stepper.step(Progress(2), [next(source)])
        assert all(math.isfinite(term) for terms in logged for term in terms.values())
        for engine in stepper.engines.values():
            # Adam's first moment is zero only where every gradient was.
            assert [
                name for name, p in engine.parameters.items() if not engine.optimizer.state[p]["exp_avg"].any()
            ] == []

    config, dataset = load_config(preset), Dataset(real_shards(preset.partition("-")[2] or "cub", 256))
    damsm = damsm_task(config, dataset)
    if preset.startswith("ppan"):  # The others' encoders are the same.
        check(damsm)
    task = config.model.build_task(damsm.encoders(), len(dataset.manifest.classes))
    if preset.startswith("ppan"):  # The others' orthogonal weights alone would take longer than all the steps.
        task.initialise()
    check(task)


def test_ppans_perceptual_term_is_neither_nil_nor_dominant(real_shards, ranks):
    from t2igan.cluster.trainer.stepper import Stepper

    config = load_config("ppan-small", ["train.precision=fp32", "model.perceptual_weight=0.1"])
    dataset = Dataset(real_shards("flowers", 64))
    task = config.model.build_task(damsm_task(config, dataset).encoders(), len(dataset.manifest.classes))
    task.initialise()
    stepper, source = Stepper(task, config.train, ranks), batches(dataset, config, task, 16)
    for step in range(50):  # At first the adversarial gradients are far larger than they will be.
        stepper.step(Progress(step), [next(source)])
    _, update = task.updates(next(source))
    parameters = list(task.generator.parameters())
    own, whole = (
        torch.nn.utils.get_total_norm(torch.autograd.grad(loss, parameters, retain_graph=True, materialize_grads=True))
        for loss in (config.model.perceptual_weight * update.terms["g_perceptual"], update.loss)
    )
    print(f"share of the gradient norm: {own / whole:.3f}")
    assert 0.01 < own / whole < 0.5
