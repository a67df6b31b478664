import numpy as np
import pytest
import torch
from scipy.spatial.distance import jensenshannon

from client_app.explain.private_artifacts import running_mean
from client_app.explain.surrogate import SPARSITY, FeatureSpace, fit_near, fit_surrogate, penalty
from common.learning.surrogates import Examples, Surrogate
from common.modalities.schema import CategoryColumn, NumberColumn, Schema
from common.protocol.statistics.vectors import Amount


def number(name):
    return NumberColumn(kind="number", name=name, mean=0, scale=1, marks_missing=False)


WARD = CategoryColumn(name="ward", categories=["a", "b"], marks_missing=False)
FEATURES = Schema(
    label="y", classes=["0", "1"], columns=[number("age"), WARD, number("bmi")]
).features
SPACE = FeatureSpace(FEATURES, torch.tensor([1.0, 0.5, 0.5, 2.0]))


def jsd(p, q):
    return torch.from_numpy(jensenshannon(p, q, axis=1) ** 2)


def test_the_penalty_is_the_real_jsd_by_finite_differences_of_scipys():
    weights = torch.randn(2, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    prior = torch.tensor([[0.5, 0.0, -0.5], [0.1, 0.2, 0.7]], dtype=torch.float64)

    def value(weights):
        distances = jsd(SPACE.signed(weights).abs(), prior.abs())
        return SPARSITY * SPACE.effects(weights).abs().sum() + 3 * distances.sum()

    nudges = 1e-6 * torch.eye(8, dtype=torch.float64).reshape(8, 2, 4)
    slopes = [(value(weights + nudge) - value(weights - nudge)) / 2e-6 for nudge in nudges]
    np.testing.assert_allclose(penalty(weights, SPACE, prior, 3)[0].ravel(), slopes, atol=1e-6)


def test_attributions_by_hand():
    weights = torch.tensor([[3.0, 1], [-2, 2], [2, -2], [0, 1]]).T
    # Less the mean over classes, times the spread: age 1, ward 1 + 1, bmi 1.
    expected = [[0.25, 0.5, -0.25], [-0.25, 0.5, 0.25]]
    np.testing.assert_allclose(SPACE.signed(weights), expected)


def linear_model():
    rows = torch.randn(500, 4, generator=torch.Generator().manual_seed(0)) + 1
    return rows, rows @ torch.tensor([[2.0, -2], [0, 0], [0, 0], [-0.25, 0.25]]) + 0.5


@pytest.mark.parametrize("layout", [torch.strided, torch.sparse_csr])
def test_recovers_a_linear_model(layout):
    rows, logits = linear_model()
    stored = rows if layout == torch.strided else rows.to_sparse_csr()
    surrogate = fit_surrogate(stored, logits, SPACE, None, 0)
    np.testing.assert_allclose(SPACE.signed(surrogate.weights)[0], [0.8, 0, -0.2], atol=0.03)
    assert (surrogate(stored).argmax(1) == logits.argmax(1)).float().mean() > 0.98


def test_more_alignment_brings_the_attributions_nearer_to_the_prior():
    prior = torch.tensor([[0.5, 0, -0.5], [-0.5, 0, 0.5]])
    fitted = [fit_surrogate(*linear_model(), SPACE, prior, beta) for beta in (0, 1, 10)]
    none, some, much = (jsd(SPACE.signed(s.weights).abs(), prior.abs()).mean() for s in fitted)
    assert none > 1.2 * some > 1.44 * much


def test_a_word_that_this_site_never_sees_keeps_its_weight_from_the_prior():
    rows, logits = linear_model()
    rows[:, 3] = 0
    prior = torch.tensor([[0.8, 0, -0.2], [-0.8, 0, 0.2]])
    surrogate = fit_surrogate(rows, logits, SPACE, prior, 30)
    np.testing.assert_allclose(SPACE.signed(surrogate.weights), prior, atol=0.02)


def test_a_class_that_the_site_lacks_keeps_the_federations_weights():
    rows = torch.randn(900, 4, generator=torch.Generator().manual_seed(0))
    pooled = Surrogate(2 * torch.eye(3, 4), torch.zeros(3))
    own = rows[pooled(rows).argmax(1) == 0]
    near = fit_near(pooled, torch.zeros(4), Examples(own, pooled(own)), SPACE, None, 0)
    assert (near(rows).argmax(1) == pooled(rows).argmax(1)).float().mean() > 0.98


def test_a_running_mean_of_noisy_sums_by_hand():
    mean = Amount(np.array([3.0]), 6)
    for value in (5.0, 10.0):
        mean = running_mean(mean, Amount(np.array([value]), 6))
    assert (mean.values[0], mean.variance) == pytest.approx((6, 2))
