"""Each loss against a small case worked from its equation."""

from math import e, exp, hypot, log

import pytest
import torch
from pytest import approx
from torch import tensor

from t2igan.gan.models.damsm.losses import matching_loss, sentence_scores, word_scores
from t2igan.gan.models.msgan import losses as msgan
from t2igan.gan.models.ppan import losses as ppan
from t2igan.gan.nn.layers import augment, kl_loss
from t2igan.gan.task import Batch


def floats(terms):
    return {name: term.item() for name, term in terms.items()}


def logits(*probabilities):
    return tensor(probabilities).logit()


def test_conditioning_scales_by_the_deviation_and_its_kl_is_a_mean():
    code, mean, log_variance = augment(tensor([[1.0, 0.0, 0.0, log(4)]]), tensor([[0.5, -1.0]]))
    assert code[0].tolist() == approx([1.5, -2])
    assert kl_loss(mean, log_variance).item() == approx((1 / 2 + (4 - log(4) - 1) / 2) / 2)


def test_msgan():
    real = msgan.Verdict(logits(0.8, 0.5), logits(0.9, 0.6), tensor([0.5, 1.0]))
    wrong = msgan.Verdict(logits(0.5, 0.8), logits(0.3, 0.99), tensor([-0.2, 0.9]))
    fake = msgan.Verdict(logits(0.1, 0.4), logits(0.2, 0.5), tensor([0.0, 0.4]))
    assert floats(msgan.discriminator_terms(real, wrong, fake, tensor([True, False]))) == approx(
        {
            "d_unconditional": -log(0.8 * 0.5) / 2 / 2 - log(0.9 * 0.6) / 2 / 3,
            "d_conditional": -log(0.9 * 0.6) / 2 / 2 - (log(0.8 * 0.5) / 2 + log(0.7)) / 3,
            "d_similarity": 0.25 + (0.8 + 1.2) / 2,
        }
    )
    assert floats(msgan.generator_terms(fake)) == approx(
        {"g_unconditional": -log(0.1 * 0.4) / 2, "g_conditional": -log(0.2 * 0.5) / 2, "g_similarity": -0.2}
    )


def test_ppan():
    classes = logits([0.8, 0.4], [0.3, 0.9])
    real = ppan.Verdict(tensor([1.0, 0.5]), tensor([[1.0, 0.0], [0.5, 0.5]]), classes)
    wrong = ppan.Verdict(tensor([0.4, 9.0]), real.local.roll(1, 0), classes.roll(1, 0))
    fake = ppan.Verdict(tensor([0.2, -0.2]), tensor([[0.0, 0.2], [0.4, 0.0]]), logits([0.5, 0.5], [0.5, 0.5]))
    labels = tensor([0, 1])
    assert floats(ppan.discriminator_terms(real, wrong, fake, tensor([True, False]), labels)) == approx(
        {
            "d_pair": 0.25 / 2 + 0.16 + 0.04,
            "d_local": 2 * 1.5 / 4 + 0.2 / 4,
            "d_class": -2 * log(0.8 * 0.6 * 0.7 * 0.9) / 4 + log(2),
        }
    )
    assert floats(ppan.generator_terms(fake, labels)) == approx(
        {"g_pair": (0.64 + 1.44) / 2, "g_local": (1 + 0.64 + 0.36 + 1) / 4, "g_class": log(2)}
    )
    assert ppan.class_loss(classes, tensor([0, -1])).item() == approx(-log(0.8 * 0.6) / 2)
    assert ppan.perceptual_loss(tensor([[1.0, 2.0]]), tensor([[2.0, 5.0]])).item() == approx(5)


def test_damsm_word_score():
    """Two regions and two words, all along the axes, and a third word that is padding."""
    own = e / (e + 1)  # Eq. 8: a region's share for the word along its axis.
    near = exp(4 * own) / (exp(4 * own) + exp(4 * (1 - own)))  # Eq. 9
    cosine = near / hypot(near, 1 - near)
    words = tensor([[[1.0, 0], [0, 1], [5, 5]]])
    assert word_scores(torch.eye(2)[None], words, tensor([[1.0, 1, 0]])).item() == approx(log(2 * exp(5 * cosine)))


def test_damsm_scores_of_all_pairs_equal_those_of_each_pair_alone():
    torch.manual_seed(0)
    regions, words, lengths = torch.randn(2, 5, 4), torch.randn(3, 6, 4), [6, 1, 3]
    together = word_scores(regions, words, (torch.arange(6) < tensor(lengths)[:, None]).float())
    for image in range(2):
        for caption, length in enumerate(lengths):
            alone = word_scores(regions[None, image], words[None, caption, :length], torch.ones(1, length))
            assert together[image, caption].item() == approx(alone.item(), rel=1e-5)


def test_damsm_matching_loss_masks_pairs_of_one_group():
    scores = sentence_scores(tensor([[2.0, 0], [3, 4]]), tensor([[1.0, 0], [0, 7]]))
    assert scores.flatten().tolist() == approx([1, 0, 0.6, 0.8])
    by_image, by_caption = log(1 + exp(-10)) + log(1 + exp(-2)), log(1 + exp(-4)) + log(1 + exp(-8))
    assert matching_loss(scores, tensor([0, 1])).item() == approx((by_image + by_caption) / 2, rel=1e-5)
    assert matching_loss(scores, tensor([3, 3])).item() == 0


@pytest.mark.parametrize(
    ("ids", "labels", "expected"),
    [
        ([0, 1, 2], [5, 5, 0], [True, False, True]),
        ([0, 0, 1], [-1, -1, -1], [True, False, True]),
        ([0, 1], [-1, 0], [True, True]),
    ],
)
def test_a_wrong_pair_is_never_of_one_image_or_one_class(ids, labels, expected):
    assert Batch(None, None, tensor(ids), tensor(labels)).mismatched.tolist() == expected
