"""Sites in the situations of real studies, against the real coordinator."""

import numpy as np
import pandas as pd
import pytest

import fedlantern
from client_app.labels.oracles import LookUp
from client_app.simulation.sites import simulated_sites
from client_app.training import scaffold as drift
from common.modalities import load_dataset
from common.protocol import wire
from common.protocol.replies import Update
from common.protocol.requests import Train
from tests.support import (
    chosen_rows,
    handlers_for,
    patients,
    run_sites,
    site_with,
    small_study,
    tampered,
    weights_of,
)

CLASSES = ["ill", "well"]


def test_with_no_label_anywhere_the_first_round_only_asks(tmp_path):
    study = small_study(initial=0, budget=3, rounds=5)
    metrics = run_sites(handlers_for(study, tmp_path / "run"), study, tmp_path / "run")
    assert metrics["labels"].tolist() == [12, 24, 36, 48, 60]
    assert np.isnan(metrics["accuracy"][0])
    assert metrics["accuracy"].iloc[-1] > 0.8


def test_a_site_whose_first_labels_are_all_one_class_goes_on(tmp_path):
    study, rows = small_study(classes=CLASSES, rounds=6), patients(400)
    shown = rows.index.isin(rows.index[rows["outcome"] == "well"][:20])
    oracle = LookUp(load_dataset(rows, study))
    site = site_with(
        "a", rows.assign(outcome=rows["outcome"].where(shown)), study, tmp_path, oracle
    )
    metrics = run_sites([site.handle], study, tmp_path / "run")
    assert metrics["labels"].iloc[-1] == 50
    assert metrics["accuracy"].iloc[-1] > 0.85


class Late:
    """Answers a row only when it is offered for the `patience`-th time."""

    name = "late"

    def __init__(self, oracle, patience):
        self.oracle, self.patience, self.offers = oracle, patience, []

    def answer(self, rows):
        self.offers += rows.keys.tolist()
        known = self.oracle.answer(rows)
        return {row: known[row] for row in known if self.offers.count(row) >= self.patience}


def test_an_oracle_may_answer_later(tmp_path):
    study, rows = small_study(classes=CLASSES), patients(300)
    oracle = Late(LookUp(load_dataset(rows, study)), patience=2)
    blank = rows.assign(outcome=rows["outcome"].where(rows.index < 10))
    site = site_with("a", blank, study, tmp_path, oracle)
    assert run_sites([site.handle], study, tmp_path / "run")["labels"].tolist() == [15, 20, 25]
    assert len(set(oracle.offers)) == 15


@pytest.mark.parametrize("declared", [True, False])
def test_a_third_class_is_learned_if_declared_and_otherwise_refused(tmp_path, caplog, declared):
    rows = patients(500)
    rows.loc[rows["age"] > 68, "outcome"] = "frail"
    study = small_study(
        classes=CLASSES + ["frail"] * declared, rounds=12, budget=12, lull=0, deadline=0
    )
    oracle = LookUp(load_dataset(rows, study))
    first = rows.assign(outcome=rows["outcome"].where((rows.index < 30) & (rows["age"] <= 68)))
    site = site_with("a", first, study.changed({"strategy": "random"}), tmp_path, oracle)
    run_sites([site.handle], study.changed({"strategy": "random"}), tmp_path / "run")
    oldest = fedlantern.load(tmp_path / "run").predict(rows.nlargest(5, "age"))
    assert (oldest.mode()[0] == "frail") == declared
    assert ("Refused the label 'frail'" in caplog.text) != declared


def test_hidden_labels_are_reachable_only_through_the_oracle(tmp_path):
    [site] = simulated_sites(small_study(sites=1, initial=10), tmp_path, [patients(200)])
    site_data = site.source.content
    assert site_data.training.labels.notna().sum() == 10
    assert "outcome" not in site_data.training.cells
    assert len(site_data.oracle.answer(site_data.training)) == 160


def test_a_repeated_message_has_no_second_effect(tmp_path):
    study = small_study()

    def twice(handler):
        def handle(payload):
            first = handler(payload)
            assert handler(payload) == first
            return first

        return handle

    run_sites(handlers_for(study, tmp_path / "once"), study, tmp_path / "once")
    run_sites([*map(twice, handlers_for(study, tmp_path / "twice"))], study, tmp_path / "twice")
    assert chosen_rows(tmp_path / "once") == chosen_rows(tmp_path / "twice")
    np.testing.assert_array_equal(weights_of(tmp_path / "once"), weights_of(tmp_path / "twice"))


def test_a_site_with_too_few_labels_sends_no_weights(tmp_path):
    study, sent = small_study(initial=2, budget=1, rounds=4, strategy="random"), set()

    def watch(request, reply):
        if isinstance(reply, Update) and request.plan:
            sent.add((reply.status.labels, reply.weights is not None))

    handlers = [tampered(each, watch) for each in handlers_for(study, tmp_path / "run")]
    run_sites(handlers, study, tmp_path / "run")
    assert sent == {(3, False), (4, False), (5, True), (6, True)}


def test_control_variates_cancel_while_the_sites_shares_change(tmp_path):
    study, variates = small_study(split="dirichlet:0.3"), []
    sites = simulated_sites(study, tmp_path / "run", [patients(600)])

    def watched(site):
        def handle(payload):
            request = wire.decode(payload, wire.REQUEST)
            if isinstance(request, Train) and request.step == 6:
                variates.append(drift.control_variate(site.store, request))
            return site.handle(payload)

        return handle

    run_sites([*map(watched, sites)], study, tmp_path / "run")
    assert pd.read_csv(tmp_path / "run/sites.csv")["labels"].nunique() > 3
    assert np.abs(np.sum(variates, axis=0)).max() < 1e-3 * np.abs(variates).max()


def test_an_error_that_quotes_a_cell_stays_in_the_sites_log(tmp_path, caplog):
    class Broken:
        name = "broken"

        def answer(self, rows):
            raise ValueError("cannot parse 'Jane Doe'")

    study, rows = small_study(classes=CLASSES), patients(100)
    blank = rows.assign(outcome=rows["outcome"].where(rows.index < 10))
    site, replies = site_with("a", blank, study, tmp_path, Broken()), []
    with pytest.raises(fedlantern.RunFailedError, match="a: it failed") as failure:
        run_sites([tampered(site.handle, lambda _, r: replies.append(r))], study, tmp_path / "run")
    assert "Jane Doe" in caplog.text
    assert "Jane" not in f"{failure.value} {replies} {(tmp_path / 'run/notices.txt').read_text()}"


def test_a_study_can_start_with_no_label_of_a_class(tmp_path):
    [site] = simulated_sites(small_study(sites=1, undiscovered="ILL"), tmp_path, [patients(200)])
    assert site.source.content.training.labels.value_counts().to_dict() == {"well": 10}


def test_a_rare_class_is_learned_with_true_probabilities(tmp_path):
    rows = patients(12_000)
    rows["outcome"] = np.where((rows["age"] > 85) & (rows["ward"] == "ICU"), "ill", "well")
    run = fedlantern.simulate(rows, "outcome", out=tmp_path, initial="100%", budget=0, rounds=14)
    assert run.metrics["balanced_accuracy"].iloc[-1] > 0.75
    share = (rows["outcome"] == "ill").mean()
    assert run.predict_proba(rows)["ill"].mean() == pytest.approx(share, rel=0.4)
