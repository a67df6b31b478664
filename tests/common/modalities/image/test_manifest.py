import io
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fedlantern
from client_app.data.own_data import OwnData
from client_app.privacy.policy import Policy
from client_app.simulation.sites import readable_site_data, simulated_sites
from client_app.site import Site
from common.errors import UserError
from common.modalities import load_dataset, load_for_prediction
from common.modalities.image.manifest import portable_cells
from common.modalities.image.pictures import opened
from common.modalities.schema import CategoryColumn, ImageShape, Schema
from common.protocol import wire
from common.study import Study
from fedlantern.labelling.sheets import as_csv
from fedlantern.labelling.task import Task
from tests.common.modalities.image.test_dicom import write
from tests.support import in_process, open_queries_at, run_sites, small_study, squares, tampered

STUDY, ROWS = Study(label="side"), 160


@pytest.fixture
def rows(tmp_path):
    pixels, sides = squares(ROWS, 16)
    paths = [f"MARKER/{side}/{number}.png" for number, side in enumerate(sides)]
    for each, path in zip(pixels, paths, strict=True):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(each).save(tmp_path / path)
    number = np.arange(ROWS)
    return pd.DataFrame(
        {
            "scan": [f"s{each}" for each in number],
            "path": paths,
            "side": sides,
            "who": [f"p{each // 2}" for each in number],
            "clinic": np.where(number < ROWS / 2, "north", "south"),
            "sex": np.where(number % 3, "f", "m"),
        }
    )


@pytest.fixture
def saved(tmp_path):
    def save(rows, name="rows.csv"):
        rows.to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return save


def test_each_form_of_a_manifest_has_the_keys_and_labels_of_its_folder(
    rows, saved, tmp_path, monkeypatch
):
    folder = load_dataset(tmp_path / "MARKER", Study())
    rows.to_parquet(tmp_path / "rows.parquet")
    rows.to_excel(tmp_path / "rows.xlsx", index=False)
    monkeypatch.chdir(tmp_path)
    portable_cells(rows, STUDY).to_parquet(tmp_path / "MARKER/moved.parquet")
    for source in (
        saved(rows.assign(path=rows["path"].str.replace("/", "\\"))),
        saved(rows.rename(columns={"path": "Image"}), "named.csv"),
        saved(rows.rename(columns={"scan": "image"}), "taken.csv"),
        *(tmp_path / name for name in ("rows.parquet", "rows.xlsx", "MARKER/moved.parquet")),
        rows.assign(path=[tmp_path / each for each in rows["path"]]),
    ):
        data = load_dataset(source, STUDY)
        assert data.modality == "image"
        assert (list(data.keys), list(data.labels)) == (list(folder.keys), list(folder.labels))
        assert data["image"][0].source == folder["image"][0].source
        assert data.kinds["sex"] == "category"
        assert not {"path", "image", "file"} & set(data.kinds)


def test_a_study_sends_no_path_and_its_model_predicts_either_form(rows, saved, tmp_path):
    file = saved(rows.assign(mask="MARKER/none.png", folder="/mnt/MARKER/"))
    roles = {"id": "scan", "group": "who", "split": "column:clinic", "ignore": ["sex"]}
    study = small_study(label="side", threads=1, data=file, initial="50%", **roles)
    sites, sent = simulated_sites(study, tmp_path / "run"), []
    assert [site.name for site in sites] == ["north", "south"]
    for own in readable_site_data(sites):
        assert set(own.training["who"]).isdisjoint(own.held_out["who"])
        assert own.training.content_columns == []
    handlers = [
        tampered(site.handle, lambda _, reply: sent.append(wire.encode(reply))) for site in sites
    ]
    run_sites(handlers, study, tmp_path / "run")
    assert b"MARKER" not in b"".join(sent)
    run = fedlantern.load(tmp_path / "run")
    table = run.prediction_table(saved(rows[["scan", "path"]], "new.csv"))
    assert list(table.columns[:3]) == ["scan", "file", "prediction"]
    assert list(table["file"]) == list(rows["path"])
    assert (table["prediction"] == rows["side"]).mean() > 0.9
    in_folder = run.predict_proba(tmp_path / "MARKER").loc[rows["path"].str[7:]]
    np.testing.assert_allclose(in_folder, table[["p_left", "p_right"]], atol=1e-5)


def test_copies_are_one_person_and_rows_with_equal_cells_are_not(rows, saved, tmp_path):
    shutil.copy(tmp_path / rows["path"][0], tmp_path / rows["path"][9])
    for study in STUDY, STUDY.changed({"id": "scan"}):
        data = load_dataset(saved(rows.drop(columns="who")), study)
        together = data["scan"][pd.Index(data.people).duplicated(keep=False)]
        assert sorted(together) == ["s0", "s9"]


def test_scans_without_a_suffix_are_listed_and_grouped_by_patient(tmp_path, saved):
    for number in range(24):
        pixels = np.full((8, 8), 100 * number, np.uint16)
        write(tmp_path / f"IM{number}", pixels, PatientID=f"p{number // 2}")
    file = saved(pd.DataFrame({"at": [f"IM{n}" for n in range(24)], "label": ["a", "b"] * 12}))
    data = load_dataset(file, Study())
    assert (len(set(data.people)), data.kinds) == (12, {})


@pytest.mark.parametrize(
    ("path", "said"),
    [
        ("gone.png", "gone.png does not exist"),
        ("empty.png", "empty.png is not a readable image"),
        ("cut.png", "cut.png is not a readable image"),
        ("MARKER", "MARKER is not an image"),
        (None, "there is no path"),
    ],
)
def test_a_missing_or_damaged_file_is_named_with_its_row(rows, saved, tmp_path, path, said):
    def decode():
        for picture in load_dataset(saved(rows), STUDY)["image"]:
            with opened(picture) as image:
                image.load()

    (tmp_path / "empty.png").touch()
    (tmp_path / "cut.png").write_bytes((tmp_path / rows["path"][0]).read_bytes()[:99])
    rows.loc[0, "path"] = path
    with pytest.raises(UserError, match=f"rows.csv: row 2, column 'path': .*{said}"):
        decode()


def test_which_tables_are_manifests(rows, saved, caplog):
    for role in {"id": "path"}, {"ignore": ["path"]}:
        assert load_dataset(saved(rows), STUDY.changed(role)).modality == "table"
    with pytest.raises(UserError, match=r"'path' and in 'mask'.*--ignore"):
        load_dataset(saved(rows.assign(mask=rows["path"])), STUDY)
    lost = rows.assign(path="lost/" + rows["path"])
    assert load_dataset(saved(lost), STUDY).modality == "table"
    assert "'path' names files that are not there" in caplog.text
    with pytest.raises(UserError, match=r"row 2.*does not exist"):
        load_dataset(saved(lost[["path", "side"]]), STUDY)


def test_the_model_says_whether_paths_are_read_and_which_columns(rows, saved, tmp_path):
    sex = CategoryColumn(name="sex", categories=["1", "2"], marks_missing=False)
    of_table = Schema(label="side", classes=["left", "right"], columns=[sex])
    of_both = of_table.model_copy(update={"image": ImageShape(channels=1, side=16)})
    file = saved(rows.assign(sex=1))
    assert "image" not in load_for_prediction(file, STUDY, of_table)[0].names
    table, names = load_for_prediction(file, STUDY, of_both)
    assert (table["sex"][0], table["image"][0].source) == ("1", tmp_path / rows["path"][0])
    assert list(names) == list(range(2, ROWS + 2))
    for source, said in (
        (tmp_path / "MARKER", "takes a manifest.*sex"),
        (saved(rows.drop(columns="sex")), "no column 'sex'"),
        (rows.drop(columns="path"), "takes images"),
    ):
        with pytest.raises(UserError, match=said):
            load_for_prediction(source, STUDY, of_both)


def test_init_check_and_simulate_with_test_data(rows, saved, tmp_path):
    saved(rows[:120]), saved(rows[120:], "test.csv")
    _, study, _ = in_process(tmp_path, "init", "rows.csv", "--label", "side", "--id", "scan")
    (tmp_path / "study.toml").write_text(study)
    for command in (
        "check rows.csv --study study.toml",
        "simulate rows.csv --study study.toml --test test.csv --sites 2 --rounds 1 --out run",
    ):
        status, _, error = in_process(tmp_path, *command.split())
        assert not status, error
    assert fedlantern.load(tmp_path / "run").schema.modality == "image"


def test_a_site_looks_up_answers_and_shows_and_exports_the_other_cells(rows, saved, tmp_path):
    study = small_study(label="side", classes=["left", "right"], sites=1, rounds=1, threads=1)
    file = saved(rows.assign(side=rows["side"].where(rows.index % 2 == 0)))
    own = OwnData(file, saved(rows[::-1], "answers.csv")).site_data(study)
    answers = own.oracle.answer(own.training)
    truth = rows.set_index("scan")["side"][own.training["scan"]]
    assert [answers[key] for key in own.training.keys] == list(truth)

    site = Site("A", OwnData(file), tmp_path / "A", Policy(require_secure_aggregation=False))
    open_queries_at(site, study, tmp_path / "run")
    task = Task.latest(site)
    keys = [query.row for query in task.open_queries()]
    shown = task.show(keys[0])
    assert shown.image.startswith("data:image/png")
    assert list(shown.fields) == ["scan", "path", "who", "clinic", "sex"]
    exported = pd.read_csv(io.BytesIO(as_csv(task, keys)))
    assert len(exported.merge(rows, on=list(shown.fields))) == len(keys) > 0
