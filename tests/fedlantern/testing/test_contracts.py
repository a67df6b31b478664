"""Every member of each seam keeps its contract, and each contract can be broken."""

import shutil
import subprocess
import sys
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch

import fedlantern
from client_app.data.own_data import OwnData
from client_app.privacy.gate import Gate
from client_app.site import Site
from common.aggregators import AGGREGATORS
from common.aggregators.protocol import Aggregator
from common.errors import UserError
from common.modalities import MODALITIES
from common.protocol.statistics import STATISTICS
from common.protocol.statistics.scores import RowCounts
from common.strategies import STRATEGIES
from common.strategies.protocol import Strategy, picks
from fedlantern.testing.aggregator import check_aggregator
from fedlantern.testing.modality import check_modality
from fedlantern.testing.statistic import check_statistic
from fedlantern.testing.strategy import check_strategy
from tests.support import (
    ROOT,
    UNMASKED,
    cli,
    in_process,
    patients,
    query,
    run_sites,
    small_study,
    weights_of,
    write_squares,
)


@pytest.mark.parametrize("name", STRATEGIES)
def test_a_strategy(name):
    check_strategy(STRATEGIES[name])


@pytest.mark.parametrize(
    ("choose", "fault"),
    [
        (lambda pool, budget: picks(torch.arange(budget), "random"), "rows of `pool.candidates`"),
        (lambda pool, budget: picks(pool.candidates[:1], "random"), "must return 6"),
        (lambda pool, budget: picks(pool.candidates[:budget].tolist(), "whim"), "reason 'whim'"),
        (lambda pool, budget: pool.best(pool.global_model, budget, "doubt"), "one number for each"),
        (lambda pool, budget: pool.best(lambda x: x[:, 0] * np.nan, budget, "doubt"), "one number"),
        (
            lambda pool, budget: (pool.inputs.mul_(2), picks(pool.candidates[:budget], "doubt"))[1],
            "changed the rows",
        ),
        (
            lambda pool, budget: picks(
                pool.candidates[np.random.permutation(len(pool.candidates))[:budget]], "random"
            ),
            "same seed",
        ),
    ],
)
def test_a_faulty_strategy(choose, fault):
    with pytest.raises(AssertionError, match=fault):
        check_strategy(Strategy(choose))


@pytest.mark.parametrize("name", AGGREGATORS)
def test_an_aggregator(name):
    check_aggregator(AGGREGATORS[name])


@pytest.mark.parametrize(
    ("aggregator", "fault"),
    [
        (Aggregator(lambda updates: updates.vectors[0]), "order mattered"),
        (Aggregator(lambda updates: updates.vectors.sum(0)), "all agree"),
        (replace(AGGREGATORS["median"], is_weighted_mean=True), "no weighted mean"),
    ],
)
def test_a_faulty_aggregator(aggregator, fault):
    with pytest.raises(AssertionError, match=fault):
        check_aggregator(aggregator)


def with_notes(rows):
    return rows.assign(note="seen in " + rows["ward"])


@pytest.mark.parametrize("name", MODALITIES)
def test_a_modality(name, tmp_path):
    write_squares(tmp_path, 60)
    source, settings = {
        "table": (patients(200), {"label": "outcome"}),
        "text": (with_notes(patients(200)), {"label": "outcome", "text": "note"}),
        "image": (tmp_path, {}),
    }[name]
    check_modality(name, source, **settings)


def test_a_modality_that_does_not_take_the_data():
    with pytest.raises(AssertionError, match="another modality"):
        check_modality("image", patients(200), label="outcome")


def test_every_statistic(tmp_path):
    guarded, seen = Gate._guarded, set()

    def checking(gate, statistic, sources, request):
        check_statistic(statistic, sources)
        seen.add(type(statistic))
        return guarded(gate, statistic, sources, request)

    rows = patients(1_000).assign(year=np.arange(1_000) % 9 + 2_000)
    rows.loc[::4, "outcome"] = "ill"
    three = with_notes(rows).assign(outcome=rows["outcome"].mask(rows["age"] > 70, "frail"))
    with patch.object(Gate, "_guarded", checking):
        settings = {"label": "outcome", "sites": 2, "rounds": 2, "secure_aggregation": True}
        fedlantern.simulate(rows, out=tmp_path / "table", subgroups="ward", **settings)
        fedlantern.simulate(three, out=tmp_path / "text", text="note", **settings)
    assert seen == set(STATISTICS)
    with (
        pytest.raises(AssertionError, match="its part is"),
        patch.object(RowCounts, "part", return_value=np.zeros(2)),
    ):
        check_statistic(RowCounts(snapshot="final"), None)


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    shutil.copy(ROOT / "examples/own_strategy.py", tmp_path)
    patients(400).to_csv(tmp_path / "d.csv", index=False)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


def test_the_example_strategy_runs_when_copied_anywhere(elsewhere):
    ran = subprocess.run([sys.executable, "own_strategy.py"], capture_output=True, text=True)
    assert "keeps the contract" in ran.stdout, ran.stderr
    options = "d.csv", "--label", "outcome", "--rounds", 2, "--sites", 2
    assert (
        in_process(
            elsewhere, "simulate", *options, "--strategy", "own_strategy:strategy", "--out", "run"
        )[0]
        == 0
    )
    assert set(query(elsewhere / "run/sites/1/store.sqlite", "SELECT reason FROM queries")) == {
        ("disagreement",)
    }
    compared = cli(
        "compare", *options, "--strategies", "own_strategy:strategy", "--seeds", 1, "--out", "both"
    )
    assert "own_strategy:strategy" in compared.stdout
    (elsewhere / "own_strategy.py").touch()
    again = in_process(
        elsewhere,
        "compare",
        *options,
        "--strategies",
        "own_strategy:strategy",
        "--seeds",
        1,
        "--out",
        "both",
    )
    assert "own_strategy.py has changed" in again[2]


def test_a_real_site_loads_a_strategy_only_if_its_policy_allows_it(elsewhere):
    study = small_study(strategy="own_strategy:strategy", sites=1, rounds=1)
    rows = patients(400)
    rows.assign(outcome=rows["outcome"][:100]).to_csv("blank.csv", index=False)

    def run(allow, out):
        source = OwnData(elsewhere / "blank.csv", elsewhere / "d.csv")
        site = Site("a", source, elsewhere / "a", UNMASKED.model_copy(update={"allow": allow}))
        return run_sites([site.handle], study, elsewhere / out)

    with pytest.raises(UserError, match="does not allow the setting 'strategy'"):
        run([], "refused")
    assert len(run([study.strategy], "run")) == 1


unweighted = Aggregator(lambda updates: updates.vectors.mean(0))


def test_an_aggregator_from_outside_decides_the_weights(tmp_path):
    for number, name in enumerate([f"{__name__}:unweighted", "mean", "trimmed-mean"]):
        settings = {"aggregation": name, "trim": 1e-12, "recipe": "plain", "split": "dirichlet:1"}
        fedlantern.simulate(
            patients(400),
            "outcome",
            out=tmp_path / str(number),
            rounds=1,
            initial="50%",
            **settings,
        )
    own, weighted, untrimmed = (weights_of(tmp_path / str(number)) for number in range(3))
    np.testing.assert_allclose(own, untrimmed, atol=1e-5)
    assert np.abs(own - weighted).max() > 1e-3


@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("marign", "Did you mean 'margin'"),
        ("os:getcwd", "not a fedlantern.Strategy"),
        ("no:such", "Cannot load"),
    ],
)
def test_a_wrong_strategy_is_named(tmp_path, name, error):
    with pytest.raises(UserError, match=error):
        fedlantern.simulate(patients(100), "outcome", out=tmp_path, strategy=name)
