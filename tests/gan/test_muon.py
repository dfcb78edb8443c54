import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from t2igan.gan.nn import muon
from t2igan.gan.nn.muon import Muon, orthogonalised

BETAS = 0.0, 0.99


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 16), nn.Linear(16, 16), nn.Linear(16, 16), nn.Linear(16, 40))


def give_gradients(module, seed, scale=1.0):
    random = torch.Generator().manual_seed(seed)
    for parameter in module.parameters():
        parameter.grad = scale * torch.randn(parameter.shape, generator=random)


def assert_same(first, second, **tolerance):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), **tolerance)


@given(st.integers(2, 20), st.booleans(), st.integers(-6, 6), st.integers(0, 99))
def test_singular_values_come_near_one_and_the_vectors_stay(side, tall, exponent, seed):
    shape = (2, 3 * side + 9, side) if tall else (2, side, 3 * side + 9)
    matrices = torch.randn(shape, generator=torch.Generator().manual_seed(seed)) * 10.0**exponent
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    core = left.mT @ orthogonalised(matrices, torch.float32) @ right.mT
    values = core.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(core, values.diag_embed(), atol=1e-3, rtol=0)
    assert 0.6 < values.min() <= values.max() < 1.25


def test_it_equals_torchs_muon_on_matrices_and_its_adam_on_the_rest():
    ours, theirs = network(), network()
    matrices = [layer.weight for layer in theirs[1:]]
    options = {"momentum": muon.MOMENTUM, "ns_steps": muon.ITERATIONS, "adjust_lr_fn": "match_rms_adamw"}
    optimizers = [
        Muon(ours, BETAS, 1.0, torch.bfloat16),
        torch.optim.Muon(matrices, 1e-3, weight_decay=0, **options),
        torch.optim.Adam([theirs[0].weight, *(layer.bias for layer in theirs)], 1e-3, BETAS),
    ]
    for step in range(3):
        give_gradients(ours, step), give_gradients(theirs, step)
        for optimizer in optimizers:
            optimizer.step()
    assert_same(ours, theirs, atol=1e-4, rtol=0)
    assert (ours[1].weight - network()[1].weight).abs().max() > 5e-4


@pytest.mark.parametrize("bad", [torch.inf, torch.nan])
def test_a_skipped_step_leaves_no_trace_and_a_loss_scale_none_either(bad):
    scaled = copy.deepcopy(plain := network())
    optimizers = {module: Muon(module, BETAS, 0.5) for module in (plain, scaled)}
    for step, scale in enumerate([1024.0, bad, 4.0]):
        give_gradients(plain, step), give_gradients(scaled, step, scale)
        optimizers[scaled].grad_scale = torch.tensor(1.0 if scale is bad else scale)
        optimizers[scaled].found_inf = torch.tensor(float(scale is bad))
        optimizers[scaled].step()
        if scale is not bad:
            optimizers[plain].step()
    assert_same(plain, scaled)
