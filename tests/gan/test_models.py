import copy

import pytest
import torch
from torch.nn import functional as F

from t2igan.gan.average import AverageGenerator
from t2igan.gan.files import weights
from t2igan.gan.models.msgan.config import MsganConfig
from t2igan.gan.models.msgan.discriminator import Discriminator, FeatureDiscriminator
from t2igan.gan.models.msgan.generator import Modulation
from t2igan.gan.models.ppan.config import PpanConfig
from t2igan.gan.nn.backbones import pretrained
from t2igan.gan.nn.frozen import freeze
from t2igan.gan.nn.layers import to_unit_range
from t2igan.gan.text.encoder import Text
from t2igan.gan.text.vectors import VectorEncoder
from t2igan.settings import load_config

SMALL = {"resolution": 32, "stages": 2, "generator_width": 4, "discriminator_width": 2}


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_attngan_has_the_published_parameter_counts():
    config = load_config("attngan-cub").model
    with torch.device("meta"):
        assert count(config.build_generator(VectorEncoder(256))) == 7_084_592
        assert [count(Discriminator(config, size, 256)) for size in config.sizes] == [6_313_730, 19_424_002, 71_858_946]


def test_ppan_has_the_published_shapes():
    from t2igan.gan.models.ppan.discriminator import Discriminator

    config = load_config("ppan-cub").model
    with torch.device("meta"):
        blocks = config.build_generator(VectorEncoder(1024)).blocks
        outputs = [Discriminator(config, size, 1024, 200)(torch.empty(2, 3, size, size)) for size in config.sizes]
    assert [block.entry[0].out_channels for block in blocks] == [1024, 512, 512, 256, 256, 128, 64]
    assert [(features.shape[1:], local.shape[1]) for features, local in outputs] == [
        ((512, 4, 4), n) for n in (1, 1, 25)
    ]


def test_the_modulation_equals_its_plain_formula():
    torch.manual_seed(0)
    layer, features = Modulation(4, 8, 6, 3).double(), torch.randn(1, 4, 3, 5).double().requires_grad_()
    text = Text(torch.randn(1, 6).double(), torch.randn(1, 3, 6).double(), torch.tensor([[1.0, 1, 0]]).double())
    fast, _ = layer(features, text, torch.zeros(1, 3).double())

    rows, keys = features[0].flatten(1).T, layer.word_keys(text.words[0, :2])
    words = (rows @ keys.T).softmax(dim=1) @ keys
    sentence = (rows @ layer.sentence_key(text.sentence[0])).softmax(dim=0) @ rows
    first = torch.cat([layer.from_words.weight, layer.from_sentence.weight], dim=1)
    hidden = F.linear(torch.cat([words, sentence.expand(15, -1)], dim=1), first, layer.from_sentence.bias).relu()
    plain = layer.scale(hidden).T.reshape(1, 8, 3, 5)
    torch.testing.assert_close(fast, plain)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sin().sum(), [features, layer.word_keys.weight]) for y in (fast, plain))
    )


@pytest.mark.parametrize("repository", [weights.RESNET18, weights.INCEPTION])
def test_folding_batchnorm_changes_no_output_or_gradient(repository):
    plain = pretrained(repository).double().eval()
    folded, x = freeze(copy.deepcopy(plain)), torch.rand(1, 3, 80, 80).double().requires_grad_()
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in folded.modules())
    torch.testing.assert_close(folded(x), plain(x))
    torch.testing.assert_close(*(torch.autograd.grad(network(x).square().sum(), x) for network in (folded, plain)))


@pytest.mark.parametrize("config", [MsganConfig(**SMALL), PpanConfig(**SMALL)], ids=lambda config: config.name)
def test_padding_and_neighbours_do_not_change_an_image(config, encoders, batch):
    torch.manual_seed(0)
    generator = config.build_generator(encoders.text).eval()
    noise = torch.randn(4, generator.noise_size)
    together = generator(encoders.text(batch.text), noise).images[-1]
    for row, tokens in enumerate(batch.text):
        alone = generator(encoders.text(tokens[tokens != 0][None]), noise[None, row]).images[-1]
        torch.testing.assert_close(alone[0], together[row])
    assert not torch.allclose(generator(encoders.text(batch.text.roll(1, 0)), noise).images[-1], together)


@pytest.mark.parametrize("kind", [MsganConfig, PpanConfig])
@pytest.mark.parametrize(("resolution", "stages"), [(16, 1), (64, 1), (512, 4)])
def test_size_and_stages_are_settings(kind, resolution, stages, encoders, batch):
    off = {"damsm_weight": 0} if kind is MsganConfig else {"perceptual_weight": 0}
    config = kind(resolution=resolution, stages=stages, generator_width=2, discriminator_width=1, **off)
    large = type(batch)(F.interpolate(batch.pixels, resolution), batch.text, batch.ids, batch.labels).split(2)[0]
    assert [update.loss.isfinite().item() for update in config.build_task(encoders, 3).updates(large)] == [True, True]


@pytest.mark.parametrize("kind", [MsganConfig, PpanConfig])
@pytest.mark.parametrize("text_first", [False, True])
def test_text_first_starts_the_code_as_text_and_not_as_noise(kind, text_first, encoders, batch):
    torch.manual_seed(0)
    task = kind(**SMALL, text_first=text_first).build_task(encoders, 3)
    task.initialise()
    sentence = torch.randn(4, 12) * 0.3  # As large as a trained encoder's.
    generated = task.generator(
        encoders.text(batch.text)._replace(sentence=sentence), torch.zeros(4, task.generator.noise_size)
    )
    mean, log_variance = generated.extras
    signal = mean.std() / (log_variance / 2).exp().mean()
    assert signal > 3 if text_first else signal < 0.3


def gradients(config, encoders, batch, reference):
    """With the reference task's weights wherever the networks have the same ones, and the same noise."""
    task = config.build_task(encoders, 3)
    for name, trainable in task.networks.items():
        trainable.module.load_state_dict(reference.networks[name].module.state_dict(), strict=False)
    torch.manual_seed(1)
    found = {}
    for update in task.updates(batch):
        update.loss.backward()
        found |= {
            f"{update.network}.{name}": p.grad.clone()
            for name, p in task.networks[update.network].module.named_parameters()
        }
    return found


# A switch, the parameters that it removes, and which of the others get another gradient.
ABLATIONS = [
    (MsganConfig, {"similarity_weight": 0}, ".embeddings.", lambda name: "generator" in name or ".trunk." in name),
    (MsganConfig, {"similarity_weight": 1}, None, lambda name: ".realness." not in name and ".match." not in name),
    (MsganConfig, {"damsm_weight": 0}, None, lambda name: "generator" in name and "to_images.0" not in name),
    (MsganConfig, {"kl_weight": 0}, None, lambda name: "generator.condition" in name),
    (PpanConfig, {"perceptual_weight": 0}, None, lambda name: "generator" in name and "to_images.0" not in name),
    (PpanConfig, {"class_head": False, "class_weight": 0}, ".classify.",
     lambda name: ("generator" in name and "to_images.0" not in name)
     or (name.startswith("discriminators.1") and ".pair." not in name and ".local." not in name)),
    (PpanConfig, {"cumulative_blocks": False}, ".cumulative.", lambda name: True),
]  # fmt: skip


@pytest.mark.parametrize(("kind", "switch", "removed", "changes"), ABLATIONS, ids=[str(case[1]) for case in ABLATIONS])
def test_a_switch_changes_the_gradients_that_it_should_and_no_others(kind, switch, removed, changes, encoders, batch):
    whole = SMALL | ({"class_weight": 1.0} if kind is PpanConfig else {})
    torch.manual_seed(0)
    reference = kind(**whole).build_task(encoders, 3)
    on, off = (gradients(kind(**settings), encoders, batch, reference) for settings in (whole, whole | switch))
    assert on.keys() - off.keys() == {name for name in on if removed and removed in name}
    assert {name for name in off if not torch.equal(on[name], off[name])} == set(filter(changes, off))


def test_modulation_changes_only_what_comes_after_the_first_stage(encoders, batch, monkeypatch):
    torch.manual_seed(0)
    noise, reference = torch.randn(4, 1000), MsganConfig(**SMALL).build_task(encoders, 3)
    monkeypatch.setattr(torch, "randn", lambda rows, size, device: noise[:, :size])
    on, off = (
        gradients(MsganConfig(**SMALL, modulation=switch), encoders, batch, reference) for switch in (True, False)
    )
    assert all(".modulation." in name for name in on.keys() - off.keys())
    assert all(".norm." in name for name in off.keys() - on.keys())
    shared = on.keys() & off.keys()
    untouched = {name for name in shared if name.startswith(("discriminators.0", "generator.to_images.0"))}
    assert {name for name in shared if torch.equal(on[name], off[name])} == untouched


@pytest.mark.parametrize("stages", [1, 2])
def test_feature_discriminators_take_the_finest_stage_and_leave_the_damsm_loss_alone(stages, encoders, batch):
    def generator_update(switch):
        torch.manual_seed(0)
        task = MsganConfig(**SMALL | {"stages": stages, "feature_discriminators": switch}).build_task(encoders, 3)
        task.generator.load_state_dict(weights_of_both)
        torch.manual_seed(1)
        return task, list(task.updates(batch))[1]

    weights_of_both = MsganConfig(**SMALL | {"stages": stages}).build_generator(encoders.text).state_dict()
    (task, on), (_, off) = generator_update(True), generator_update(False)
    assert [type(stage) for stage in task.stages] == [Discriminator] * (stages - 1) + [FeatureDiscriminator] * 3
    assert all(on.terms[name].equal(off.terms[name]) for name in ("g_damsm_word", "g_damsm_sentence"))
    (on.terms["g_unconditional"] + on.terms["g_conditional"]).backward()
    assert task.generator.to_images[-1][0].weight.grad.any()
    assert all(parameter.grad is None for parameter in task.backbone.parameters())


def test_no_loss_of_ppan_gains_from_fading_the_images(encoders, batch):
    torch.manual_seed(0)
    task, text, contrast = PpanConfig(**SMALL).build_task(encoders, 3), encoders.text(batch.text), torch.ones(())
    generated = task.generate(text, torch.randn(4, task.generator.noise_size))
    images = [contrast.requires_grad_() * image for image in generated.images]
    loss, terms = task.generator_loss(batch, text, generated._replace(images=images))
    assert torch.autograd.grad(loss, contrast)[0].abs() < 0.01 * terms["g_perceptual"]


@pytest.mark.parametrize("rescaled", [False, True])
def test_only_rescaled_discriminators_tell_a_faded_batch_from_the_real_one(rescaled, encoders, batch):
    torch.manual_seed(0)
    discriminator = PpanConfig(**SMALL, rescaled=rescaled).build_task(encoders, 3).scales[-1]
    real, faded = (discriminator(contrast * to_unit_range(batch.pixels))[0] for contrast in (1, 0.5))
    assert ((real - faded).norm() / real.norm() > 0.05) == rescaled


def test_the_generators_update_leaves_the_discriminators_gradients_alone(encoders, batch):
    task = MsganConfig(**SMALL).build_task(encoders, 3)
    _, update = task.updates(batch)
    update.loss.backward()
    assert all(parameter.grad is None and parameter.requires_grad for parameter in task.discriminators.parameters())


def test_the_averages_statistics_fit_its_weights(encoders, batch):
    torch.manual_seed(0)
    task = MsganConfig(**SMALL).build_task(encoders, 3)
    average, first = AverageGenerator(task.generator, 0.5), task.generator.first_stage[0].weight.detach().clone()
    with torch.no_grad():
        for parameter in task.generator.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.3)
    average.update(1000)
    torch.testing.assert_close(
        average.generator.first_stage[0].weight, (first + task.generator.first_stage[0].weight) / 2
    )

    text, noise = encoders.text(batch.text.repeat(64, 1)), torch.randn(256, task.generator.noise_size)
    wanted = copy.deepcopy(average.generator).train()(text, noise).images[-1]

    def error(generator):
        return (generator(text, noise).images[-1] - wanted).abs().mean()

    assert error(average.calibrated([text] * 4)) < 0.25 * error(average.generator)
