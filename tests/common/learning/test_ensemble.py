import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

import fedlantern
from common.learning.ensemble import PIECE, RANK, Code
from common.modalities.schema import NumberColumn, Schema
from common.models import build_model
from common.protocol.statistics.protocol import Sources
from common.protocol.statistics.training import BlendLosses
from common.study import Study
from tests.support import patients


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    run = fedlantern.simulate(
        patients(400), "outcome", out=tmp_path_factory.mktemp("run"), rounds=2
    )
    return run._model, run._read(patients(20, seed=1)).encoded.inputs


def test_a_numbers_code_by_hand():
    code = Code.of(torch.tensor([0]), {0: [-1.0, 1.0, 5.0]}, torch.zeros(1), torch.ones(1))
    features, ranks = code(torch.tensor([[-9.0], [0.0], [3.0]]))
    pieces = torch.tensor([[-0.5, 0, 0.5], [0, 0, 0.5]])
    torch.testing.assert_close(features[1:], PIECE * pieces)
    torch.testing.assert_close(ranks[0], RANK * pieces.mean(0))


def test_the_halves_give_the_whole_and_no_row_sways_another(model):
    model, rows = model
    torch.testing.assert_close(model.head(model.encoder(rows)), model(rows))
    torch.testing.assert_close(model(rows[:1]), model(rows)[:1], atol=1e-5, rtol=0)


def test_the_loss_of_a_blend_is_the_cross_entropy_under_those_shares(model):
    (model, rows), labels = model, torch.arange(20) % 2
    expected = cross_entropy(model(rows), labels, reduction="none")
    torch.testing.assert_close(model.losses(rows, labels, model.head.shares[None])[0], expected)


def additive_share(rows, out):
    run = fedlantern.simulate(rows, "outcome", out=out, rounds=8, budget=20, explain=False)
    return run._model.head.shares[0], run.metrics["accuracy"].iloc[-1]


def test_the_blend_follows_the_data(tmp_path):
    rows, random = patients(3_000), np.random.default_rng(0)
    crossed = rows.assign(outcome=(rows["age"] > 55) ^ (rows["exercise"] > 3))
    share, accuracy = additive_share(crossed, tmp_path / "crossed")
    assert share < 0.2
    assert accuracy > 0.96
    noisy = rows.assign(outcome=(rows["age"] - 55) / 15 > random.logistic(size=len(rows)))
    assert additive_share(noisy, tmp_path / "noisy")[0] > 0.5


def test_a_new_label_is_scored_in_one_step_only():
    notes, trained = {}, SimpleNamespace(labels=6)
    side = SimpleNamespace(
        schema=SimpleNamespace(encoder=None),
        data=SimpleNamespace(keys=np.arange(20)),
        blend_losses=lambda rows, blends: np.ones((len(blends), len(rows))),
    )
    site = Sources(side.data, Study(), notes.__setitem__, notes.get, (side, side), trained=trained)

    def count_scored_rows(step, label_count):
        trained.learned = np.arange(label_count)
        return BlendLosses(step=step).part(site)[-1]

    steps = [(1, 6), (2, 9), (3, 9), (4, 12), (4, 12), (5, 12), (6, 13), (7, 6), (8, 13)]
    assert list(itertools.starmap(count_scored_rows, steps)) == [0, 3, 0, 3, 3, 0, 1, 0, 0]


def test_knots_that_meet_in_32_bits_give_no_piece():
    knots = (0, 1, 1e9, 1e9 + 1)
    column = NumberColumn(
        kind="number", name="x", mean=0, scale=1, knots=knots, marks_missing=False
    )
    schema = Schema(
        label="y", classes=["a", "b"], columns=[column], centres=[0], table_network="ensemble"
    )
    assert build_model(Study(), schema)(torch.tensor([[0.0], [30]])).isfinite().all()
