import re
import sys
from dataclasses import replace

import dp_accounting
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import fedlantern
from client_app.evaluate.site_metrics import last_review
from client_app.explain import private_artifacts as artifacts
from client_app.explain import private_effects
from client_app.labels.oracles import LookUp
from client_app.participant import Participant
from client_app.privacy import gate, ledger
from client_app.privacy.gate import Gate
from client_app.privacy.label_accountant import LabelCosts, convert_rho_to_epsilon
from client_app.privacy.policy import Policy
from client_app.simulation.sites import simulated_sites
from client_app.site import Site
from client_app.training import dp_sgd as weights
from common.errors import UserError
from common.learning.classifier import Classifier
from common.learning.recipe import Recipe
from common.modalities import load_dataset
from common.protocol.replies import Update
from common.protocol.requests import Review, Train
from common.protocol.statistics.vectors import Amount
from common.strategies import strategy_for
from tests.support import patients, query, run_sites, site_with, small_study, tampered

STUDY = small_study(epsilon=8, classes=["ill", "well"])
PERCEPTRON = STUDY.changed({"sites": 1, "rounds": 1, "hidden": 64})  # the network of dp-sgd


def spent(site):
    return ledger.epsilon_of(ledger.spent_by_all_runs(site.store), 1e-5)


def test_the_noise_is_normal_and_ignores_every_seed():
    draws = []
    for _ in range(2):
        np.random.seed(0)
        torch.manual_seed(0)
        draws.append(ledger.noise((20_000,)))
    assert not np.array_equal(*draws)
    assert stats.kstest(draws[0], "norm").statistic < 0.025  # beyond that once in 10^10


@pytest.mark.parametrize("changes", [{}, {"dp_sgd": True, "strategy": "margin"}])
def test_the_noise_that_was_really_added_accounts_to_the_studys_epsilon(
    tmp_path, monkeypatch, changes
):
    """Noise of 1 everywhere shows sigma, which an accountant of another kind then composes."""
    study, events = STUDY.changed(changes | {"sites": 1, "hidden": [4]}), []
    real_with_noise = private_effects.with_noise

    def with_noise(sums, bound, cost):
        noisy, sigma = real_with_noise(sums, bound, cost)
        events.append(dp_accounting.GaussianDpEvent((noisy - sums).mean() / bound))
        return noisy, sigma

    def watch(request, reply):
        if study.dp_sgd and isinstance(reply, Update) and reply.weights:
            plan, steps = request.plan, weights.STEPS
            step = (request.weights.parameters - reply.weights.parameters).mean() / steps
            sigma = step / plan.learning_rate * reply.status.trainable
            events.extend([dp_accounting.GaussianDpEvent(sigma / (2 * weights.CLIP))] * steps)

    real_private, real_names = Gate._private, Gate.names

    def private(gate, statistic, values, request):
        sigma = (real_private(gate, statistic, values, request).values - values).mean()
        events.append(dp_accounting.GaussianDpEvent(sigma / statistic.sensitivity))
        return Amount(values)

    def names(gate, people):
        if study.dp_sgd:
            events.append(
                dp_accounting.GaussianDpEvent(gate.ledger.cost(ledger.NAMES_SHARE) ** -0.5)
            )
        return real_names(gate, people)

    monkeypatch.setattr(Gate, "_private", private)
    monkeypatch.setattr(Gate, "names", names)
    for module in (private_effects, weights, gate):
        monkeypatch.setattr(module, "noise", np.ones)
    monkeypatch.setattr(private_effects, "with_noise", with_noise)
    monkeypatch.setattr(weights, "clipped_sum", lambda *_: 0)
    monkeypatch.setattr("common.learning.recipe.Recipe.plan", without_decay())
    [site] = simulated_sites(study, tmp_path, [patients(1_000)])
    run_sites([tampered(site.handle, watch)], study, tmp_path)

    def epsilon_of(own):
        replaced = dp_accounting.NeighboringRelation.REPLACE_ONE
        accountant = dp_accounting.pld.PLDAccountant(replaced, value_discretization_interval=1e-3)
        return accountant.compose(dp_accounting.ComposedDpEvent(own)).get_epsilon(1e-5)

    # A table has no moments of words or patches, whose share goes unspent.
    assert 8 - 0.2 * study.dp_sgd - 0.02 < epsilon_of(events) < 8.02
    held_out = convert_rho_to_epsilon(LabelCosts.load(site.store).largest, 1e-5)
    assert held_out == pytest.approx(study.evaluation_epsilon * study.dp_sgd)
    assert spent(site) == pytest.approx(epsilon_of(events), abs=0.02)


def test_buffers_that_follow_the_rows_stay_at_the_site(tmp_path):
    study, buffers = STUDY.changed({"dp_sgd": True, "budget": 0, "rounds": 1, "sites": 1}), []
    study = study.changed({"model": f"{__name__}:remembering", "explain": False})
    [site] = simulated_sites(study, tmp_path, [patients(300)])

    def watch(request, reply):
        buffers.extend(reply.weights.buffers if getattr(reply, "weights", None) else [])

    run_sites([tampered(site.handle, watch)], study, tmp_path)
    assert set(buffers) == {0}


class Remembering(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(1))

    def forward(self, rows):
        self.seen += rows.detach().abs().sum() * self.training
        return rows


def remembering(shape, classes):
    return torch.nn.Sequential(Remembering(), torch.nn.Linear(shape[0], 4)), torch.nn.Linear(
        4, classes
    )


def without_decay():
    plan = Recipe.plan
    return lambda *arguments: plan(*arguments).model_copy(update={"weight_decay": 0})


@pytest.mark.parametrize("kind", ["table", "text"])
def test_one_row_however_odd_moves_the_sums_by_no_more_than_their_bound(tmp_path, kind):
    rows, study = patients(200), PERCEPTRON.changed({"initial": "100%"})
    rows.loc[::7, "age"] *= 1e4
    if kind == "text":
        rows["note"] = rows["ward"] + " " + np.where(rows["age"] > 55, "frail old", "young fit")
        study = study.changed({"text": "note"})
    [site] = simulated_sites(study, tmp_path, [rows])
    run_sites([site.handle], study, tmp_path)
    whole = site.participant(run := site.store.latest_run("join"))
    kept = last_review(site.store, run).model_dump(include={"prior", "centres", "spreads"})
    review = Review(alignment=0, **kept)
    for left_out in range(12):
        fewer = whole.site_data.training.take(np.delete(np.arange(160), left_out))
        site_data = replace(whole.site_data, training=fewer)
        other = Participant.joining(site.joined(run), site_data, site.store, None, Policy())
        other.training.receive(model := whole.model)
        moved = artifacts.row_sums(whole.training, review) - artifacts.row_sums(
            other.training, review
        )
        assert np.linalg.norm(moved) == pytest.approx(1, abs=1e-4)
        if kind == "table":
            sums = [weights.clipped_sum(model, each.training) for each in (whole, other)]
            assert (sums[0] - sums[1]).norm() < weights.CLIP + 1e-4


def test_a_rows_influences_are_clipped_to_the_bound():
    influences = np.array([[[3, 0], [0.3, 0]], [[0, 4], [0, 0.4]]])  # of lengths 5 and 0.5
    np.testing.assert_allclose(private_effects.clipped_sum(influences, 1), [[0.9, 0], [0, 1.2]])


def test_clipped_gradients_match_autograd_row_by_row(tmp_path):
    [site] = simulated_sites(PERCEPTRON, tmp_path, [patients(200)])
    run_sites([site.handle], PERCEPTRON, tmp_path)
    participant = site.participant(site.store.latest_run("join"))
    model, rows, expected = participant.trainer.model, participant.training, 0
    for row, label in zip(rows.labelled, rows.labels, strict=True):
        gradient = Classifier.gradient(model, rows.inputs[row][None], label[None])
        expected += gradient / max(1, gradient.norm() / weights.CLIP)
    torch.testing.assert_close(weights.clipped_sum(model, rows), expected)


def test_given_the_same_models_one_more_row_swaps_at_most_one_label(tmp_path):
    study = STUDY.changed({"dp_sgd": True, "strategy": "margin", "rounds": 8, "explain": False})
    rows = patients(150)
    oracle = LookUp(load_dataset(rows, study))
    blank = rows.assign(outcome=rows["outcome"].where(rows.index < 10))
    first, requests = site_with("first", blank, study, tmp_path, oracle), []
    run_sites([lambda p: requests.append(p) or first.handle(p)], study, tmp_path / "run")

    def asked(name):
        return [
            row for (row,) in query(tmp_path / name / "store.sqlite", "SELECT row FROM queries")
        ]

    whole = load_dataset(rows, study)
    for cells in whole.cells[np.isin(whole.keys, asked("first")[:12])].itertuples():
        row = rows.query(f"age == {cells.age} and exercise == {cells.exercise}").index[0]
        other = site_with(f"without-{row}", blank.drop(row), study, tmp_path, oracle)
        for request in requests:
            other.handle(request)
        assert len(set(asked(other.name)) - set(asked("first"))) == 1


def test_the_ledger_survives_restarts_and_counts_nothing_twice(tmp_path):
    study, sent = STUDY.changed({"sites": 1}), {}

    def die_once(request, reply):
        if isinstance(request, Train) and request.review:
            levels = reply.findings.explanation.artifact.levels.tolist()
            first_time = request.round not in sent
            assert sent.setdefault(request.round, levels) == levels
            if first_time and request.round == 3:
                raise KeyboardInterrupt

    def start(study, handler=lambda site: tampered(site.handle, die_once)):
        [site] = simulated_sites(study, tmp_path, [patients(2000)])
        return site, run_sites([handler(site)], study, tmp_path, resume=True)

    with pytest.raises(KeyboardInterrupt):
        start(study)
    site, metrics = start(study)
    assert metrics["edi"].notna().all()
    assert spent(site) == pytest.approx(8)

    site, metrics = start(study.changed({"rounds": 5}), lambda site: site.handle)
    assert metrics["edi"].notna().tolist() == [True] * 3 + [False] * 2
    assert spent(site) == pytest.approx(8)
    assert "site-1 has spent its privacy budget" in (tmp_path / "notices.txt").read_text()


def test_an_operators_limit_holds_over_all_studies(tmp_path):
    base, artifacts_sent = site_with("a", patients(500), STUDY, tmp_path), []
    for name in ("first", "second", "third"):
        site = Site("a", base.source, base.folder, Policy(max_epsilon=10))
        artifacts_sent.append(run_sites([site.handle], STUDY, tmp_path / name)["edi"].count())
    assert artifacts_sent == [3, 1, 0]
    assert 8 < spent(site) <= 10


def test_a_private_study_learns_explains_and_says_what_epsilon_covers(tmp_path):
    settings = {"initial": "100%", "budget": 0, "rounds": 5, "epsilon": 8, "dp_sgd": True}
    run = fedlantern.simulate(patients(4000), "outcome", out=tmp_path, **settings)
    held_out = pd.read_csv(tmp_path / "held-out.csv")
    accuracy = ((held_out["p_ill"] > 0.5) == (held_out["label"] == "ill")).mean()
    assert accuracy > 0.85
    assert run.metrics["accuracy"].iloc[-1] == pytest.approx(accuracy, abs=0.02)
    assert run.prior.query("`class` == 'ill'").iloc[0][["feature", "direction"]].tolist() == [
        "age",
        1,
    ]
    report = " ".join((tmp_path / "report.html").read_text().split())
    assert "The weights, artifacts, names and counts that a site sent" in report
    assert "against replacing one row" in report
    log = (tmp_path / "sites/1/sent.log").read_text()
    assert not re.search("drafts|margins|rule|cell|histogram|site_vector|claim", log)


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ({"dp_sgd": True}, "needs an 'epsilon'"),
        ({"dp_sgd": True, "epsilon": 1}, 'strategy = "margin" or budget = 0'),
        ({"dp_sgd": True, "epsilon": 1, "budget": 0, "text": "note"}, "on text with an 'encoder'"),
        ({"epsilon": 1, "explain": False}, "would cover nothing"),
        ({"secure_aggregation": True, "aggregation": "median"}, "hides each site's weights"),
    ],
)
def test_settings_that_cannot_hold_together_are_refused(settings, why):
    with pytest.raises(UserError, match=why):
        strategy_for(small_study(**settings))


def test_where_dp_accounting_has_no_build_epsilon_alone_is_declined(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "dp_accounting", None)
    with pytest.raises(UserError, match=r"^[^\n]*Use Python 3.14.$"):
        fedlantern.simulate(patients(200), "outcome", out=tmp_path, epsilon=8)
    site = site_with("a", patients(200), STUDY, tmp_path)
    with pytest.raises(UserError, match=r"a: it needs Python 3\.14 for the setting 'epsilon'"):
        run_sites([site.handle], STUDY, tmp_path / "run")


def test_dp_sgd_is_declined_where_an_earlier_study_chose_the_labels(tmp_path):
    rows = patients(200)
    blank = rows.assign(outcome=rows["outcome"].where(rows.index < 10))
    site = site_with("a", blank, STUDY, tmp_path, LookUp(load_dataset(rows, STUDY)))
    run_sites([site.handle], STUDY, tmp_path / "first")
    with pytest.raises(UserError, match="does not allow the setting 'dp-sgd'"):
        run_sites([site.handle], STUDY.changed({"dp_sgd": True, "budget": 0}), tmp_path / "second")
