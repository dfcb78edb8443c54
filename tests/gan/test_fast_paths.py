"""Each fast way to compute against the plain formula, in outputs and in gradients."""

import copy
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from t2igan.cluster.check.plain import plain_models
from t2igan.gan.models.msgan.config import MsganConfig
from t2igan.gan.models.msgan.losses import discriminator_terms
from t2igan.gan.models.ppan.config import PpanConfig
from t2igan.gan.nn import casting, convolution, layers, winograd
from t2igan.gan.nn.convolution import Conv, TransposedConv, UpConv
from t2igan.gan.nn.frozen import freeze
from t2igan.gan.nn.layers import cosines, norm_leaky, pyramid, resize, side_by_side
from t2igan.gan.task import summed_by_name
from tests import support

SMALL = {"resolution": 32, "stages": 2, "generator_width": 4, "discriminator_width": 2}
CONFIGS = pytest.mark.parametrize("config", [MsganConfig(**SMALL), PpanConfig(**SMALL)], ids=lambda config: config.name)
few = st.integers(1, 5)


def tiling(on):
    return mock.patch.multiple(convolution, TILING_PAYS=on, MIN_CHANNEL_PAIRS=0, MIN_CHANNEL_PAIRS_ON_SMALL_MAPS=0)


def assert_near(fast, plain, tolerance=1e-4):
    for one, other in zip(fast, plain, strict=True):
        assert one.shape == other.shape and (one - other).norm() <= tolerance * (other.norm() + 0.1)


def assert_same_function(fast, plain, inputs):
    assert_near([fast], [plain])
    direction = torch.randn(plain.shape)
    assert_near(*(torch.autograd.grad(output, inputs, direction) for output in (fast, plain)))


@given(few, few, few, st.integers(1, 11), st.integers(1, 11), st.sampled_from([1, 2, "up"]), st.sampled_from([1, 999]),
       st.sampled_from([1, 2**20]), st.sampled_from(["input", "weight", "both"]), st.booleans())  # fmt: skip
def test_convolutions(images, inputs, outputs, height, width, stride, min_tiles, chunk, wanted, tiled):
    torch.manual_seed(0)
    layer = UpConv(inputs, outputs) if stride == "up" else Conv(inputs, outputs, stride + 2, stride, 1)
    x = torch.randn(images, inputs, height + 1, width + 1).requires_grad_(wanted != "weight")
    layer.weight.requires_grad_(wanted != "input")
    enlarged = F.interpolate(x, scale_factor=2) if stride == "up" else x
    with tiling(tiled or stride != "up"), mock.patch.multiple(winograd, MIN_TILES=min_tiles, CHUNK_VALUES=chunk):
        plain = F.conv2d(enlarged, layer.weight, layer.bias, layer.stride, 1)
        assert_same_function(layer(x), plain, [tensor for tensor in (x, layer.weight) if tensor.requires_grad])


@given(few, few, few, st.integers(1, 9), st.sampled_from([1, 999]))
def test_a_transposed_convolution_is_torchs(images, inputs, outputs, side, min_tiles):
    torch.manual_seed(0)
    layer, x = TransposedConv(inputs, outputs), torch.randn(images, inputs, side, side, requires_grad=True)
    with tiling(True), mock.patch.object(winograd, "MIN_TILES", min_tiles):
        assert_same_function(layer(x), nn.ConvTranspose2d.forward(layer, x), [x, layer.weight])


@pytest.mark.parametrize(
    "options",
    [
        *({"groups": 2}, {"dilation": 2}, {"padding_mode": "reflect"}, {"stride": (1, 2)}, {"kernel_size": (3, 1)}),
        *({"kernel_size": 5, "stride": 3}, {"kernel_size": 6, "padding": 0, "groups": 2}, {"padding": "same"}),
    ],
)
def test_a_convolution_takes_all_of_torchs_options(options):
    layer, x = Conv(2, 4, **{"kernel_size": 3, "padding": 1} | options), torch.randn(2, 2, 6, 6, requires_grad=True)
    with tiling(True):
        assert_same_function(layer(x), nn.Conv2d.forward(layer, x), [x, layer.weight])


@given(few, few, st.integers(2, 9), st.sampled_from([1, 2]), st.sampled_from([1, 999]))
def test_a_gradient_penalty_through_tiled_convolutions(inputs, outputs, side, stride, min_tiles):
    torch.manual_seed(0)
    network = nn.Sequential(UpConv(inputs, outputs), nn.Tanh(), Conv(outputs, 3, stride + 2, stride, 1), nn.Tanh())
    x = torch.randn(2, inputs, side, side).requires_grad_()

    def penalty():
        slopes = torch.autograd.grad(network(x).sum(), [x, *network.parameters()], create_graph=True)
        return sum(slope.square().mean() for slope in slopes)

    with plain_models():
        plain = penalty()
    with tiling(True), mock.patch.object(winograd, "MIN_TILES", min_tiles):
        assert_same_function(penalty(), plain, [x, *network.parameters()])


@pytest.mark.slow
def test_tiled_convolutions_compile():
    support.program("g++")
    network, x = torch.nn.Sequential(UpConv(3, 4), Conv(4, 5, 4, 2, 1)), torch.randn(2, 3, 6, 6).requires_grad_()
    with tiling(True), mock.patch.object(winograd, "MIN_TILES", 1):
        assert_same_function(torch.compile(network, fullgraph=True)(x), network(x), [x, *network.parameters()])


@given(few, few, st.integers(1, 4), st.integers(1, 3), st.integers(2, 7), st.integers(2, 7))
def test_a_convolution_of_unfolded_patches(inputs, outputs, kernel, stride, height, width):
    layer, x = Conv(inputs, outputs, kernel, stride, 1), torch.randn(2, inputs, height, width).requires_grad_()
    with tiling(False), mock.patch.object(convolution, "MIN_UNFOLDED_WEIGHTS", 0):
        assert_same_function(layer(x), nn.Conv2d.forward(layer, x), [x, *layer.parameters()])


@given(few, few, few)
def test_a_convolution_with_one_position(inputs, outputs, side):
    layer, x = Conv(inputs, outputs, side), torch.randn(2, inputs, side, side).requires_grad_()
    assert_same_function(layer(x), F.conv2d(x, layer.weight, layer.bias), [x, *layer.parameters()])


@given(st.integers(1, 20), st.integers(1, 20), st.integers(1, 30))
def test_resizing(height, width, size):
    x = torch.randn(2, 3, height, width).requires_grad_()
    assert_same_function(resize(x, size), F.interpolate(x, (size, size), mode="bilinear"), [x])


@CONFIGS
def test_a_whole_step(config, encoders, batch):
    def losses_and_gradients():
        torch.manual_seed(0)
        task = config.build_task(encoders, 3)
        torch.manual_seed(1)
        for update in task.updates(batch):
            gradients = torch.autograd.grad(update.loss, list(task.networks[update.network].module.parameters()))
            yield from (update.loss, torch.cat([gradient.flatten() for gradient in gradients]))

    with (
        tiling(True),
        mock.patch.object(winograd, "MIN_TILES", 8),
        mock.patch.object(layers, "MIN_RECOMPUTED_VALUES", 0),
    ):
        fast = list(losses_and_gradients())
    with plain_models():
        assert_near(fast, list(losses_and_gradients()), 2e-3)  # Rounding flips a few ReLUs.


@CONFIGS
def test_a_frozen_generator(config, encoders, batch):
    torch.manual_seed(0)
    generator, text = config.build_generator(encoders.text), encoders.text(batch.text)
    noise = torch.randn(4, generator.noise_size)
    generator(text, noise)  # Moves BatchNorm's statistics.
    frozen = freeze(copy.deepcopy(generator))
    assert not any(isinstance(module, torch.nn.BatchNorm2d | UpConv) for module in frozen.modules())
    fast = frozen(text, noise).images
    with plain_models():
        assert_near(fast, generator.eval()(text, noise).images)


def test_batches_side_by_side_keep_their_own_statistics():
    torch.manual_seed(0)
    network, x = nn.Sequential(norm_leaky(Conv(3, 4, 3)), Conv(4, 2, 1)), torch.randn(6, 3, 5, 5).requires_grad_()
    apart = torch.cat([network(batch) for batch in x.chunk(3)])
    assert_same_function(side_by_side(network, x, 3), apart, [x, network[1].weight, *network[0][1].parameters()])


def test_cosines():
    first, second = torch.randn(2, 5, 7, generator=torch.Generator().manual_seed(0)).requires_grad_()
    assert_same_function(cosines(first, second), F.cosine_similarity(first, second), [first, second])
    assert cosines(first, 0 * second).tolist() == [0] * 5


def test_weights_cast_together_give_what_autocast_does(monkeypatch):
    monkeypatch.setattr(casting, "DEVICE", "cpu")
    torch.manual_seed(0)
    network, x = nn.Sequential(Conv(3, 4, 3), nn.BatchNorm2d(4), UpConv(4, 2), nn.Linear(6, 2)), torch.randn(2, 3, 5, 5)
    weights = list(network.parameters())
    with torch.autocast("cpu"):
        with casting.weights_cast_together(network):
            assert (network[0].weight.dtype, network[2].weight.dtype) == (torch.bfloat16, torch.float32)
            together = network(x)
        apart = network(x)
    assert all(before is after for before, after in zip(weights, network.parameters(), strict=True))
    assert_same_function(together, apart, weights)


@pytest.mark.parametrize("features", [False, True])
def test_msgans_terms_are_sums_over_its_stages(encoders, batch, features):
    torch.manual_seed(0)
    task = MsganConfig(**SMALL, feature_discriminators=features).build_task(encoders, 3)
    text, expected = task.encode(batch.text), []
    fakes = task.generate(text, torch.randn(4, task.generator.noise_size)).images
    for stage, real, fake in zip(task.stages, task.judged(pyramid(batch.pixels, 2)), fakes, strict=True):
        verdicts = (stage.judge(stage(images), text.sentence) for images in (real, real.roll(1, 0), fake))
        expected.append(discriminator_terms(*verdicts, batch.mismatched))
    terms = task.discriminator_loss(batch, text, fakes)[1]
    for name, total in summed_by_name(expected).items():
        assert terms[name].item() == pytest.approx(total.item(), rel=1e-4)
