"""The accountant and the noise of held-out labels, against dp-accounting and SciPy."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from client_app.labels.backups import restore
from client_app.labels.store import Store
from client_app.privacy.label_accountant import (
    LabelAccountant,
    convert_epsilon_to_rho,
    convert_rho_to_epsilon,
)
from client_app.privacy.label_noise import GRID_STEPS, add_skellam_noise, compute_noise_variance
from common.protocol.bins import get_score_edges
from common.protocol.statistics.scores import (
    CellCounts,
    ConfusionCounts,
    CorrectCounts,
    OutcomeCounts,
    RankSums,
)
from common.study import Study
from tests.server_app.evaluate.trials import build_snapshot, draw_scores

RUN_BUDGET = convert_epsilon_to_rho(4, 1e-5)
KEYS = np.arange(6)


def create_accountant(store, run="run", site_keys=KEYS, **settings):
    """Each label can pay for two runs."""
    return LabelAccountant(store, run, Study(**settings), 2 * RUN_BUDGET, site_keys)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store.sqlite")


@pytest.mark.parametrize("epsilon", [0.1, 1, 4, 10])
def test_epsilon_is_that_of_an_independent_accountant(epsilon):
    dp_accounting = pytest.importorskip("dp_accounting")
    rho = convert_epsilon_to_rho(epsilon, 1e-5)
    accountant = dp_accounting.rdp.RdpAccountant(orders=range(2, 1_000))
    accountant.compose(dp_accounting.GaussianDpEvent((2 * rho / 20) ** -0.5), 20)
    assert accountant.get_epsilon(1e-5) == pytest.approx(epsilon)
    assert convert_rho_to_epsilon(rho, 1e-5) == pytest.approx(epsilon)


@pytest.mark.parametrize("epsilon", [0.1, 4, 100])
def test_the_variance_covers_the_skellam_bound_and_rounding(epsilon):
    """Theorem 3.5 of Agarwal et al. (2021), for the smallest sensitivity and the whole budget."""
    statistic = RankSums(snapshot="final", budget_fraction=1, class_count=2)
    cost, orders = convert_epsilon_to_rho(epsilon, 1e-5), np.arange(2, 10_000)
    variance, shift = compute_noise_variance(statistic, cost) * GRID_STEPS**2, GRID_STEPS / 2 + 1
    bound = orders * shift**2 / (2 * variance)
    bound += ((2 * orders - 1) * shift**2 + 6 * shift) / (4 * variance**2)
    assert (bound <= orders * cost).all()


def test_the_parts_of_the_noise_add_up_to_a_skellam_variable():
    generator, variance = np.random.default_rng(0), 12 / GRID_STEPS**2
    total = sum(add_skellam_noise(np.zeros(20_000), variance / 3, generator) for _ in range(3))
    steps = np.arange(-8, 9)
    observed = (total[:, None] * GRID_STEPS <= steps).mean(axis=0)
    np.testing.assert_allclose(observed, stats.skellam(6, 6).cdf(steps), atol=0.01)


@given(class_count=st.sampled_from([2, 3, 7]), seed=st.integers(0, 1_000))
def test_one_label_moves_no_statistic_beyond_its_sensitivity(class_count, seed):
    generator = np.random.default_rng(seed)
    probabilities, labels = draw_scores(generator, 20, [1 / class_count] * class_count, 1)
    changed = np.append((labels[0] + generator.integers(1, class_count)) % class_count, labels[1:])
    before, after = (build_snapshot(probabilities, each, True) for each in (labels, changed))
    shape = len(before.score_bins), len(get_score_edges(class_count, is_coarse=True)) - 1
    fields = {"snapshot": "final", "budget_fraction": 1}
    for statistic in [
        CorrectCounts(**fields),
        OutcomeCounts(**fields, class_count=class_count),
        ConfusionCounts(**fields, class_count=class_count),
        RankSums(**fields, class_count=class_count),
        RankSums(**fields, class_count=class_count, ranks=generator.normal(0, 9, (1, *shape))),
        CellCounts(**fields, cell_indices=generator.integers(5, size=shape)),
    ]:
        shift = statistic.compute_sums(after, None) - statistic.compute_sums(before, None)
        assert np.square(shift).sum() <= statistic.squared_sensitivity + 1e-9, statistic.name


def test_each_label_pays_for_its_own_releases_across_runs(store):
    assert create_accountant(store, "first").charge(KEYS[:4], 1)
    assert create_accountant(store, "second").charge(KEYS[:2], 0.75)
    third = create_accountant(store, "third")
    assert third.find_affordable(KEYS, 1).tolist() == [False] * 2 + [True] * 4
    assert not third.charge(KEYS, 1)
    assert third.charge(KEYS[2:], 1)
    assert third.find_affordable(KEYS, 0.25).tolist() == [True, True, False, False, True, True]


def test_new_row_keys_do_not_reset_the_budget(store):
    assert create_accountant(store).charge(KEYS, 1)
    assert create_accountant(store, site_keys=KEYS + 10).charge(KEYS + 10, 1)
    for keys in KEYS, KEYS + 10, KEYS + 20:
        assert not create_accountant(store, site_keys=keys).find_affordable(keys, 0.01).any()


def test_restoring_a_backup_does_not_reset_the_budget(store, tmp_path):
    assert create_accountant(store).charge(KEYS, 0.5)
    shutil.copy(tmp_path / "store.sqlite", tmp_path / "backup.sqlite")
    assert create_accountant(store).charge(KEYS, 1)
    store.close()
    restore(tmp_path, tmp_path / "backup.sqlite")
    accountant = create_accountant(Store(tmp_path / "store.sqlite"))
    assert accountant.find_affordable(KEYS, 0.5).all()
    assert not accountant.find_affordable(KEYS, 0.6).any()


def test_a_dp_sgd_run_cannot_exceed_its_epsilon(store):
    accountant = create_accountant(store, dp_sgd=True, epsilon=2)
    assert accountant.get_cost(1) == convert_epsilon_to_rho(2, 1e-5)
    assert [accountant.charge(KEYS, 0.5) for _ in range(3)] == [True, True, False]
