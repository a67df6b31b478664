from types import SimpleNamespace

import pytest
import torch

from client_app.training.memorising import memorising
from common.learning.classifier import Blended

SHARES = torch.tensor([1.0, 0, 0])


def found(labels, networks, shares=SHARES, all_labels=1_000):
    """The other members know nothing, and `networks` are log-odds for the second class."""
    logits = torch.zeros(3, 2, len(labels))
    logits[2, 1] = networks
    model = SimpleNamespace(head=SimpleNamespace(shares=shares), by_kind=lambda _: logits)
    model.log_chances = lambda *arguments: Blended.log_chances(model, *arguments)
    rows = torch.arange(len(labels))
    return memorising(model, rows[:, None], rows, labels, all_labels).tolist()


def test_a_member_that_knows_each_row_is_restrained_unless_it_is_in_favour():
    labels = torch.arange(40) % 2
    assert found(labels, 8 * labels - 4) == [0, 0, 1]
    assert found(labels, 8 * labels - 4, all_labels=50) == [0, 0, 0.25]
    assert found(labels, 8 * labels - 4, torch.tensor([0.7, 0, 0.3])) == [0, 0, 0]


@pytest.mark.parametrize("of_first_class", [0, 4])
def test_leaning_to_a_skewed_sites_class_is_not_memorising(of_first_class):
    assert found((torch.arange(40) >= of_first_class).long(), 2.2) == [0, 0, 0]
