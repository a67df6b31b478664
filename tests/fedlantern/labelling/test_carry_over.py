import numpy as np
import pandas as pd
import pytest

from client_app.data.cache import Cache
from common.modalities import load_dataset
from fedlantern.labelling.task import Task
from tests.support import in_process, open_queries_at, patients, small_study

ROWS = patients(300).assign(dose=np.random.default_rng(1).random(300).round(4))
ROWS["outcome"] = ROWS["outcome"].where(ROWS.index < 100)
QUICK = {"rounds": 1, "exchanges": 1, "explain": False}


def labels_by_age(site):
    task = Task.latest(site)
    stored = site.store.labels(task.key)
    return sorted((task.row(r)["age"][0], stored[r].label) for r in stored if task.row(r))


@pytest.fixture
def site(site_of):
    site = site_of(ROWS, **QUICK)
    task = Task.latest(site)
    rows = [query.row for query in task.open_queries()]
    site.store.record(task.key, dict(zip(rows, ["ill", "well"] * 6, strict=True)), "Ada")
    return site


def next_study(site, rows=ROWS, **changes):
    rows.to_csv(site.source.path, index=False)
    open_queries_at(site, small_study(**QUICK, **changes), site.folder.parent / "next")
    return pd.read_csv(site.folder.parent / "next/metrics.csv")


MORE = ROWS.assign(weight=np.arange(300) % 70 + 0.5)
CHANGES = {
    "a class is added": (ROWS, {"classes": ["ill", "well", "unsure"]}),
    "a column is added": (MORE, {}),
    "a class and a column": (MORE.iloc[::-1], {"classes": ["ill", "well", "unsure"]}),
    "a column is removed": (ROWS.drop(columns="dose"), {}),
    "a column is renamed": (ROWS.rename(columns={"dose": "amount"}), {}),
    "a column is rounded": (ROWS.round({"dose": 2}), {}),
    "two are converted": (ROWS.assign(dose=ROWS["dose"] * 7, exercise=ROWS["exercise"] * 60), {}),
    "an id is added": (ROWS.assign(id=range(300)), {"id": "id"}),
    "people are named": (ROWS.assign(patient=np.arange(300) // 3), {"group": "patient"}),
}


@pytest.mark.parametrize("change", CHANGES)
def test_labels_follow_their_rows(site, caplog, change):
    before, (rows, settings) = labels_by_age(site), CHANGES[change]
    next_study(site, rows, **settings)
    assert labels_by_age(site) == before
    assert "Carried over 12 labels" in caplog.text
    assert "; 0 could not be" in caplog.text


def test_they_do_so_from_the_store_alone(site):
    before = labels_by_age(site)
    [fingerprints] = site.store.state.glob("rows-*")
    fingerprints.write_bytes(fingerprints.read_bytes()[:99])
    next_study(site, MORE)
    assert labels_by_age(site) == before


def test_the_label_of_a_row_that_has_left_goes_to_no_other(site, caplog):
    before = labels_by_age(site)
    gone = ROWS["age"].isin([age for age, _ in before[:6]])
    next_study(site, MORE[~gone])
    assert labels_by_age(site) == before[6:]
    assert "Carried over 6 labels from earlier classes or columns; 6 could not be" in caplog.text
    MORE.to_csv(site.source.path, index=False)
    assert labels_by_age(site) == before


def test_the_labels_of_a_class_that_is_gone_are_counted_and_kept(site, caplog):
    next_study(site, ROWS.replace({"well": "fit"}))
    assert {label for _, label in labels_by_age(site)} == {"ill"}
    assert "6 whose classes this study does not have" in caplog.text
    assert sum(map(site.store.label_count, site.store.tasks())) == 12


def test_within_a_run_no_labelled_row_changes_sides(site):
    def trained_on():
        participant = site.participant(Task.latest(site).join.run)
        participant.queries.refresh()
        return set(participant.training.data.places[participant.training.labelled])

    before = trained_on()
    MORE.to_csv(site.source.path, index=False)
    assert trained_on() == before


def test_a_sheet_from_before_a_new_column_still_imports(site_of, tmp_path):
    site_of(ROWS, **QUICK)
    in_process(tmp_path, "labels", "export", "A", "q.csv")
    pd.read_csv(tmp_path / "q.csv").assign(label="ill").to_csv(tmp_path / "q.csv", index=False)
    MORE.to_csv(tmp_path / "data.csv", index=False)
    assert "Stored 12 new" in in_process(tmp_path, "labels", "import", "A", "q.csv")[1]


def test_the_parts_of_a_key_are_those_of_the_cells_as_written(tmp_path):
    rows, cache = ROWS.assign(seen=pd.date_range("2024-01-13", periods=300)), Cache(tmp_path)
    study = small_study(ignore="seen", recode={"A": {"dose": 2}})
    plain = load_dataset(rows, small_study())
    for _ in range(2):
        data = cache.dataset("data", "", lambda: load_dataset(rows, study, site="A"))
        assert all(np.array_equal(data.key_part(n), plain.key_part(n)) for n in plain.names)
