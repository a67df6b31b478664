import re

import numpy as np
import pandas as pd
import pytest

import fedlantern
from client_app.explain.rule_search import Goal, by_beam_search, from_examples, without_needless
from common.modalities.schema import NumberColumn, Schema
from common.rules import conditions_on
from common.rules.cells import packed
from common.rules.words import in_words
from tests.rule_reader import covered_by
from tests.support import patients


@pytest.mark.parametrize(
    "search", [by_beam_search, lambda met, goal: from_examples(met, goal, goal.wanted)]
)
def test_the_search_finds_a_planted_rule_and_nothing_more(search):
    met = np.random.default_rng(0).random((12, 1001)) < 0.5
    wanted = (met[1] & met[4]) | (met[7] & met[8] & met[2])
    assert [sorted(clause) for clause in search(packed(met), Goal(wanted))] == [[1, 4], [2, 7, 8]]
    assert search(packed(met), Goal(np.zeros(1001, bool))) == []


@pytest.mark.parametrize(
    ("kind", "mean", "scale", "words"),
    [
        ("number", 54.3, 14.9, "x > 60"),
        ("number", 0.2, 0.4, "x = 1"),
        ("date", 19_723, 40, "x > 2023-12-29"),
    ],
)
def test_conditions_are_round_and_in_the_users_units(kind, mean, scale, words):
    column = NumberColumn(kind=kind, name="x", mean=mean, scale=scale, marks_missing=False)
    schema = Schema(label="y", classes=[], columns=[column])
    assert words in [in_words((each,), schema) for each in conditions_on(schema, 0)]


@pytest.mark.parametrize("network", ["default", "concepts"])
def test_a_study_recovers_the_rule_behind_its_labels_with_true_figures(tmp_path, network):
    rows = patients(3000)
    ill = (rows["age"] > 60) & (rows["ward"] == "ICU")
    rows["outcome"] = np.where(ill, "ill", "well")
    settings = {"initial": "100%", "budget": 0, "rounds": 10, "network": network}
    last = fedlantern.simulate(rows, "outcome", out=tmp_path, **settings).metrics.iloc[-1]
    assert last[["rule_accuracy", "rule_macro_f1", "rule_length"]].tolist() == [1, 1, 2]
    assert last["rule_fidelity"] == pytest.approx(last["accuracy"])
    found = re.search(
        r"outcome = ill .*\n  IF (.*)  \(coverage (.*)%, precision (.*)% of \d+\)\n\n",
        (tmp_path / "rules.txt").read_text(),
    )
    assert set(found[1].split(" AND ")) == {"age > 60", "ward = ICU"}
    assert (float(found[2]), float(found[3])) == (pytest.approx(100 * ill.mean(), abs=1), 100)


def test_what_later_choices_made_needless_is_dropped():
    met = np.random.default_rng(0).random((4, 500)) < 0.5
    met[3] = met[0] | met[2]
    goal = Goal(met[0] & met[1])
    assert without_needless(packed(met), goal, [(3, 0, 1), (0, 1, 2)]) == [(0, 1)]


def test_a_study_prints_whole_numbers_round_dates_and_lists_with_their_own_figures(tmp_path):
    draw = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "children": draw.poisson(1.5, 4_000),
            "dose": draw.normal(2, 1, 4_000),
            "seen": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(draw.integers(0, 17_000, 4_000), "h"),
            "ward": draw.choice([*"ABCDE", None], 4_000),
        }
    )
    planted = ["children > 2 AND ward in (A, B)", "seen >= 2025-07-01"]
    rows["y"] = np.where(covered_by(planted[0], rows) | covered_by(planted[1], rows), "ill", "well")
    settings = {"initial": "100%", "budget": 0, "rounds": 4, "sites": 2}
    train, test = rows[:3_000], rows[3_000:]
    run = fedlantern.simulate(train, "y", test=test, out=tmp_path, **settings)
    assert [each.cuts for each in run.schema.columns[:3]] == ["whole", "decimal", "calendar"]
    ill = (tmp_path / "rules.txt").read_text().split("\n\n")[1]
    lines = re.findall(r"(?:IF|OR) (.+)  \(coverage (.+)%, precision .* of (\d+)", ill)
    assert sorted(clause for clause, *_ in lines) == planted
    for clause, coverage, held_out in lines:
        assert coverage == f"{100 * covered_by(clause, train).mean():.1f}"
        assert int(held_out) == covered_by(clause, test).sum()
