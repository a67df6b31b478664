"""Each setting changes what its description says. A new setting fails here until it has a case."""

import re
from functools import cache, cached_property
from pathlib import Path
from unittest.mock import Mock, patch

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import load_file
from torch import nn

from client_app.privacy.ledger import Ledger
from client_app.simulation.sites import readable_site_data, simulated_sites
from client_app.training import sgd as training
from client_app.training.local import LocalTrainer
from common.formats.model_folder import read_description, read_prior
from common.modalities import load_dataset
from common.modalities.table.network import BASE_RECIPE
from common.protocol.requests import Train
from common.strategies import STRATEGIES
from common.strategies.protocol import Strategy
from common.study import Study
from fedlantern.report import write_report
from server_app.explain.prior import merge
from server_app.federation.membership import Federation
from server_app.federation.transport import Transport
from server_app.query import pacing
from tests.server_app.query.test_pacing import Clock, status
from tests.support import (
    ROOT,
    chosen_rows,
    handlers_for,
    patients,
    run_sites,
    small_study,
    tampered,
    weights_of,
    write_squares,
)

BASE = small_study(sites=2, rounds=2, initial=20, explain=False)
ROWS = patients(400)
ALL_LABELLED = {"initial": "100%", "budget": 0, "rounds": 1}


class Trial:
    """BASE with some changes. It runs only when something is asked of it that needs a run."""

    def __init__(self, folder, rows, changes):
        self.folder, self.rows, self.study = folder, rows, BASE.changed(changes)

    @cached_property
    def site_data(self):
        sources = [] if self.study.data else [self.rows]
        return readable_site_data(simulated_sites(self.study, self.folder, sources))

    @cached_property
    def run(self):
        self.requests, self.steps, batches = [], [], training._batches

        def watched(*arguments):
            for batch, labels in batches(*arguments):
                self.steps.append({"rows": len(labels), "threads": torch.get_num_threads()})
                yield batch, labels

        sites = handlers_for(self.study, self.folder, self.rows)
        sites[0] = tampered(sites[0], lambda request, _: self.requests.append(request))
        with (
            patch.object(training, "_batches", watched),
            patch.object(LocalTrainer, "study_alone", lambda trainer: trainer.model),
        ):
            self.metrics = run_sites(sites, self.study, self.folder)
        self.plans = [r.plan for r in self.requests if isinstance(r, Train) and r.plan]
        self.schema = read_description(self.folder)[1]
        self.columns = {column.name: column for column in self.schema.columns}
        return self

    def sizes(self, side):
        return [len(getattr(site, side)) for site in self.site_data]

    def first_labels(self):
        return pd.concat(site.training.labels for site in self.site_data).dropna()

    def last(self, column):
        return self.run.metrics[column].iloc[-1]

    def prior(self):
        return read_prior(self.folder, self.run.schema)

    def widths(self):
        layers = load_file(self.run.folder / "model.safetensors").values()
        return {len(layer) for layer in layers if layer.ndim == 2}

    def passes(self):
        return sum(step["rows"] for step in self.run.steps) / sum(self.sizes("training"))


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    @cache
    def shared(**changes):
        return own(ROWS, changes)

    def own(rows, changes):
        return Trial(tmp_path_factory.mktemp("trial"), rows, changes)

    return lambda rows=None, **changes: shared(**changes) if rows is None else own(rows, changes)


def read(t, cells, **changes):
    """The first value of a column with these cells, as a site reads it from a file."""
    file = t().folder / "cells.csv"
    ROWS[:20].assign(cells=cells * 10).to_csv(file, sep=";", index=False)
    return load_dataset(file, BASE.changed(changes)).column("cells").min()


def written(t, rows):
    rows.to_csv(file := t(rows).folder / "rows.csv", index=False)
    return file


def images(t):
    write_squares(folder := t(ROWS).folder, 60)
    return folder


def seconds_waited(**changes):
    """With three of ten queries answered at once, and no more after them."""
    now = {"site": status(3, 7)}
    with patch.object(pacing, "time", clock := Clock()):
        pacing.await_labels(BASE.changed(changes), {"site": status()}, now, lambda: now, Mock())
    return clock.now


def betas_given(t, **changes):
    strategy = Mock(wraps=STRATEGIES["fed-mads"].choose)
    with patch.dict(STRATEGIES, {"fed-mads": Strategy(strategy)}):
        assert t(ROWS, **changes).run
    return {call.args[0].beta for call in strategy.call_args_list}


def merged(**changes):
    """The share of a feature that three sites of five give nothing, and two give 0.3 and 0.9."""
    sites = [np.array([[share, 1 - share]]) for share in (0.0, 0.0, 0.0, 0.3, 0.9)]
    return merge(sites, None, BASE.changed(changes))[0, 0]


def sites_needed(**changes):
    return Federation.quorum.fget(Mock(size=10, fewest=1, _study=BASE.changed(changes)))


def privacy_allowance(**changes):
    pytest.importorskip("dp_accounting")
    return Ledger._allowance.fget(Mock(study=small_study(**changes)))


def timeouts_given(t, **changes):
    with patch.object(
        Transport, "exchange", autospec=True, side_effect=Transport.exchange
    ) as exchange:
        assert t(ROWS, **changes).run
    return {call.args[2] for call in exchange.call_args_list}


def vectors_kept_in(t, folder):
    study = BASE.changed({"text": "ward", "encoder": "some/encoder", "cache": folder})
    with patch("common.modalities.embedding.embedder_for") as embedder:
        simulated_sites(study, t(ROWS).folder, [ROWS])[0].embedder(study, "text")
    return embedder.call_args.args[3]


def rare_ward_is_named(t, **changes):
    rows = ROWS.assign(ward=ROWS["ward"].mask(ROWS.index < 8, "Burns"))
    return "Burns" in t(rows, rounds=1, **changes).run.columns["ward"].categories


def rounds_to_target(t, score):
    """The target lies between the first round's accuracy and its AUROC, which is higher."""
    target = t().run.metrics.loc[0, ["accuracy", "auroc"]].mean()
    return t(target=target, target_score=score).last("round")


def drift(t, **changes):
    """In the second round, the first that has a prior to align with. Sites must differ."""
    return t(explain=True, rounds=3, sites=4, split="dirichlet:0.5", **changes).run.metrics["edi"][
        1
    ]


def report_of(trial):
    write_report(trial.run.folder)
    return (trial.folder / "report.html").read_text()


def own_model(shape, classes):
    return nn.Sequential(nn.Linear(shape[0], 9), nn.BatchNorm1d(9)), nn.Linear(9, classes)


def about(value):
    return pytest.approx(value, rel=0.11)


# A check that is given `trial`, or the test elsewhere that shows the setting's effect.
CASES = {
    "label": lambda t: set(t(label="ward").first_labels()) == {"ICU", "General", "Cardiac"},
    "classes": lambda t: (
        t(ROWS, classes=["well", "ill"]).run.schema.classes
        == ["well", "ill"]
        != t().run.schema.classes
    ),
    "positive": lambda t: (
        t(positive="ill").last("sensitivity")
        == t(positive="well").last("specificity")
        != t(positive="well").last("sensitivity")
    ),
    "subgroups": "test_subgroups_show_a_gap_though_the_model_never_saw_their_column",
    "threshold": "test_an_aim_is_met_on_other_rows_than_are_scored_and_predict_applies_it",
    "evaluate": "test_an_external_validation_has_no_row_of_a_site_that_trained",
    "purpose": lambda t: "To triage" in report_of(t(purpose="To triage")),
    "label_map": lambda t: (
        set(t(ROWS, label_map={"ill": "sick"}).first_labels()) == {"sick", "well"}
    ),
    "id": "test_with_an_id_a_row_keeps_its_key_when_a_cell_is_corrected",
    "group": "test_a_group_stays_on_one_side_and_at_one_site",
    "ignore": lambda t: t().run.columns.keys() - t(ignore="age").run.columns.keys() == {"age"},
    "columns": lambda t: list(t(columns="age").run.columns) == ["age"],
    "text": "test_two_texts_beside_columns",
    "categorical": lambda t: (
        [each.run.columns["shoe size"].kind for each in (t(), t(categorical="shoe size"))]
        == ["number", "category"]
    ),
    "recode": lambda t: (
        [
            {ward for site in each.site_data for ward in site.training.column("ward")}
            for each in (t(), t(ROWS, recode={"site-1": {"ward": {"ICU": "General"}}}))
        ]
        == [{"ICU", "General", "Cardiac"}, {"General", "Cardiac"}]
    ),
    "numeric": lambda t: [read(t, ["yes", "no"], numeric=n) for n in ([], "cells")] == ["no", 0],
    "missing": lambda t: (
        [read(t, ["0", "7"], missing=codes) for codes in ([], [0], {"cells": 0}, {"age": 0})]
        == [0, 7, 7, 0]
    ),
    "decimal": lambda t: (
        [read(t, ["1,250", "2,500"], decimal=mark) for mark in ",."] == [1.25, 1250]
    ),
    "dates": lambda t: (
        [
            read(t, ["01/02/2020", "03/04/2020"], dates=order).month
            for order in ("day-first", "month-first")
        ]
        == [2, 1]
    ),
    "image_size": lambda t: (
        t(images(t), label=None, image_size=12, rounds=1, epochs=1).run.schema.image.side == 12
    ),
    "data": lambda t: sum(t(data=written(t, patients(200))).sizes("training")) == 160,
    "test": lambda t: sum(t(test=written(t, patients(70, seed=1))).sizes("held_out")) == 70,
    "test_share": lambda t: (
        [sum(each.sizes("held_out")) for each in (t(), t(test_share=0.5))] == [80, 200]
    ),
    "validation": "test_validation_rows_come_from_training_and_never_from_the_test_set",
    "cache": lambda t: vectors_kept_in(t, t().folder).is_relative_to(t().folder),
    "hold_out": "test_a_simulation_scores_on_them_and_predicts_without_the_date",
    "start_from": "test_a_few_labels_do_not_undo_the_model_and_its_threshold_is_dropped",
    "sites": lambda t: len(t(sites=5).site_data) == 5,
    "split": lambda t: (
        [
            site.training.column("ward").nunique()
            for site in t(split="column:ward", sites=3).site_data
        ]
        == [1, 1, 1]
    ),
    "initial": lambda t: [len(t(initial=n).first_labels()) for n in (7, "50%")] == [14, 160],
    "undiscovered": lambda t: set(t(undiscovered="ill").first_labels()) == {"well"},
    "rounds": lambda t: [each.last("round") for each in (t(), t(rounds=3))] == [2, 3],
    "budget": lambda t: [each.last("labels") for each in (t(), t(budget=8))] == [60, 72],
    "strategy": lambda t: (
        betas_given(t, strategy="random") == set()
        and chosen_rows(t(strategy="random").run.folder) != chosen_rows(t().run.folder)
    ),
    "beta": lambda t: betas_given(t, beta=0.5) == {0.5},
    "seed": lambda t: (
        [
            np.array_equal(weights_of(t(ROWS, seed=seed).run.folder), weights_of(t().run.folder))
            for seed in (0, 1)
        ]
        == [True, False]
    ),
    "max_labels": lambda t: t(max_labels=44).last("labels") == 44,
    "target": lambda t: t(target=0.1).last("round") == 1,
    "target_score": lambda t: (
        [rounds_to_target(t, score) for score in ("accuracy", "auroc")] == [2, 1]
    ),
    "enough": lambda t: (
        [seconds_waited(enough=share) for share in (0.3, 0.4)] == about([60, 86_400])
    ),
    "lull": lambda t: seconds_waited(enough=0.3, lull=500) == about(500),
    "deadline": lambda t: seconds_waited(deadline=2_000) == about(2_000),
    "recipe": lambda t: (
        {(plan.learning_rate, plan.weight_decay) for plan in t(recipe="plain").run.plans}
        == {(BASE_RECIPE.learning_rate, 0)}
    ),
    "exchanges": lambda t: [len(each.run.plans) for each in (t(), t(exchanges=3))] == [4, 6],
    "epochs": lambda t: t(epochs=3, **ALL_LABELLED).passes() == about(3),
    "learning_rate": lambda t: t(learning_rate=0.03).run.plans[0].learning_rate == 0.03,
    "hidden": lambda t: t(hidden=(7, 5)).widths() == {7, 5, 2},
    "network": lambda t: t(network="linear").widths() == {2} != t().widths(),
    "model": lambda t: t(model=f"{__name__}:own_model", epochs=0.01).widths() == {9, 2},
    "encoder": "test_which_encoder_a_study_gets",
    "device": "test_a_mistake_gets_one_message_and_writes_nothing",
    "threads": lambda t: (
        [each.run.steps[0]["threads"] for each in (t(), t(threads=2, rounds=1))] == [1, 2]
    ),
    "explain": lambda t: t(explain=True).prior().any() and not t().prior().any(),
    "alignment": lambda t: drift(t, alignment=3_000) < drift(t, alignment=0) / 2,
    "top_k": lambda t: (
        np.count_nonzero(t(explain=True, top_k=1).prior())
        < np.count_nonzero(t(explain=True).prior())
    ),
    "prior": lambda t: [merged(prior=how) for how in ("median", "mean")] == about([0, 0.24]),
    "trim": lambda t: (
        [merged(prior="trimmed-mean", trim=trim) for trim in (0.2, 0.4)] == about([0.1, 0])
    ),
    "min_count": lambda t: [rare_ward_is_named(t, min_count=n) for n in (1, 9)] == [True, False],
    "secure_aggregation": "test_a_study_ends_as_it_would_without_and_no_weights_leave",
    "aggregation": "test_only_robust_aggregation_survives_a_site_that_flips_its_update",
    "epsilon": "test_the_noise_that_was_really_added_accounts_to_the_studys_epsilon",
    "delta": lambda t: privacy_allowance(epsilon=1, delta=1e-8) < privacy_allowance(epsilon=1),
    "evaluation_epsilon": "test_a_runs_metrics_are_those_of_its_held_out_rows",
    "dp_sgd": "test_a_private_study_learns_explains_and_says_what_epsilon_covers",
    "instructions": "test_instructions_and_descriptions_come_first_and_stay_text",
    "class_descriptions": "test_instructions_and_descriptions_come_first_and_stay_text",
    "label_twice": "test_the_share_of_rows_that_someone_else_labels_again",
    "tracking": "test_a_simulation_logs_its_rounds_settings_and_report",
    "quorum": lambda t: [sites_needed(quorum=share) for share in (0.2, 0.5, 1)] == [3, 6, 10],
    "timeout": lambda t: timeouts_given(t, timeout=77) == {77},
}


@pytest.mark.parametrize("setting", list(Study.model_fields | CASES))
def test_a_setting_does_what_it_says(setting, trial):
    assert setting in Study.model_fields
    assert setting in CASES, "a new setting needs a case"
    if callable(case := CASES[setting]):
        assert case(trial)
    else:
        sources = map(Path.read_text, (ROOT / "tests").rglob("test_*.py"))
        [source] = [source for source in sources if f"def {case}(" in source]
        assert re.search(setting.replace("_", "[_-]"), source)


@pytest.mark.parametrize("rows", [100, 1_000], ids=["under a batch a site", "several batches"])
@pytest.mark.parametrize("epochs", [1, 2, 19])
def test_epochs_are_the_passes_over_the_labelled_rows(trial, rows, epochs):
    run = trial(patients(rows), epochs=epochs, exchanges=4, **ALL_LABELLED)
    assert run.passes() == pytest.approx(epochs, rel=0.02)


def test_without_epochs_an_exchange_has_five_full_steps(trial):
    assert {(plan.steps, plan.batch_share) for plan in trial().run.plans} == {(5, 1)}


def test_one_epoch_still_learns(trial):
    assert trial(epochs=1, rounds=4).last("accuracy") > 0.75
