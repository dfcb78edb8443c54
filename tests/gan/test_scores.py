import itertools

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from t2igan.gan.scores import alignment, copies, distances
from t2igan.gan.scores.distances import Gaussian, frechet_distance
from t2igan.gan.scores.fitted import class_logits


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape)


@given(st.integers(2, 30), st.integers(9, 1500), st.integers(0, 99))
def test_the_frechet_distance_equals_its_formula(few, many, seed):
    first, second = normal(seed, few, 8) * 2 + 1, normal(seed + 1, many, 8) @ normal(seed + 2, 8, 8)
    a, b = np.cov(first.T), np.cov(second.T)
    cross = np.sqrt(scipy.linalg.eigvals(a @ b).real.clip(min=0)).sum()
    expected = np.square(first.mean(0) - second.mean(0)).sum() + np.trace(a + b) - 2 * cross
    assert frechet_distance(Gaussian.fit(first), Gaussian.fit(second)) == approx(expected, rel=1e-5)
    assert frechet_distance(Gaussian.fit(second), Gaussian.from_covariance(second.mean(0), b)) == approx(0, abs=1e-4)


def test_the_inception_score_counts_confident_and_equally_common_classes():
    assert distances.inception_score(np.tile(50 * np.eye(4), (5, 1)), splits=1) == approx((4, 0))
    assert distances.inception_score(np.tile([[50.0, 0, 0]], (20, 1))) == approx((1, 0))


def test_precision_and_recall_tell_collapse_from_stray_samples():
    real = np.concatenate([normal(0, 600, 2), normal(1, 600, 2) + 100])
    one_mode = normal(2, 1100, 2)
    assert distances.precision_and_recall(one_mode, real) == approx((1, 0.5), abs=0.05)
    assert distances.precision_and_recall(real, one_mode) == approx((0.5, 1), abs=0.05)


def test_r_precision_is_the_mean_over_all_draws_of_distractors(monkeypatch):
    monkeypatch.setattr(alignment, "DISTRACTORS", 3)
    captions, groups = alignment.unit(normal(0, 8, 3)), np.array([0, 0, 1, 2, 3, 4, 5, 5])
    images = captions + 0.6 * normal(1, 8, 3)
    similarity = images @ captions.T
    wins = [
        np.mean(
            [
                row[own] > row[list(drawn)].max()
                for drawn in itertools.combinations(np.flatnonzero(groups != groups[own]), 3)
            ]
        )
        for own, row in enumerate(similarity)
    ]
    assert 0 < np.mean(wins) < 1
    assert alignment.r_precision(images, captions, groups) == approx(np.mean(wins))


@pytest.mark.parametrize(("classes_made", "expected"), [(4, 4), (2, 2), (1, 1)])
@pytest.mark.parametrize("classes", [2, 4])
def test_the_fitted_classifier_counts_the_classes_that_are_made(classes, classes_made, expected):
    centres, labels = 5 * normal(0, 4, 16), np.arange(200) % classes
    fake = centres[np.arange(200) % classes_made % classes] + normal(2, 200, 16)
    logits = class_logits(centres[labels] + normal(1, 200, 16), 10 * labels, fake)
    assert distances.inception_score(logits, splits=1)[0] == approx(min(expected, classes), rel=0.1)


@given(st.integers(2, 12), st.integers(2, 12))
def test_kid_has_a_deviation_only_where_subsets_of_both_sides_differ(fake, real):
    _, deviation = distances.kernel_distance(normal(0, fake, 4), normal(1, real, 4), subset_size=6)
    assert deviation > 0 if min(fake, real) > 6 else deviation is None


@given(st.integers(0, 99), st.integers(1, 3))
def test_copies_are_found_even_if_the_training_set_repeats_them(seed, repeats):
    train = normal(seed, 60, 64)
    images = np.concatenate([train[:5] + 0.2 * normal(seed + 1, 5, 64), normal(seed + 2, 15, 64)])
    assert copies.share_of_copies(images, np.tile(train, (repeats, 1))) == 0.25
    assert copies.nearest(images, train).ids[:5, 0].tolist() == list(range(5))
