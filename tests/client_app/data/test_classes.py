import numpy as np
import pandas as pd
import pytest

from client_app.data.own_data import OwnData
from client_app.simulation.sites import readable_site_data, simulated_sites
from client_app.site import Site
from common.errors import UserError
from common.modalities import load_dataset
from common.modalities.table.giveaways import giveaways
from common.study.files import parse_assignment
from tests.support import UNMASKED, handlers_for, patients, run_sites, small_study

ROWS = patients(300)
ILL = ROWS["outcome"] == "ill"
QUICK = {"rounds": 1, "exchanges": 1, "explain": False, "hidden": [4]}


@pytest.mark.parametrize("classes", [[], ["ill", "well", "odd"], ["ill", "well"]], ids=str)
def test_a_class_of_two_rows_does_not_stop_a_study(tmp_path, caplog, classes):
    rows = ROWS.assign(outcome=ROWS["outcome"].mask(ROWS.index < 2, "odd"))
    rows.to_csv(file := tmp_path / "rows.csv", index=False)
    study = small_study(classes=classes, **QUICK)
    simulated = handlers_for(study, tmp_path / "simulated", rows)
    real = Site("a", OwnData(file), tmp_path / "a", UNMASKED)
    assert len(run_sites(simulated, study, tmp_path / "simulated")) == 1
    assert "'odd' (2 rows)" in caplog.text
    assert len(run_sites([real.handle], study.changed({"budget": 0}), tmp_path / "real")) == 1


@pytest.mark.parametrize("values", [ROWS["age"], (ROWS["age"] * 1_000).round()])
def test_a_continuous_label_is_called_so(values):
    with pytest.raises(UserError, match="'outcome' is continuous"):
        load_dataset(ROWS.assign(outcome=values), small_study())


@pytest.mark.parametrize(
    "column",
    [ROWS["outcome"].str.upper(), ILL * 1, ROWS["age"].where(ILL), ROWS["age"] * ILL],
    ids=["respelt", "coded", "only filled for one class", "zero for one class"],
)
def test_a_column_that_gives_the_label_away_is_named(tmp_path, caplog, column):
    sites = readable_site_data(simulated_sites(small_study(), tmp_path, [ROWS.assign(x=column)]))
    assert [site.giveaways for site in sites] == [["x"]] * 4
    assert "'x' gives the label away" in caplog.text


def test_a_measurement_that_decides_the_label_gives_nothing_away():
    rows = ROWS.assign(outcome=np.where(ROWS["age"] > 55, "ill", "well"))
    assert giveaways(load_dataset(rows, small_study()), "outcome") == []


def test_empty_pools_are_pointed_out(tmp_path, caplog):
    simulated_sites(small_study(initial="100%"), tmp_path, [ROWS])
    assert "pool is empty" in caplog.text


@pytest.mark.parametrize(
    ("assignment", "value"),
    [
        ("classes=ill,well,odd", ["ill", "well", "odd"]),
        ("classes=0, 1", ["0", "1"]),
        ("classes=[ill, well]", ["ill", "well"]),
        ('ignore=a,"b,c",weight (kg, dry)', ["a", "b,c", "weight (kg, dry)"]),
        ("hidden=8,4", [8, 4]),
        ("missing=-999,UNK", ["-999", "UNK"]),
        ("label=a,b", "a,b"),
    ],
)
def test_a_list_may_be_written_with_commas(assignment, value):
    key, parsed = parse_assignment(assignment)
    assert getattr(small_study(**{key: parsed}), key) == value


SOUTH = ROWS.assign(
    age=ROWS["age"] * 4,
    ward=ROWS["ward"].map({"ICU": 1, "General": 2, "Cardiac": 3}),
    outcome=ILL * 1,
)
CODES = {
    "age": 0.25,
    "Ward": {"1": "ICU", "2": "General", "3": "Cardiac"},
    "outcome": {"0": "well", "1": "ill"},
}


def test_a_site_is_recoded_and_keeps_its_keys():
    study = small_study(recode={"south": CODES})
    south, plain = (
        load_dataset(SOUTH, study, site="south"),
        load_dataset(SOUTH, study, site="north"),
    )
    recoded = south.cells.assign(outcome=south.labels).set_axis(south.places).sort_index()
    pd.testing.assert_frame_equal(recoded, ROWS, check_dtype=False)
    assert np.array_equal(south.keys, plain.keys)
    assert set(plain.labels) == {"0", "1"}


def test_a_site_made_by_a_column_is_recoded(tmp_path):
    rows = ROWS.assign(age=ROWS["age"].mask(ROWS["ward"] == "ICU", ROWS["age"] * 4))
    study = small_study(split="column:ward", recode={"ICU": {"age": 0.25}})
    for site in readable_site_data(simulated_sites(study, tmp_path, [rows])):
        assert site.training["age"].tolist() == ROWS["age"][site.training.places].tolist()


@pytest.mark.parametrize(
    ("recode", "why"),
    [
        ({"suoth": {"age": 2}}, "names no site"),
        ({"south": {"aeg": 2}}, "column that south lacks"),
        ({"south": {"ward": 2}}, "holds no numbers"),
    ],
)
def test_a_mistake_in_recode_is_refused(tmp_path, recode, why):
    ROWS.to_csv(file := tmp_path / "south.csv", index=False)
    with pytest.raises(UserError, match=why):
        simulated_sites(small_study(recode=recode), tmp_path, [file])
