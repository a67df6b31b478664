import json
from xml.etree import ElementTree

import openpyxl
import pandas as pd
import pytest

from fedlantern.labelling.task import Task
from tests.support import UNMASKED, in_process, open_queries_at, patients, query, small_study

ROWS = patients(300).assign(id=[f"{n:05}" for n in range(300)], note="=HYPERLINK(1) café")


@pytest.fixture
def labels(site_of, tmp_path):
    site_of(ROWS, id="id", text="note")
    return lambda action, *arguments: in_process(tmp_path, "labels", action, "A", *arguments)


def stored(tmp_path):
    sql = "SELECT label FROM history ORDER BY id"
    return [label for (label,) in query(tmp_path / "A/store.sqlite", sql)]


def exported(labels, tmp_path):
    assert labels("export", "q.csv")[0] == 0
    return pd.read_csv(tmp_path / "q.csv", dtype=str)


def test_a_csv_re_saved_by_a_spreadsheet_imports_once(labels, tmp_path):
    sheet = exported(labels, tmp_path)
    assert (len(sheet), sheet["label"].count(), sheet["note"][0][:2]) == (12, 0, "'=")
    sheet.loc[:2, "label"] = [" ILL", "Well", "can’t tell"]
    sheet = sheet.assign(id=sheet["id"].astype(int)).rename(columns=str.title)
    sheet.to_csv(tmp_path / "done.csv", index=False, sep=";", encoding="cp1252")

    assert "Stored 3 new labels of the file's 3. 9 queries" in labels("import", "done.csv")[1]
    assert "Stored 0 new" in labels("import", "done.csv")[1]
    assert stored(tmp_path) == ["ill", "well", None]
    assert labels("export", "done.csv")[0] == 2


def test_a_class_called_na_is_imported(site_of, tmp_path):
    site_of(patients(300).replace({"ill": "NA"}), classes=["NA", "well"], rounds=1)
    in_process(tmp_path, "labels", "export", "A", "q.csv")
    pd.read_csv(tmp_path / "q.csv").assign(label="NA").to_csv(tmp_path / "q.csv", index=False)
    assert "Stored 12 new" in in_process(tmp_path, "labels", "import", "A", "q.csv")[1]


def test_the_id_column_alone_finds_the_rows(labels, tmp_path):
    exported(labels, tmp_path)[["id"]].assign(label="ill").to_csv(tmp_path / "a.csv", index=False)
    assert "0 queries are open" in labels("import", "a.csv")[1]


def test_a_workbook_holds_no_formula_and_comes_back(labels, tmp_path):
    labels("export", "q.xlsx")
    book = openpyxl.load_workbook(tmp_path / "q.xlsx")
    columns = {column[0].value: column[1:] for column in book["Queries"].columns}
    assert {(cell.data_type, cell.value) for cell in columns["note"]} == {("s", ROWS["note"][0])}
    columns["label"][0].value = "well"
    book.save(tmp_path / "q.xlsx")
    assert labels("import", "q.xlsx")[0] == 0
    assert stored(tmp_path) == ["well"]


def test_an_import_with_problems_names_them_all_and_stores_nothing(labels, tmp_path):
    sheet = exported(labels, tmp_path)
    sheet[:1].assign(label="ill").to_csv(tmp_path / "ada.csv", index=False)
    labels("import", "ada.csv", "--who", "Ada")
    sheet = sheet.loc[[0, 1, 2, 3, 4, 4]].assign(
        label=["well", "sick", "ill", "ill", "ill", "well"]
    )
    sheet.loc[2, "fedlantern_row"] = "r123"
    sheet.to_csv(tmp_path / "bob.csv", index=False)

    status, _, error = labels("import", "bob.csv")
    assert (status, stored(tmp_path)) == (2, ["ill"])
    for problem in (
        "'ill' from Ada",
        "'sick' is not a class",
        "'r123' is not in",
        "this same file",
    ):
        assert problem in error
    sheet[:1].to_csv(tmp_path / "bob.csv", index=False)
    assert labels("import", "bob.csv", "--overwrite")[0] == 0
    assert stored(tmp_path) == ["ill", "well"]


def test_label_studio_both_ways(labels, tmp_path):
    labels("export", "q.json")
    tasks = json.loads((tmp_path / "q.json").read_text())
    *objects, choices = ElementTree.parse(tmp_path / "q.config.xml").getroot()
    assert all(each.get("value")[1:] in tasks[0]["data"] for each in objects)
    assert [choice.get("value") for choice in choices] == ["ill", "well"]

    result = {"from_name": choices.get("name"), "to_name": choices.get("toName"), "type": "choices"}
    chosen = {"result": [result | {"value": {"choices": ["well"]}}], "was_cancelled": False}
    tasks[0] |= {"id": 1, "annotations": [chosen | {"completed_by": 10}], "predictions": []}
    tasks[1] |= {"id": 2, "annotations": [{"result": [], "was_cancelled": True}]}
    (tmp_path / "export.json").write_text(json.dumps(tasks))
    assert labels("import", "export.json")[0] == 0
    assert stored(tmp_path) == ["well", None]

    (tmp_path / "export.json").write_text("[" * 10_000)
    assert "not a Label Studio export" in labels("import", "export.json")[2]


def test_the_next_study_starts_from_the_labels_and_skips_are_not_asked_again(site_of, tmp_path):
    site = site_of()
    task = Task.latest(site)
    rows = [each.row for each in task.open_queries()]
    site.store.record(task.key, dict.fromkeys(rows[:9], "ill") | dict.fromkeys(rows[9:]), "Ada")
    open_queries_at(site, small_study(rounds=1, seed=1), tmp_path / "next")

    before, after = (pd.read_csv(tmp_path / f"{run}/metrics.csv") for run in ("run", "next"))
    assert after["labels"][0] == before["labels"][0] + 9
    assert len(fresh := {each.row for each in Task.latest(site).open_queries()}) == 5
    assert not fresh & set(rows)


@pytest.mark.parametrize(
    ("policy", "waiting"), [(UNMASKED, 12), (UNMASKED.model_copy(update={"daily_limit": 5}), 5)]
)
def test_open_queries_and_the_daily_load_are_capped(site_of, policy, waiting):
    queries = Task.latest(site_of(rounds=7, policy=policy)).open_queries()
    assert len(queries) == waiting
    assert sum(each.reason == "audit" for each in queries) == waiting // 5


def test_when_the_operators_function_fails_its_query_stays_open(site_of, tmp_path, monkeypatch):
    (tmp_path / "lab.py").write_text("def look_up(row):\n    return {'General': 7}[row['ward']]\n")
    monkeypatch.syspath_prepend(tmp_path)
    task = Task.latest(site_of(oracle="lab:look_up", label_map={7: "ill"}))
    wards = [task.show(each.row).fields["ward"] for each in task.open_queries()]
    assert 0 < len(wards) < 12
    assert "General" not in wards
    assert stored(tmp_path) == ["ill"] * (len(task.site.store.queries(task.key)) - len(wards))


def test_labels_follow_their_rows_when_a_later_study_names_the_id(site_of, tmp_path):
    site = site_of(ROWS)
    task = Task.latest(site)
    site.store.record(task.key, {each.row: "ill" for each in task.open_queries()}, "Ada")
    open_queries_at(site, small_study(rounds=1, id="id"), tmp_path / "next")
    later = Task.latest(site)
    assert list(later.labels_in_file(list(site.store.labels(later.key))).values()) == [None] * 12
