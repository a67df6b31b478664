import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from common.learning.probe import SHRINKAGE, fit_probe
from common.learning.tensors import csr_tensor, split_off


def sums_of(rows, labels, classes):
    return rows.T @ rows, np.eye(classes)[labels].T @ rows, np.bincount(labels, None, classes)


class Shrunk:
    """For scikit-learn, which averages the classes' covariances."""

    def fit(self, rows):
        self.covariance_ = np.cov(rows.T, bias=True) + SHRINKAGE * 6 / 90 * np.eye(6)


def test_the_probe_is_scikit_learns_discriminant_up_to_a_factor():
    labels = np.arange(90) % 3
    rows = np.random.default_rng(0).normal(size=(90, 6)) + np.eye(6)[labels]
    weights, biases = fit_probe(*sums_of(rows, labels, 3), np.zeros((3, 6)))
    peer = LinearDiscriminantAnalysis("lsqr", covariance_estimator=Shrunk()).fit(rows, labels)
    factor = weights[0, 0] / peer.coef_[0, 0]
    assert factor > 0
    np.testing.assert_allclose(weights, factor * peer.coef_)
    np.testing.assert_allclose(np.diff(biases), factor * np.diff(peer.intercept_))


def test_a_class_without_rows_is_known_by_its_name_or_else_never_predicted():
    rows, labels, third = 2 * np.eye(4)[[0, 1, 0, 1]], np.array([0, 1, 0, 1]), 2 * np.eye(4)[2]
    for name, is_predicted in (third, True), (0 * third, False):
        weights, biases = fit_probe(*sums_of(rows, labels, 3), np.array([0 * name, 0 * name, name]))
        assert ((weights @ third + biases).argmax() == 2) == is_predicted


def test_one_class_alone_gives_a_finite_probe():
    weights, biases = fit_probe(*sums_of(np.eye(3), np.zeros(3, int), 2), np.zeros((2, 3)))
    assert not weights.any()
    assert biases[0] > biases[1]


@given(st.integers(0, 2**31), st.integers(1, 9), st.integers(1, 4))
def test_vectors_split_off_sparse_rows(seed, rows, width):
    random = np.random.default_rng(seed)
    words = random.random((rows, 5)) * (random.random((rows, 5)) < 0.3)
    whole = np.hstack([words, 1 + random.random((rows, width))]).astype("f")
    first, last = split_off(csr_tensor(sparse.csr_array(whole)), width)
    assert np.array_equal(torch.cat([first.to_dense(), last], 1), whole)
