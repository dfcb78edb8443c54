"""Freezing changes no module's function, and no gradient passes through an operator that GPUs get wrong."""

import copy
import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import parametrizations
from torch.utils._python_dispatch import TorchDispatchMode

from t2igan.gan.files import weights
from t2igan.gan.models.msgan.config import MsganConfig
from t2igan.gan.models.ppan.config import PpanConfig
from t2igan.gan.nn.backbones import FeatureMaps, pretrained
from t2igan.gan.nn.convolution import Conv, TransposedConv, UpConv
from t2igan.gan.nn.frozen import freeze
from t2igan.gan.registry import MODELS
from t2igan.gan.text.vectors import VectorEncoder


class Doubled(nn.Conv2d):
    def forward(self, features):
        return 2 * super().forward(features)


LAYERS = [
    lambda: nn.Conv2d(3, 3, 1),
    lambda: Conv(3, 3, 3, 1, 1),
    lambda: UpConv(3, 3),
    lambda: TransposedConv(3, 3),
    lambda: Doubled(3, 3, 1),
    lambda: parametrizations.spectral_norm(nn.Conv2d(3, 3, 1)),
    lambda: parametrizations.weight_norm(UpConv(3, 3)),
    *[lambda: nn.BatchNorm2d(3)] * 3,
    lambda: nn.BatchNorm2d(3, affine=False),
    lambda: nn.BatchNorm2d(3, track_running_stats=False),
    nn.Tanh,
]


class InAnyOrder(nn.Module):
    def __init__(self, layers, order):
        super().__init__()
        self.layers, self.order = nn.Sequential(*layers), order

    def forward(self, features):
        for place in self.order:
            features = self.layers[place % len(self.layers)](features)
        return features


def assert_unchanged_by_freezing(network):
    x = torch.randn(2, 3, 4, 4)
    with torch.no_grad():
        network(3 * x + 1)  # Moves BatchNorm's statistics.
    torch.testing.assert_close(freeze(copy.deepcopy(network))(x), network.eval()(x), atol=1e-4, rtol=1e-4)


@given(st.lists(st.sampled_from(LAYERS), min_size=2, max_size=5), st.lists(st.integers(0, 4), min_size=2, max_size=5))
def test_layers_run_in_any_order(makers, order):
    torch.manual_seed(0)
    assert_unchanged_by_freezing(InAnyOrder([make() for make in makers], order))


def test_any_two_layers_in_a_row():
    torch.manual_seed(0)
    for first, second in itertools.product(LAYERS, repeat=2):
        assert_unchanged_by_freezing(nn.Sequential(first(), second()))


@pytest.mark.parametrize("name", MODELS.built_in)
def test_every_built_in_generator_is_folded_and_keeps_its_function(name):
    torch.manual_seed(0)
    encoder = VectorEncoder(256)
    generator = MODELS[name](resolution=64, generator_width=16).build_generator(encoder)
    inputs = encoder(torch.randn(4, 256)), torch.randn(4, generator.noise_size)
    with torch.no_grad():
        generator(*inputs)  # Moves BatchNorm's statistics.
    frozen = freeze(copy.deepcopy(generator))
    assert not any(isinstance(module, UpConv) for module in frozen.modules())
    torch.testing.assert_close(frozen(*inputs).images, generator.eval()(*inputs).images, atol=1e-4, rtol=1e-4)


class RiskyOperators(TorchDispatchMode):
    """The first is wrong on CUDA before torch 2.14.1. From 2.14, the second needs a C compiler there."""

    def __init__(self):
        super().__init__()
        self.found, self.count = [], 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.count += 1
        if operator is torch.ops.aten.avg_pool2d_backward.default and any(args[4]):
            self.found.append("the gradient of a padded average pool")
        if operator is torch.ops.aten.bmm.default and args[0].shape[-1] == 1:
            self.found.append("a batched product of inner size 1")
        return operator(*args, **(kwargs or {}))


@pytest.mark.parametrize("kind", [MsganConfig, PpanConfig])
def test_a_step_uses_no_risky_operator(kind, encoders, batch):
    task = kind(resolution=32, stages=2, generator_width=4, discriminator_width=2).build_task(encoders, 3)
    with RiskyOperators() as operators:
        for update in task.updates(batch):
            update.loss.backward()
    assert operators.count > 100 and operators.found == []


def test_inception_uses_no_risky_operator():
    backbone = FeatureMaps(weights.INCEPTION, [4])
    with RiskyOperators() as operators:
        backbone(torch.zeros(1, 3, 80, 80, requires_grad=True))[0].sum().backward()
    assert operators.count > 100 and operators.found == []


def test_a_frozen_inception_has_the_same_features_and_gradient():
    plain = pretrained(weights.INCEPTION, features_only=True, out_indices=[3, 4]).eval().requires_grad_(False)
    images = torch.randn(1, 3, 107, 107, generator=torch.Generator().manual_seed(0), requires_grad=True)
    results = []
    for network in plain, freeze(copy.deepcopy(plain)):
        maps = network(images)
        results.append([*maps, *torch.autograd.grad(sum(x.square().sum() for x in maps), images)])
    assert all((ours - theirs).norm() < 1e-2 * theirs.norm() for theirs, ours in zip(*results, strict=True))
