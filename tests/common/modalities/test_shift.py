import numpy as np
import pandas as pd
import pytest

from common.data.dataset import Table
from common.modalities.encoded import encode
from common.modalities.image.pictures import read_images
from common.modalities.schema import CategoryColumn, ImageShape, NumberColumn, Schema, Vocabulary
from common.modalities.shift import marks_of
from tests.support import squares

RANDOM = np.random.default_rng(0)
GLUCOSE, WEIGHT = RANDOM.normal(5, 1, 2000), RANDOM.normal(75, 13, 2000)
CREATININE = RANDOM.lognormal(4.4, 0.6, 2000)


def marks(table, **parts):
    schema = Schema(label="y", classes=["a", "b"], **parts)
    return marks_of(table, encode(table, schema, None), schema)


def column_marks(values, column, centres=()):
    return marks(Table(pd.DataFrame({"x": values}), []), columns=[column], centres=list(centres))


def by_moments(values, kind="number"):
    return NumberColumn(
        kind=kind, name="x", mean=values.mean(), scale=values.std(), marks_missing=False
    )


def by_quantiles(values):
    low, first, median, third, high = np.quantile(values, [0.01, 0.25, 0.5, 0.75, 0.99])
    changes = {"mean": median, "scale": (third - first) / 1.35, "usual": (low, high)}
    return by_moments(values).model_copy(update=changes)


@pytest.mark.parametrize("described", [by_moments, by_quantiles])
@pytest.mark.parametrize(
    ("values", "factor"),
    [(GLUCOSE, 18), (GLUCOSE, 1 / 18), (WEIGHT, 2.2), (WEIGHT, 1 / 2.2), (CREATININE, 1 / 88)],
)
def test_another_unit_is_named_and_held_out_rows_are_not(caplog, described, values, factor):
    column = described(values[:1000])
    for rows in 1, 10, 1000:
        assert not "".join(column_marks(values[-rows:], column)) + caplog.text
    assert (column_marks(values[-100:] * factor, column) != "").mean() > 0.9
    assert "'x' is unusually" in caplog.text


@pytest.mark.parametrize("described", [by_moments, by_quantiles])
def test_one_wild_value_alone_or_among_many(caplog, described):
    column = described(GLUCOSE)
    assert column_marks([90.0], column).tolist() == ["x is unusually high"]
    assert column_marks([0.28], column).tolist() == ["x is unusually low"]
    assert np.flatnonzero(column_marks([*GLUCOSE, 9999], column)).tolist() == [2000]
    assert len(caplog.messages) == 3


def test_later_dates_and_one_side_of_a_flag_are_no_surprise(caplog):
    dates = by_moments(np.arange(19_000.0, 19_700), "date")
    flag = by_moments(np.array([1.0] + [0.0] * 999))
    later = pd.date_range("2025-01-01", periods=100, unit="s")
    assert not "".join([*column_marks(later, dates), *column_marks([1.0] * 100, flag)])
    assert column_marks([1.0, 2.0], flag).tolist() == ["", "x is neither 0 nor 1"]
    assert column_marks(later[:1] - pd.Timedelta(days=36_500), dates)[0] == "x is unusually low"


def test_rare_categories_are_no_surprise_at_the_rate_that_training_had_them(caplog):
    column = CategoryColumn(name="x", categories=["north", "1.1"], marks_missing=False)
    usual = ["north", "1.1"] * 45 + [f"village {number}" for number in range(9)] + ["11"]
    assert not "".join(column_marks(usual, column, [0.45, 0.45])) + caplog.text
    assert np.flatnonzero(column_marks([*usual, "North."], column, [0.45, 0.45])).tolist() == [100]
    assert np.count_nonzero(column_marks(usual + ["N"] * 50, column, [0.45, 0.45])) == 60
    assert len(caplog.messages) == 2


def test_a_value_that_was_often_missing_is_marked_only_if_it_is_so_far_more_often():
    column = by_moments(GLUCOSE).model_copy(update={"marks_missing": True})
    other = column.model_copy(update={"name": "other"})
    for empty, marked in (15, 0), (90, 90):
        cells = pd.DataFrame({"x": [np.nan] * empty + [5.0] * (100 - empty), "other": 5.0})
        found = marks(Table(cells, []), columns=[column, other], centres=[0, 0.1] * 2)
        assert np.count_nonzero(found) == marked


def test_a_text_without_a_known_word():
    table = Table(pd.DataFrame({"note": ["chest pain", "Brustschmerz", None]}), ["note"])
    found = marks(table, vocabulary=Vocabulary(columns=["note"], words=["pain"], idf=[1]))
    assert found.tolist() == ["", "no word is known", "nothing is filled in"]


def test_inverted_images_and_another_bit_depth():
    pixels = squares(200, 12)[0]
    grey = pixels[:100].reshape(100, -1) / 255
    known = {"centres": grey.mean(0).tolist(), "spreads": grey.std(0).tolist()}

    def found(images):
        shape = ImageShape(channels=1, side=12, levels=[(0, 255)])
        return set(marks(Table(read_images(images), []), image=shape, **known))

    assert found(pixels[100:]) == found(pixels[100:] / 255) == {""}
    assert found(255 - pixels[100:]) == {"unlike the training images"}
    assert found(pixels[100:].astype(np.uint16) * 16) == {"pixel values are on another scale"}
