import numpy as np
import pytest
from sklearn.metrics import accuracy_score, f1_score

from common.modalities.schema import CategoryColumn, NumberColumn, Schema
from common.rules import Condition, Rule, macro_f1
from common.rules.logic import Logic
from server_app.explain import rules

OLD, ICU, FRAIL = Condition(0, ">", 60.0), Condition(1, "=", 0.0), Condition(2, ">", 0.5)
SCHEMA = Schema(
    label="outcome",
    classes=["ill"],
    columns=[
        NumberColumn(kind="number", name="age", mean=55, scale=20, marks_missing=False),
        CategoryColumn(name="ward", categories=["ICU", "A", "B"], marks_missing=False),
        NumberColumn(kind="number", name="frail", mean=0.2, scale=0.4, marks_missing=False),
    ],
)
ROWS = np.random.default_rng(0).random((500, 3)) < 0.4


def covers(rule):
    return np.any([ROWS[:, [c.column for c in each]].all(axis=1) for each in rule.clauses], axis=0)


def counted(candidates, truth):
    counts = [
        [[len(truth), truth.sum(), covers(rule).sum(), (covers(rule) & truth).sum()]] * 2
        for rule in candidates
    ]
    return rules.counts_of(candidates, np.array(counts))


@pytest.mark.parametrize("joined", [((OLD,), (ICU,)), ((OLD, ICU),)])
def test_the_sites_rules_are_joined_by_or_or_by_and(joined):
    drafts = [Rule(0, ((condition,),)) for condition in (OLD, ICU, FRAIL)]
    counts = {}
    for _ in range(2):
        counts = counted(rules.candidates(counts, drafts, Logic(SCHEMA)), covers(Rule(0, joined)))
    assert rules.leaders(counts)[0][0].clauses == joined


def test_a_condition_that_the_data_imply_is_dropped():
    counts = {}
    for _ in range(2):
        tried = rules.candidates(counts, [Rule(0, ((OLD, ICU), (FRAIL,)))], Logic(SCHEMA))
        counts = counted(tried, ROWS[:, 0] | ROWS[:, 2])
    assert rules.leaders(counts)[0][0].length == 2


def test_the_figures_are_scikit_learns():
    rule, truth = Rule(0, ((OLD, ICU), (FRAIL,))), ROWS[:, 0]
    counts = counted([rule], truth)
    assert rules.figures(counts) == pytest.approx(
        {"rule_fidelity": accuracy_score(truth, covers(rule)), "rule_length": 3}
    )
    confusion = counts[rule].fidelity
    assert confusion.accuracy == accuracy_score(truth, covers(rule))
    assert macro_f1(*confusion) == pytest.approx(f1_score(truth, covers(rule), average="macro"))
