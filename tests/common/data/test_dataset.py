import numpy as np
import pandas as pd
import pytest

from client_app.data.own_data import OwnData
from client_app.simulation.sites import simulated_sites
from common.data.dataset import Table
from common.errors import UserError
from common.modalities import load_dataset
from common.modalities.table.column_kinds import kind_of
from tests.support import patients, small_study

STUDY = small_study()


def ages_by_key(rows, study=STUDY):
    data = load_dataset(rows, study)
    return dict(zip(data.keys.tolist(), data.cells["age"], strict=True))


def test_keys_survive_sorting_appending_labelling_and_duplicates():
    rows = pd.concat([patients(50), patients(50)[:5]], ignore_index=True)
    before = ages_by_key(rows)
    changed = pd.concat([rows.sort_values("age"), rows[:3], patients(20, seed=1)]).iloc[:, ::-1]
    changed = changed.assign(outcome=None, ward=changed["ward"].str.lower(), spare=None)
    assert len(before) == 55
    assert before.items() <= ages_by_key(changed).items()


def test_keys_are_those_that_stored_labels_hang_on():
    row = pd.DataFrame({"id": ["A-1"], "age": [61.5], "ward": ["ICU"], "outcome": ["ill"]})
    assert list(ages_by_key(row)) == [7874120108312772824]
    assert list(ages_by_key(row, small_study(id="id"))) == [-2516511815310952476]


def test_with_an_id_a_row_keeps_its_key_when_a_cell_is_corrected():
    rows, study = patients(9).assign(id=range(9)), small_study(id="id")
    assert list(ages_by_key(rows, study)) == list(ages_by_key(rows.assign(age=1.0), study))
    with pytest.raises(UserError, match="holds '3' more than once"):
        load_dataset(rows.replace({"id": {4: 3}}), study)


RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("x", np.arange(300.0), "identifier"),
        ("x", [f"Person {n}" for n in range(300)], "identifier"),
        ("x", RANDOM.integers(10**8, 10**9, 300).astype(float), "identifier"),
        ("PatientID", [f"P{n // 6}" for n in range(300)], "identifier"),
        ("patient_id", np.arange(300.0) // 6, "identifier"),
        ("patient", [f"Name {n // 15}" for n in range(300)], "identifier"),
        ("patient_nbr", np.arange(300.0) // 15, "identifier"),
        ("patient age", np.arange(300.0) // 6, "number"),
        ("admission_type_id", np.arange(300.0) % 8, "number"),
        ("salary", RANDOM.choice(10**6, 300, replace=False).astype(float), "number"),
        ("valid", ["Yes", "no"] * 150, "flag"),
        ("ward", ["a", "b", "c"] * 100, "category"),
    ],
)
def test_kinds(name, values, kind):
    assert kind_of(name, pd.Series(values)) == kind


def test_a_group_stays_on_one_side_and_at_one_site(tmp_path):
    rows, study = patients(600).assign(patient=np.arange(600) // 4), small_study(group="patient")
    rows.to_csv(tmp_path / "rows.csv", index=False)
    simulated = [site.source.content for site in simulated_sites(study, tmp_path, [rows])]
    for sites in (simulated, [OwnData(tmp_path / "rows.csv").site_data(study)]):
        parts = [side for site in sites for side in (site.training, site.held_out)]
        assert all(len(part) for part in parts)
        assert sum(part.cells["patient"].nunique() for part in parts) == 150
        assert "patient" not in parts[0].kinds


def test_keys_survive_ignoring_a_date_a_saved_index_and_lost_leading_zeros(tmp_path):
    rows = patients(40).assign(seen=pd.date_range("2024-01-13", periods=40), id=range(40))
    rows.sort_values("age", ignore_index=True).to_csv(tmp_path / "sorted.csv")
    assert ages_by_key(rows) == ages_by_key(tmp_path / "sorted.csv", small_study(ignore="seen"))
    padded, with_id = rows.assign(id=rows["id"].map("{:05}".format)), small_study(id="id")
    assert ages_by_key(rows, with_id) == ages_by_key(padded, with_id)


def test_no_code_for_a_missing_value_moves_a_key():
    rows = patients(60).assign(lab=[-999, "UNK", *range(58)])
    settings = [{}, {"missing": [-999, 5]}, {"missing": {"lab": []}}, {"ignore": "lab"}]
    assert len({tuple(ages_by_key(rows, small_study(**each))) for each in settings}) == 1


def test_names_that_differ_in_case_are_different_columns():
    table = Table(pd.DataFrame(columns=["b", "B", "Age"]), [])
    assert [table.own_name(name) for name in ("b", "B", "AGE")] == ["b", "B", "Age"]


def test_codes_that_are_mostly_numbers_identify():
    rows = patients(300).assign(ticket=[f"{'PC ' * (n % 9 == 0)}{n * 7919}" for n in range(300)])
    assert load_dataset(rows, STUDY).kinds["ticket"] == "identifier"


def test_codes_that_only_look_alike_stay_apart():
    rows = patients(4).assign(outcome=["1.1", "1.10", "1", "1.0"], id=["aB", "Ab", "c", "d"])
    assert set(load_dataset(rows, small_study(id="id")).labels) == {"1.1", "1.10", "1"}


def test_a_file_that_is_half_saved_does_not_stop_the_site(patients_csv):
    source = OwnData(patients_csv)
    before = source.site_data(STUDY)
    patients_csv.write_text("")
    assert source.site_data(STUDY) is before
