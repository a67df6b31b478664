import math
from dataclasses import replace

import pytest
import torch

from common.learning.inference import Outputs
from common.strategies import STRATEGIES, ksas
from common.strategies.fed_mads_paper import score
from fedlantern.testing.strategy import ASKS, made_up_pool


def random_rows(count):
    return torch.randn(count, 5, generator=torch.Generator().manual_seed(1))


def test_the_published_score_by_hand():
    def outputs(latent, predicted):
        return Outputs(torch.tensor([latent]).log(), torch.tensor([predicted]).log())

    local, global_ = outputs([0.5, 0.5], [0.8, 0.2]), outputs([0.9, 0.1], [0.6, 0.4])
    divergence = 0.5 * math.log(0.5 / 0.9) + 0.5 * math.log(0.5 / 0.1)
    cross_entropy = -0.8 * math.log(0.6) - 0.2 * math.log(0.4)
    assert score(local, global_, beta=3).item() == pytest.approx(divergence + 3 * cross_entropy)


def test_the_default_asks_only_about_rows_in_doubt():
    inputs = random_rows(2000)
    chosen = STRATEGIES["fed-mads"].choose(made_up_pool(inputs), 6)
    assert inputs[list(chosen), 0].abs().max() < 0.05


def test_near_copies_on_the_boundary_do_not_use_up_the_batch():
    copies = torch.tensor([0.0, 1, 1, 1, 1]) + 1e-4 * random_rows(200)
    chosen = STRATEGIES["fed-mads"].choose(made_up_pool(torch.cat([random_rows(500), copies])), 10)
    assert sum(row >= 500 for row in chosen) <= 1


def test_the_cold_start_finds_a_rare_outlying_class():
    inputs = random_rows(5000)
    inputs[-10:] *= 6
    pool = replace(
        made_up_pool(inputs), ask=ASKS["a trained model"].model_copy(update={"classes_found": 1})
    )
    assert (
        sum(row >= 4990 for row in STRATEGIES["fed-mads"].choose(pool, 10)) >= 2
    )  # by chance: 0.02


@pytest.mark.parametrize("name", ["margin", "entropy", "fedal"])
def test_uncertainty_strategies_take_the_rows_on_the_boundary(name):
    inputs = torch.tensor([[9.0], [-4], [0.2], [3], [-0.1]])
    assert set(STRATEGIES[name].choose(made_up_pool(inputs, labelled=0), 2)) == {2, 4}


def test_coreset_is_greedy_k_centre():
    inputs = torch.tensor([[0.0], [1], [10], [9], [5], [-2]])
    assert list(STRATEGIES["coreset"].choose(made_up_pool(inputs, labelled=1), 3)) == [2, 4, 5]


def test_ksas_by_hand():
    local, global_ = torch.tensor([[0.25, 0.25, 0.5]]).log(), torch.tensor([[0.1, 0.3, 0.6]]).log()
    # Reweighted by counts of 3, 1 and 0, they are (0.75, 0.25) and (0.5, 0.5).
    expected = 0.25 * math.log(0.75 / 0.5) - 0.25 * math.log(0.25 / 0.5)
    assert ksas.score(local, global_, torch.tensor([0, 0, 0, 1])).item() == pytest.approx(expected)


def test_logo_takes_the_most_doubtful_row_of_each_cluster():
    inputs = torch.tensor([[0.01, 9], [0.02, 9], [0.03, 9], [0.3, -9], [0.2, -9]])
    assert set(STRATEGIES["logo"].choose(made_up_pool(inputs, labelled=0), 2)) == {0, 4}
