import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from t2igan.gan.models.fast.config import FastConfig
from t2igan.gan.models.fast.generator import SentenceCode
from t2igan.gan.models.fast.views import DRAWS, Views, window
from t2igan.gan.task import Progress
from t2igan.gan.text.clip import ClipEncoder
from t2igan.gan.text.sentences import SentenceCache
from tests.gan.conftest import CAPTIONS

SMALL = {"generator_width": 8, "discriminator_width": 8, "code_size": 4}


def sentences(count, seed):
    return torch.randn(count, 12, generator=torch.Generator().manual_seed(seed)) * torch.arange(12) + 5


@pytest.mark.parametrize("resolution", [32, 64, 512])
def test_a_step_reaches_every_parameter_at_any_resolution(resolution, encoders, batch):
    task = FastConfig(**SMALL, resolution=resolution).build_task(encoders, 0)
    batch = batch._replace(pixels=F.interpolate(batch.pixels, resolution), text=task.text_input(CAPTIONS, None))
    for update in task.updates(batch.split(2)[0]):
        update.loss.backward()
        parameters = task.networks[update.network].module.named_parameters()
        assert [name for name, p in parameters if not (p.grad.isfinite().all() and p.grad.any())] == []


def test_a_saturated_generator_is_drawn_back(encoders, batch):
    task = FastConfig(**SMALL, resolution=32).build_task(encoders, 0)
    bias = task.generator.sketch.bias
    bias.data.copy_(torch.tensor([500.0, -500.0, 500.0]))
    batch = batch._replace(pixels=F.interpolate(batch.pixels, 32), text=task.text_input(CAPTIONS, None))
    _, update = task.updates(batch)
    update.loss.backward()
    assert (bias.grad * bias.sign() > 1).all()


def test_the_rates_hold_and_then_cool(encoders):
    config = FastConfig(**SMALL, resolution=32, cooling=0.5)
    rate = config.build_task(encoders, 0).networks["generator"].rate
    shares = [rate(Progress(share=share)) / config.generator_rate for share in (0, 0.5, 0.75, 1)]
    assert shares == pytest.approx([1, 1, 0.51, 0.02])


@given(st.integers(1, 60), st.integers(1, 20), st.integers(0, 99))
def test_codes_are_centred_and_of_unit_spread_for_any_number_of_captions(count, size, seed):
    code, given = SentenceCode(12, size), sentences(count, seed)
    code.fit(given)
    torch.testing.assert_close(code(given).mean(dim=0), torch.zeros(size), atol=1e-3, rtol=0)
    assert code(sentences(5, seed + 1)).isfinite().all()
    assert count == 1 or code(given).square().mean().item() == pytest.approx(1, abs=1e-3)


def test_fitting_similar_captions_keeps_what_the_code_meant():
    code, probes = SentenceCode(12, 6), sentences(50, 0)
    code.fit(sentences(500, 1))
    before = code(probes)
    code.fit(sentences(500, 2))
    assert F.cosine_similarity(before, code(probes)).mean() > 0.9


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1, max_size=4))
def test_a_window_is_a_slice(corners):
    images = torch.arange(len(corners) * 3 * 81.0).view(-1, 3, 9, 9)
    expected = [image[:, y : y + 4, x : x + 4] for image, (y, x) in zip(images, corners, strict=True)]
    assert window(images, torch.tensor(corners), 4).equal(torch.stack(expected))


@pytest.mark.parametrize("resolution", [32, 64, 128, 256])
def test_both_networks_see_moving_windows_that_reach_every_pixel(resolution):
    torch.manual_seed(0)
    image = torch.rand(1, 3, resolution, resolution, requires_grad=True)
    corners = 0.1 + 0.8 * torch.cartesian_prod(torch.arange(2), torch.arange(2)).repeat(1, DRAWS // 2)
    seen = Views(resolution)(image.expand(4, -1, -1, -1), corners)
    for maps in seen.textures[0], seen.shapes[0]:
        assert not maps[0].allclose(maps[-1], atol=1e-2)
        assert torch.autograd.grad(maps.square().sum(), image, retain_graph=True)[0].any(dim=1).all()


def test_a_cached_sentence_is_the_encoders_whatever_was_asked_before():
    encoder, captions = ClipEncoder.pretrained(), ["a red bird", "ein Vogel " * 9, ""]
    together, cache = SentenceCache(encoder)(captions), SentenceCache(encoder)
    assert torch.cat([cache([caption]) for caption in reversed(captions)]).flip(0).equal(together)
    torch.testing.assert_close(together, encoder(encoder.inputs(captions)).sentence, atol=5e-3, rtol=0)
    cache.encoder = None
    assert cache(captions).equal(together)
