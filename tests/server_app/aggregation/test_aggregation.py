import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import jensenshannon

from common.aggregators import AGGREGATORS
from common.aggregators.protocol import Updates
from common.learning.weights import Weights
from common.strategies.fed_mads import shortlist
from common.study import Study
from server_app.aggregation.averaging import with_momentum
from server_app.explain import prior
from server_app.query.budget import share_budget


def weights(*values):
    return Weights(parameters=np.float32(values[:-1]), buffers=np.float32(values[-1:]))


def federated_average(sites, labels):
    updates = Updates(np.array([each.joined for each in sites]), np.array(labels), trim=0.3)
    return sites[0].replaced(AGGREGATORS["mean"].aggregate(updates))


def middle(vectors, name, trim):
    return AGGREGATORS[name].aggregate(Updates(vectors, np.ones(len(vectors)), trim))


def test_average_and_momentum_by_hand():
    average = federated_average([weights(0, 4, 1), weights(4, 0, 5)], labels=[3, 1])
    assert (average.parameters.tolist(), average.buffers.tolist()) == ([1, 3], [2])
    stepped, velocity = with_momentum(weights(0, 0, 9), average, np.float32([2, -2]), 0.5)
    assert (stepped.parameters.tolist(), velocity.tolist()) == ([2, 2], [2, 2])
    assert stepped.buffers.tolist() == [2]


@given(st.lists(st.tuples(st.floats(-9, 9, width=32), st.integers(1, 10**6)), min_size=1))
def test_average_matches_numpy(sites):
    values, labels = zip(*sites, strict=True)
    average = federated_average([weights(value, 0) for value in values], labels)
    assert average.parameters[0] == pytest.approx(np.average(values, weights=labels), abs=1e-5)


def test_one_poisoned_artifact_of_three_does_not_move_the_prior():
    honest, poisoned = np.array([[0.6, -0.4, 0]]), np.array([[0, 0, 1.0]])
    np.testing.assert_allclose(prior.merge([honest, poisoned, honest], None, Study()), honest)


@given(st.integers(1, 30), st.integers(0, 99))
def test_the_middles_match_numpy_and_scipy(sites, seed):
    vectors = np.random.default_rng(seed).normal(size=(sites, 3))
    np.testing.assert_allclose(middle(vectors, "median", 0.2), np.median(vectors, axis=0))
    np.testing.assert_allclose(middle(vectors, "mean", 0.2), vectors.mean(axis=0))
    fives = np.tile(vectors, (5, 1))
    np.testing.assert_allclose(middle(fives, "trimmed-mean", 0.2), stats.trim_mean(fives, 0.2))


@pytest.mark.parametrize(("how", "kept"), [("median", 1), ("trimmed-mean", 1), ("mean", 0.5)])
def test_three_poisoners_of_ten_sway_only_the_mean(how, kept):
    honest, poison = np.array([[0.3, 0.25, 0.2, 0.15, 0.1, 0]]), np.array([[0, 0, 0, 0, 0, 1.0]])
    merged = prior.merge([honest] * 7 + [poison] * 3, None, Study(prior=how))
    assert prior.overlap(merged, honest) == kept


def test_a_class_that_most_sites_lack_keeps_its_explanation():
    lacking, holding = np.array([[0.5, 0.5], [0, 0]]), np.array([[0.5, 0.5], [-0.2, 0.6]])
    merged = prior.merge([lacking, lacking, holding], None, Study())
    np.testing.assert_allclose(merged[1], [-0.25, 0.75])
    np.testing.assert_allclose(prior.merge([lacking], merged, Study())[1], [-0.25, 0.75])


def test_drift_is_the_jsd_and_truncation_never_lowers_it():
    own, shared = np.array([[0.6, -0.3, 0.1]]), np.array([[0.3, 0.3, 0.4]])
    exact = jensenshannon(np.abs(own[0]), shared[0]) ** 2
    assert prior.drift(own, shared) == pytest.approx(exact)
    assert prior.drift(own * [1, 1, 0], shared) > exact


def test_labels_go_to_the_sites_with_the_most_doubtful_rows():
    margins = {"a": np.array([40, 0, 500]), "b": np.array([0, 100, 500]), "c": np.array([0, 0, 9])}
    # The shortlist is 3 * 30 rows: all 40 of a's, and 50 of b's.
    shares = shortlist(sum(margins.values()), labels=30)
    claims = {site: own @ shares for site, own in margins.items()}
    assert claims == {"a": 40, "b": 50, "c": 0}
    assert share_budget(10, dict.fromkeys("abc", 40), claims) == {"a": 13, "b": 17, "c": 0}
    assert share_budget(10, dict.fromkeys("abc", 40), {}) == dict.fromkeys("abc", 10)


@given(
    st.integers(0, 50),
    st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99))),
)
def test_shares_spend_the_budget_within_every_cap(budget, sites):
    room = {str(n): cap for n, (cap, _) in enumerate(sites)}
    claims = {str(n): claim for n, (_, claim) in enumerate(sites) if n % 3}
    shares = share_budget(budget, room, claims)
    assert sum(shares.values()) == min(budget * len(room), sum(room.values()))
    assert all(0 <= shares[site] <= room[site] for site in room)
