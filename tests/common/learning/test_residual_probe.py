import numpy as np
from sklearn.linear_model import Ridge

from common.learning.residual_probe import (
    LOGIT_SPREAD,
    RIDGE,
    clip_rows,
    estimate_covariance,
    fit_residual_probe,
    get_probe_features,
)

WIDTH, CLASS_COUNT = 24, 3
NO_NAMES = np.zeros((CLASS_COUNT, WIDTH))


def draw_rows(row_count, seed=0):
    """Standardised vectors around one axis for each class, and their labels."""
    labels = np.arange(row_count) % CLASS_COUNT
    vectors = np.random.default_rng(seed).normal(size=(row_count, WIDTH))
    vectors += 4 * (np.eye(WIDTH)[labels] - np.eye(WIDTH)[:CLASS_COUNT].mean(axis=0))
    return vectors * np.sqrt(WIDTH) / np.linalg.norm(vectors, axis=1, keepdims=True), labels


def fit_once(vectors, labels, pool, names=NO_NAMES, prior=None):
    sums = (np.eye(CLASS_COUNT)[labels] - 1 / CLASS_COUNT).T @ get_probe_features(vectors)
    covariance = pool.T @ pool / np.square(pool).sum()
    return fit_residual_probe(sums, 0, len(labels), covariance, names, prior)


def predict_classes(probe, vectors):
    return (vectors @ probe.weights.T + probe.biases).argmax(axis=1)


def test_one_exact_sum_over_all_rows_gives_ridge_regression_up_to_a_factor():
    vectors, labels = draw_rows(90)
    probe = fit_once(vectors, labels, vectors)
    peer = Ridge(alpha=RIDGE * 90, fit_intercept=False)
    peer.fit(vectors, np.eye(CLASS_COUNT)[labels] - 1 / CLASS_COUNT)
    factor = probe.weights[0, 0] / peer.coef_[0, 0]
    assert factor > 0
    np.testing.assert_allclose(probe.weights, factor * peer.coef_, atol=1e-9)
    np.testing.assert_allclose(np.std(vectors @ probe.weights.T), LOGIT_SPREAD)


def test_a_class_without_labels_is_known_by_its_name():
    (pool, labels), names = draw_rows(300), NO_NAMES.copy()
    names[2] = pool[labels == 2].mean(axis=0)
    named, unnamed = (fit_once(pool[:2], labels[:2], pool, each) for each in (names, NO_NAMES))
    assert (predict_classes(named, pool[labels == 2]) == 2).mean() > 0.9
    assert (predict_classes(unnamed, pool[labels == 2]) == 2).mean() < 0.9


def test_a_prior_probe_withstands_a_few_wrong_labels_and_yields_to_many():
    pool, labels = draw_rows(900)
    prior, shifted = fit_once(pool[:90], labels[:90], pool), (labels + 1) % CLASS_COUNT
    for label_count, expected in (6, labels), (900, shifted):
        probe = fit_once(pool[:label_count], shifted[:label_count], pool, prior=prior)
        assert (predict_classes(probe, pool) == expected).mean() > 0.9


def test_the_covariance_from_noisy_products_is_closer_than_the_products_are():
    vectors = clip_rows(draw_rows(300)[0], 1)
    noise = np.tril(np.random.default_rng(1).normal(scale=2, size=(WIDTH, WIDTH)))
    exact = vectors.T @ vectors
    noisy = exact + noise + np.tril(noise, -1).T
    estimate = estimate_covariance(noisy, 2)
    assert np.linalg.eigvalsh(estimate).min() > 0
    assert np.linalg.norm(300 * estimate - exact) < 0.6 * np.linalg.norm(noisy - exact)
    np.testing.assert_allclose(300 * estimate_covariance(exact, 0), exact, atol=1e-6)
