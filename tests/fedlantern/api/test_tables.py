"""Tables as sites really have them, through `simulate`, `predict`, `init` and `check`."""

import json

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import fedlantern
from common.modalities import load_dataset
from common.study.files import read_study
from tests.support import (
    ROOT,
    handlers_for,
    in_process,
    patients,
    run_sites,
    shared_data,
    small_study,
    weights_of,
)


def simulate(data, out, **settings):
    return fedlantern.simulate(data, "outcome", out=out, **{"rounds": 3} | settings)


def test_a_messy_file_gives_the_same_model_and_predictions(tmp_path):
    rows = patients(300).assign(seen=pd.date_range("2024-01-01", periods=300)).replace("ICU", "Réa")
    rows.to_csv(tmp_path / "clean.csv", index=False)
    messy = rows.rename(columns=lambda name: f" {name.upper()}")
    messy.loc[::3, [" WARD", " OUTCOME"]] = messy.loc[::3, [" WARD", " OUTCOME"]].map(str.upper)
    text = messy.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y")
    (tmp_path / "messy.csv").write_text(f"Export\n\n{text};;;;;\n;;;;;\n", encoding="cp1252")

    clean, other = (simulate(tmp_path / f"{n}.csv", tmp_path / n) for n in ("clean", "messy"))
    np.testing.assert_array_equal(weights_of(clean.folder), weights_of(other.folder))
    assert other.classes == ["ill", "well"]
    assert clean.predict_proba(tmp_path / "messy.csv").equals(clean.predict_proba(rows))


def test_different_sites_come_to_one_schema(tmp_path):
    young, old = patients(300, seed=1), patients(300, seed=2)
    young = young.assign(age=young["age"] - 25, smoker="no", lab=None).replace("Cardiac", "ICU")
    old = old.assign(age=old["age"] + 15, smoker=[0, 1] * 150, lab=["?", "2.5", "3"] * 100)
    old = old.replace("General", "icu").assign(extra=1.5).iloc[:, ::-1]
    run = simulate([young, old], tmp_path)

    columns = {column.name: column for column in run.schema.columns}
    low, median, high = pd.concat([young, old])["age"].quantile([0.25, 0.5, 0.75])
    assert columns["age"].mean == pytest.approx(median, abs=2)
    assert columns["age"].scale == pytest.approx((high - low) / 1.349, abs=2)
    assert columns["ward"].categories == ["Cardiac", "General", "ICU"]
    assert (columns["lab"].kind, columns["smoker"].kind) == ("number", "number")
    assert run.schema.left_out == {
        "extra": "only 1 of 2 sites have it (to keep it, all sites need it)"
    }
    assert np.isfinite(run.predict_proba(old[:1].assign(ward="never seen", age=None))).all(
        axis=None
    )


@pytest.mark.parametrize(
    ("spoil", "told"),
    [
        (lambda rows: rows.drop(columns="age"), "The column 'age', which the other sites have"),
        (lambda rows: rows.assign(age="old"), "The column 'age' holds numbers at the other sites"),
        (lambda rows: rows.drop(columns="outcome"), "has no column 'outcome'"),
    ],
)
def test_a_site_that_does_not_fit_is_told_why_and_the_others_go_on(tmp_path, caplog, spoil, told):
    run = simulate([patients(200, 1), spoil(patients(200, 2)), patients(200, 3)], tmp_path)
    assert told in caplog.text
    assert "Left out site-2" in (tmp_path / "report.html").read_text()
    assert run.metrics["sites"].tolist() == [2, 2, 2]


def test_labels_coded_differently_are_pointed_out_and_can_be_mapped(tmp_path):
    sites = [patients(200, 1), patients(200, 2).replace({"ill": "1", "well": "0"})]
    with pytest.raises(fedlantern.UserError, match="site-1 uses the labels ill, well, and site-2"):
        simulate(sites, tmp_path)
    run = simulate(sites, tmp_path, label_map={1: "ill", 0: "well"})
    assert run.classes == ["ill", "well"]
    assert run.metrics["accuracy"].iloc[-1] > 0.85


def test_no_rare_value_identifier_or_extreme_leaves_a_site(tmp_path):
    rows = patients(400).assign(name=[f"Person{n}" for n in range(400)], debt=0.0, note="as usual")
    rows.loc[:3, ["ward", "note"]] = "Rareward", "rareword"
    rows.loc[0, ["age", "debt"]] = 117.125, 987654.0
    study, sent = small_study(text="note", sites=1, test_share=0.02), []

    def recorded(handler):
        return lambda payload: sent.append(handler(payload)) or sent[-1]

    run_sites(
        [*map(recorded, handlers_for(study, tmp_path / "run", rows))], study, tmp_path / "run"
    )
    everything = b"".join(sent).lower()
    assert b"usual" in everything
    assert not [mark for mark in (b"person", b"rare", b"117.125", b"98765") if mark in everything]
    [debt] = [c for c in fedlantern.load(tmp_path / "run").schema.columns if c.name == "debt"]
    assert (debt.mean, debt.usual[1] < 1) == (0, True)
    assert "Left out the column 'name'" in (tmp_path / "run/notices.txt").read_text()


def test_init_writes_a_study_that_check_holds_files_to(tmp_path):
    rows = patients(200).assign(mrn=range(200))
    rows.to_csv(tmp_path / "a.csv", index=False)
    rows.drop(columns="ward").to_csv(tmp_path / "b.csv", index=False)
    rows.replace("ill", "poorly").to_csv(tmp_path / "c.csv", index=False)
    _, text, _ = in_process(tmp_path, "init", "a.csv", "--label", "outcome")
    (tmp_path / "study.toml").write_text(text)
    study = read_study(tmp_path / "study.toml")
    assert (study.classes, study.ignore) == (["ill", "well"], ["mrn"])

    a, b, c = (in_process(tmp_path, "check", f"{n}.csv", "--study", "study.toml") for n in "abc")
    shown = json.loads(a[1][a[1].index("{") : a[1].rindex("}") + 1])
    assert [column["name"] for column in shown["columns"]] == study.columns
    assert (a[0], b[0], c[0]) == (0, 2, 2)
    assert "has no column 'ward'" in b[2]
    assert "'poorly' is not one of the study's classes" in c[2]


def test_the_example_model_with_batch_norm_and_its_code_only_when_named(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT / "examples")
    simulate(patients(600), tmp_path, model="own_model:build", rounds=5)
    with pytest.raises(fedlantern.UserError, match="--model own_model:build"):
        fedlantern.load(tmp_path)

    run, new = fedlantern.load(tmp_path, model="own_model:build"), patients(200, seed=4)
    assert (run.predict(new) == new["outcome"]).mean() > 0.9
    state = load_file(tmp_path / "model.safetensors")
    assert state["encoder.1.num_batches_tracked"].dtype == np.int64
    assert (state["encoder.1.running_var"] > 0).all()


def test_four_hospitals_from_their_files_as_they_are(tmp_path):
    files = sorted(shared_data("heart_disease").glob("*.csv"))
    mapping = dict.fromkeys([2, 3, 4], 1)
    run = fedlantern.simulate(files, "num", out=tmp_path, label_map=mapping, rounds=6)
    assert run.classes == ["0", "1"]
    assert {column.kind for column in run.schema.columns} == {"number"}
    assert run.metrics["auroc"].iloc[-1] > 0.82


def test_predict_neither_guesses_at_a_file_nor_hides_another_coding(tmp_path, caplog):
    simulate(patients(300), tmp_path / "run", rounds=1)
    (tmp_path / "new.csv").write_text("age;exercise;shoe size;ward\n50;3.000;40;I\n")
    assert "--set decimal" in in_process(tmp_path, "predict", "run", "new.csv")[2]
    assert in_process(tmp_path, "predict", "run", "new.csv", "--set", "decimal=.")[0] == 0
    assert "'ward' has a value that the model does not know" in caplog.text


def test_leading_zeros_at_one_site_do_not_shut_it_out(tmp_path):
    sites = [patients(200, seed).assign(code=["42", "250"] * 100) for seed in range(3)]
    run = simulate([*sites[:2], sites[2].replace({"code": {"42": "042"}})], tmp_path, rounds=1)
    assert run.metrics["sites"].tolist() == [3]


def test_codes_for_not_known_are_blanks_in_training_and_in_a_single_new_row(tmp_path):
    blank = patients(300).assign(n=range(300))
    blank.loc[::9, "age"] = blank.loc[::7, "exercise"] = np.nan
    coded = blank.fillna({"age": -999, "exercise": -5})
    clean = simulate(blank, tmp_path / "blank", id="n", rounds=1)
    run = simulate(coded, tmp_path / "coded", id="n", rounds=1, missing={"exercise": [-5]})
    np.testing.assert_array_equal(weights_of(clean.folder), weights_of(run.folder))
    assert "34 in 'age' (-999)" in (run.folder / "notices.txt").read_text()
    assert run.predict_proba(coded[:1]).equals(run.predict_proba(blank[:1]))


def test_names_that_differ_in_case_are_different_columns(tmp_path):
    rows = patients(300).rename(columns={"age": "b", "exercise": "B", "ward": "OUTCOME"})
    run = simulate(rows, tmp_path, rounds=1, categorical="OUTCOME")
    means = {each.name: each.mean for each in run.schema.columns if each.kind == "number"}
    assert [means["b"], means["B"]] == pytest.approx(rows[["b", "B"]].mean().tolist(), rel=0.15)
    assert run.predict_proba(rows.iloc[:, ::-1]).equals(run.predict_proba(rows))
    with pytest.raises(fedlantern.UserError, match="no column 'B'"):
        run.predict(rows.drop(columns="B"))
    assert set(load_dataset(rows, small_study(ignore="B")).kinds) == {"b", "OUTCOME", "shoe size"}
    swapped = rows.rename(columns={"b": "B", "B": "b"})
    assert not {*load_dataset(rows, small_study()).keys} & {
        *load_dataset(swapped, small_study()).keys
    }
