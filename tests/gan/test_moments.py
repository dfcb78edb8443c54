import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from t2igan.gan.models.fast.moments import Moments

MIXING = torch.tensor([[2.0, 1.0, 0.0], [0.0, 1.0, -1.0], [0.0, 0.0, 0.5]])


def reals(count):
    return torch.randn(count, 3) @ MIXING + 4


def fitted(rows):
    moments = Moments(rows.shape[1])
    moments.fit(rows)
    return moments


@pytest.mark.parametrize("first_spread", [0.05, 5])
def test_descent_finds_the_real_mean_and_covariance(first_spread):
    torch.manual_seed(0)
    moments = fitted(reals(500))
    mixing, mean = (first_spread * torch.eye(3)).requires_grad_(), torch.zeros(3, requires_grad=True)
    optimizer = torch.optim.SGD([mixing, mean])
    for rate in torch.linspace(0.3, 0.005, 400).tolist():
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        moments(reals(256), torch.randn(256, 3) @ mixing + mean).backward()
        optimizer.step()
    torch.testing.assert_close(mean, torch.full((3,), 4.0), atol=0.1, rtol=0)
    torch.testing.assert_close(mixing.T @ mixing, MIXING.T @ MIXING, atol=0.25, rtol=0)


@given(st.integers(1, 20), st.integers(1, 120), st.booleans())
def test_any_few_images_give_a_finite_gradient(count, channels, alike):
    rows = torch.ones(count, channels) if alike else torch.arange(count * channels).view(count, -1).sin()
    fakes = rows.clone().requires_grad_()
    fitted(rows)(rows, fakes).backward()
    assert fakes.grad.isfinite().all()


@pytest.mark.parametrize("value", [torch.inf, torch.nan])
def test_an_overflow_spoils_only_its_own_step(value):
    moments = fitted(reals(50))
    assert not moments(reals(4), torch.full((4, 3), value)).isfinite()
    assert moments(reals(4), reals(4)).isfinite()
