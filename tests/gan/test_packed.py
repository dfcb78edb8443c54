import copy

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn

from t2igan.gan.nn.packed import packed

sides = st.integers(3, 9)


def assert_packing_changes_nothing(layer, shape, channels_last=False):
    layer = layer.requires_grad_(False)
    fast = packed(copy.deepcopy(layer))
    for batch in 1, 3:
        inputs = torch.randn(batch, *shape)
        inputs = inputs.contiguous(memory_format=torch.channels_last) if channels_last else inputs
        with torch.inference_mode():
            torch.testing.assert_close(fast(inputs), layer(inputs), atol=3e-5, rtol=1e-4)


@given(
    st.sampled_from([nn.Conv2d, nn.ConvTranspose2d]),
    st.tuples(st.integers(1, 3), st.integers(1, 3)),
    st.fixed_dictionaries(
        {"stride": st.integers(1, 2), "padding": st.integers(0, 1), "groups": st.integers(1, 2), "bias": st.booleans()}
    ),
    st.tuples(sides, sides),
    st.booleans(),
)
@example(nn.Conv2d, (3, 3), {"padding": "same"}, (4, 4), False)
@example(nn.Conv2d, (3, 3), {"padding": 1, "padding_mode": "reflect"}, (4, 4), False)
def test_any_convolution(kind, kernel, options, size, channels_last):
    torch.manual_seed(0)
    assert_packing_changes_nothing(kind(4, 6, kernel, **options), (4, *size), channels_last)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("size", [(32, 5), (36, 1), (33, 4)])
def test_a_wide_convolution_by_winograds_rows(size, channels_last):
    torch.manual_seed(0)
    assert_packing_changes_nothing(nn.Conv2d(128, 136, 3, padding=1), (128, *size), channels_last)


@pytest.mark.parametrize("shape", [(5,), (2, 5), (2, 3, 5)])
def test_a_linear_layer(shape):
    assert_packing_changes_nothing(nn.Linear(5, 7), shape)


def test_a_layer_whose_weight_is_made_at_each_call_is_left_alone():
    assert_packing_changes_nothing(nn.Sequential(nn.utils.spectral_norm(nn.Linear(5, 7))).eval(), (5,))


def test_gradients_still_pass():
    layer, inputs = packed(nn.Linear(5, 7)), torch.ones(5, requires_grad=True)
    layer(inputs).sum().backward()
    torch.testing.assert_close(inputs.grad, layer.weight.sum(dim=0))
