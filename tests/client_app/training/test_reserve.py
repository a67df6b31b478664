from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import fedlantern
from client_app.simulation.sites import simulated_sites
from client_app.training.reserve import without_reserve
from common.formats.notes import JOIN
from common.protocol.requests import Train
from tests.support import handlers_for, patients, run_sites, small_study, tampered


def labelled(people, chosen=()):
    data = SimpleNamespace(people=np.array(people))
    return SimpleNamespace(targets=np.zeros(len(people), int), chosen=np.array(chosen), data=data)


def test_people_come_in_whole_and_none_goes_out_again():
    rows = labelled(np.arange(2_000) // 2, chosen=range(100))
    learned = [set(without_reserve(rows, share, 0.3, 5).tolist()) for share in (0.9, 0.2, 0.1, 0)]
    assert set(range(100)) < learned[0]
    assert 1_350 < len(learned[0]) < 1_510
    assert all(before < after for before, after in pairwise(learned))
    assert all({row ^ 1 for row in each} == each for each in learned)
    assert len(learned[-1]) == 2_000


def test_nothing_is_held_back_from_few_labels_or_few_people():
    assert len(without_reserve(labelled(range(24)), 0.3, 0.3, 1)) == 24
    for share in (0.3, 0.2, 0.1):
        assert len(without_reserve(labelled(range(25)), share, 0.3, 23)) == 25


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"rounds": 1}, [0]),
        ({"rounds": 3}, [0.2, 0.1, 0]),
        ({"rounds": 20, "max_labels": 200}, [0.15, 0]),
    ],
)
def test_all_are_in_by_the_last_round_and_stay_in(tmp_path, settings, expected):
    def note(request, reply):
        if isinstance(request, Train) and request.plan:
            shares[request.round] = request.plan.reserve

    shares, study = {}, small_study(sites=2, initial="90", explain=False, **settings)
    for own in study, study.changed({"rounds": len(expected) + 2, "max_labels": None}):
        handlers = [tampered(each, note) for each in handlers_for(own, tmp_path)]
        run_sites(handlers, own, tmp_path, resume=True)
    assert list(shares.values()) == pytest.approx([*expected, 0, 0])


def test_a_noisy_table_that_comes_labelled_is_not_learned_by_heart(tmp_path):
    rows, random = patients(3_600).drop(columns="ward"), np.random.default_rng(0)
    rows["outcome"] = (rows["age"] - 55) / 15 > random.logistic(size=len(rows))
    training, test = rows[:600], rows[600:]
    run = fedlantern.simulate(
        training, "outcome", test=test, sites=2, initial="100%", explain=False, out=tmp_path
    )
    true_form = LogisticRegression().fit(training[["age"]], training["outcome"])
    best = log_loss(test["outcome"], true_form.predict_proba(test[["age"]]))
    assert log_loss(test["outcome"], run.predict_proba(test)) < best + 0.04


def test_no_member_fits_the_training_rows_of_a_noisy_table_much_better_than_new_ones(tmp_path):
    rows, random = patients(1_200), np.random.default_rng(0)
    rows["outcome"] = (rows["age"] - 55) / 15 > random.logistic(size=len(rows))
    rows[list("abcdefgh")] = random.normal(size=(len(rows), 8))
    study = small_study(sites=2, initial="100%", rounds=8, exchanges=4, explain=False)
    sites = simulated_sites(study.changed({"test_share": 0.5}), tmp_path, [rows])
    run_sites([site.handle for site in sites], study, tmp_path)
    own = sites[0].participant(sites[0].store.latest_run(JOIN))
    seen, new = (
        own.model.losses(side.inputs[side.labelled], side.labels, torch.eye(3)).mean(1)
        for side in (own.training, own.held_out)
    )
    assert (new - seen).max() < 0.3  # 2.5 without restraint
