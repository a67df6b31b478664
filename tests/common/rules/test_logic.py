import random
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from common.data.dataset import Table
from common.modalities.schema import CategoryColumn, NumberColumn, Schema
from common.rules import Condition, Rule, conditions_on, follows_schema
from common.rules.cells import Cells, unpacked
from common.rules.logic import Logic
from common.rules.thresholds import thresholds
from common.rules.words import in_words
from tests.rule_reader import covered_by


def number(name, mean, scale, kind="number", marks_missing=False, **more):
    return NumberColumn(
        kind=kind, name=name, mean=mean, scale=scale, marks_missing=marks_missing, **more
    )


SCHEMA = Schema(
    label="y",
    classes=["no", "yes"],
    columns=[
        number("age", 55, 20),
        number("bmi", 25, 10, marks_missing=True),
        number("children", 2, 1.4, cuts="whole"),
        number("smoker", 0.2, 0.4),
        number("seen", 19_723, 70, "date", cuts="calendar"),
        CategoryColumn(name="sex", categories=["F", "M"], marks_missing=True),
        CategoryColumn(name="ward", categories=[*"ABCD", "E, east"], marks_missing=False),
        CategoryColumn(name="town", categories=["Ayr", "Ely"], marks_missing=False),
    ],
    # A fifth of the rows are from towns that are too small to name.
    centres=[0] * 6 + [0.4, 0.4, 0.2] + [0.2] * 5 + [0.4, 0.4],
)
LOGIC, NAMES = Logic(SCHEMA), SCHEMA.column_names


def parsed(text):
    def condition(name, test, value):
        column = SCHEMA.columns[NAMES.index(name)]
        own = column.categories.index(value) if column.kind == "category" else value
        return Condition(NAMES.index(name), test, float(own))

    return tuple(
        tuple(condition(*each.split()) for each in clause.split(" & "))
        for clause in text.split(" | ")
    )


def printed(clauses):
    return " OR ".join(sorted(in_words(clause, SCHEMA) for clause in clauses))


@pytest.mark.parametrize(
    ("rule", "plain"),
    [
        ("age > 50 & age > 60 & age > 60", "age > 60"),
        ("age <= 70 & age > 50", "50 < age <= 70"),
        ("age > 50 | age > 60 & ward = A", "age > 50"),
        ("age > 30 & age <= 50 | age > 50 & age <= 70", "30 < age <= 70"),
        ("age > 30 & age <= 60 & sex = F | age > 50 & sex = F", "age > 30 AND sex = F"),
        ("age <= 30 | age > 70", "age <= 30 OR age > 70"),
        ("age > 60 | age > 50 & age <= 60 & ward = A", "age > 50 AND ward = A OR age > 60"),
        ("ward = A & age > 50 | ward = B & age > 50", "age > 50 AND ward in (A, B)"),
        ("ward != A & ward != B", "ward not in (A, B)"),
        ("ward != A & ward != B & ward != C", 'ward in (D, "E, east")'),
        ("ward = A & ward != B", "ward = A"),
        ("ward = A & ward = B & age > 50 | ward = A", "age > 50 AND ward = B OR ward = A"),
        ("sex != M", "sex = F"),
        ("town != Ayr", "town != Ayr"),
        ("town = Ayr | town = Ely", "town in (Ayr, Ely)"),
        ("children > 1 & children <= 2", "children = 2"),
        ("smoker > 0.5 | smoker <= 0.5 & age > 50", "age > 50 OR smoker = 1"),
        ("seen > 19722.5 & seen <= 19782.5", "2024-01-01 <= seen < 2024-03-01"),
        ("age > 50 & ward = A | age <= 50 & ward = A", "ward = A"),
        ("bmi > 30 & ward = A | bmi <= 30 & ward = A", "bmi is known AND ward = A"),
        ("bmi > 30 | bmi <= 30 & ward = A", "bmi <= 30 AND ward = A OR bmi > 30"),
        (
            "age > 50 & ward = A | age <= 50 & sex = F | ward = A & sex = F",
            "age <= 50 AND sex = F OR age > 50 AND ward = A",
        ),
        ("age > 60 & age <= 50 | ward = A", "ward = A"),
        ("age > 50 | age <= 60", ""),
    ],
)
def test_a_rule_reads_as_a_person_would_write_it(rule, plain):
    assert printed(LOGIC.simplified(parsed(rule))) == plain


@pytest.mark.parametrize(
    ("mean", "scale", "cuts", "some", "pattern"),
    [
        (2, 0.7, "whole", "x > 2", r"-?\d+"),
        (19_730, 4, "calendar", "x >= 2024-01-09", r"[-\d]{10}"),
        (19_730, 20, "calendar", "x >= 2024-01-08", r".*-(01|08|15|22)"),
        (19_730, 200, "calendar", "x >= 2024-04-01", r".*-(01|04|07|10)-01"),
        (-3_000, 5_000, "calendar", "x >= 1965-01-01", r".*[05]-01-01"),
        (19_723, 1, "decimal", "x > 2024-01-01 12:00:00", r"[-\d]{10}( 12:00:00)?"),
    ],
)
def test_thresholds_are_whole_numbers_and_round_dates(mean, scale, cuts, some, pattern):
    column = number("x", mean, scale, "number" if cuts == "whole" else "date", cuts=cuts)
    schema = Schema(label="y", classes=[], columns=[column])
    words = pd.Series([in_words((Condition(0, ">", at),), schema) for at in thresholds(column)])
    assert some in words.tolist()
    assert words.str.fullmatch(f"x >=? {pattern}").all()


def rows_of(count, foreseen):
    draw = np.random.default_rng(0)
    values = {
        "age": np.arange(20.0, 95, 5),
        "bmi": [*range(10, 45, 5), np.nan],
        "children": np.arange(6.0),
        "smoker": [0.0, 1.0],
        "seen": pd.date_range("2023-11-15", "2024-03-15", freq="12h"),
        "sex": ["F", "M", None],
        "ward": SCHEMA.columns[6].categories,
        "town": ["Ayr", "Ely", "Rye"],
    }
    rows = pd.DataFrame({name: draw.choice(np.array(own), count) for name, own in values.items()})
    if foreseen:
        return rows
    rows.loc[::7, ["children", "sex", "ward"]] = 2.5, "X", "Z"
    return rows.mask(draw.random(rows.shape) < 0.1)


def random_rules(count):
    draw = random.Random(0)
    options = [conditions_on(SCHEMA, at) for at in range(len(NAMES))]
    for at, column in enumerate(SCHEMA.columns):
        if column.kind != "category":
            options[at] = sorted(options[at], key=lambda each: abs(each.value - column.mean))[:6]
    for _ in range(count):
        few = [each for own in draw.sample(options, draw.randint(1, 3)) for each in own]
        yield tuple(
            tuple(draw.choices(few, k=draw.randint(1, 4))) for _ in range(draw.randint(1, 5))
        )


def counter(rows):
    cells = Cells(Table(rows, []), SCHEMA)
    return lambda clauses: unpacked(cells.meet_rule(Rule(0, clauses)), len(rows))


def test_the_plain_rule_is_the_same_rule_and_has_nothing_to_spare():
    rows = rows_of(20_000, foreseen=True)
    covers, complete = counter(rows), rows.notna().all(axis=1)
    for rule in random_rules(500):
        plain, truth = LOGIC.simplified(rule), covers(rule)
        if not plain:
            assert truth.all() or not truth.any()
            continue
        assert (covers(plain) == truth).all(), printed(rule)
        assert follows_schema(Rule(0, plain), SCHEMA)
        assert LOGIC.simplified(plain) == plain
        assert Rule(0, plain).length <= Rule(0, rule).length
        for rest in filter(None, combinations(plain, len(plain) - 1)):
            assert (covers(rest) != truth).any(), printed(plain)
        for at, clause in enumerate(plain):
            for rest in filter(None, combinations(clause, len(clause) - 1)):
                assert (covers((*plain[:at], rest, *plain[at + 1 :])) != truth).any()
        if opposite := LOGIC.negated(plain):
            assert not (covers(opposite) & truth).any()
            assert (covers(opposite) | truth)[complete].all()


def test_the_words_cover_the_rows_that_are_counted_even_those_unforeseen():
    rows = rows_of(1_000, foreseen=False)
    covers = counter(rows)
    for clause in {each for rule in random_rules(200) for each in LOGIC.simplified(rule)}:
        words, counted = in_words(clause, SCHEMA), covers((clause,))
        assert (covered_by(words, rows) == counted).all(), words
        assert rows.loc[counted].iloc[:, [each.column for each in clause]].notna().all(axis=None)
