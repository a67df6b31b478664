import json

import pytest

from fedlantern.labelling import label_studio
from fedlantern.labelling.task import Task, row_key
from tests.support import in_process, write_squares


def chose(name, control="diagnosis", **fields):
    result = {"from_name": control, "type": "choices", "value": {"choices": [name]}}
    return {"result": [result], "completed_by": 1, **fields}


SKIPPED = {"result": [], "was_cancelled": True}
SURE = chose("very", "how sure")["result"]
OPEN = "still open"
CASES = [
    ([chose("ill")], "ill"),
    ([{"result": SURE + chose("well")["result"]}], "well"),
    ([chose("ill"), chose("ill")], "ill"),
    ([chose("ill"), chose("well"), SKIPPED], OPEN),
    ([chose("ill"), chose("well", ground_truth=True)], "well"),
    ([chose("ill", last_action="rejected"), chose("well")], "well"),
    ([chose("ill", reviews=[{"id": 2, "accepted": False}, {"id": 1, "accepted": True}])], OPEN),
    ([chose("ill", last_action="accepted"), chose("well")], "ill"),
    ([SKIPPED, chose("well", last_action=None, reviews=None)], "well"),
    ([chose("ill", was_cancelled=True)], None),
    ([{"result": None}, {"result": [None, {"value": None}]}], OPEN),
    (None, OPEN),
]


@pytest.fixture
def import_(tmp_path):
    def run(tasks, *options):
        (tmp_path / "export.json").write_text(json.dumps(tasks).replace("/", "\\/"))
        return in_process(tmp_path, "labels", "import", "A", "export.json", *options)

    return run


def exported(tmp_path):
    assert in_process(tmp_path, "labels", "export", "A", "tasks.json")[0] == 0
    files = sorted(tmp_path.glob("tasks*.json"))
    return [task for file in files for task in json.loads(file.read_text())]


def test_each_row_gets_the_annotation_that_counts(site_of, tmp_path, import_):
    site, tasks = site_of(), exported(tmp_path)
    annotated = [task | {"annotations": case[0]} for task, case in zip(tasks, CASES, strict=True)]
    status, output, _ = import_(annotated)
    stored = {row: each.label for row, each in site.store.labels(Task.latest(site).key).items()}
    names = [task["data"]["fedlantern_row"] for task in tasks]
    assert [stored.get(row_key(name), OPEN) for name in names] == [case[1] for case in CASES]
    assert status == 0
    assert f"{names[3]}: 'well' conflicts with 'ill'" in output
    assert "Stored 0 new" in import_(annotated)[1]

    annotated[0]["annotations"] = annotated[3]["annotations"] = [chose("well")]
    assert "Stored 1 new" in import_(annotated)[1]
    assert "Stored 1 new" in import_(annotated, "--overwrite")[1]


def test_an_import_of_nothing_says_why(site_of, tmp_path, import_):
    site_of()
    task = exported(tmp_path)[0]
    for export, why in [
        (task, "has an annotation"),
        ({"data": {}, "annotations": [chose("ill")]}, "no 'fedlantern_row'"),
        (task | {"annotations": [chose("ill", last_action="rejected")]}, "1 were rejected"),
        (task | {"annotations": [{"result": [{"value": {"rating": 3}}]}]}, "1 hold no choice"),
        (task | {"annotations": [chose("sick")]}, "'sick' is not a class"),
        (task | {"annotations": [chose("ill"), chose("well")]}, "conflicts"),
        (task["data"] | {"label": "ill"}, "JSON-MIN"),
    ]:
        status, _, error = import_([export])
        assert (status, why in error) == (2, True), error
    in_process(tmp_path, "labels", "export", "A", "blank.csv")
    assert "is empty" in in_process(tmp_path, "labels", "import", "A", "blank.csv")[2]


def test_images_go_in_files_that_fit_and_their_size_limits_no_import(
    site_of, tmp_path, import_, monkeypatch
):
    write_squares(images := tmp_path / "images", 60)
    for file in sorted(images.glob("*/*"))[::2]:
        file.rename(images / file.name)
    site_of(data=images, label=None, epochs=1, exchanges=1, rounds=1, explain=False)
    monkeypatch.setattr(label_studio, "FILE_BYTES", 4_000)
    monkeypatch.setattr(label_studio, "MAX_MESSAGE_BYTES", 4_000)
    tasks = [task | {"annotations": [chose("left")]} for task in exported(tmp_path)]
    assert 2_000 < (tmp_path / "tasks-2.json").stat().st_size < 4_100
    assert f"Stored {len(tasks)} new labels" in import_(tasks)[1]
