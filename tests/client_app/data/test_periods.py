"""The hold-out by date."""

import numpy as np
import pandas as pd
import pytest

import fedlantern
from client_app.data.own_data import OwnData
from client_app.simulation.dealing import share_out
from client_app.site import Site
from common.errors import UserError
from fedlantern.api.evaluation import study_to_evaluate
from tests.support import UNMASKED, in_process, patients, run_sites, small_study

STUDY = small_study(hold_out="after:seen:2024-06-30", group="patient", id="visit")


def visits():
    """Rows 0-299 are earlier, the last of them late on the last day. Of the later ones, 300-319
    are of earlier patients, and 390-399 have no date."""
    days = [
        *pd.date_range(end="2024-06-30 23:30", periods=300),
        *pd.date_range("2024-07-01", periods=90),
    ]
    people = np.arange(400)
    people[300:320] = np.arange(1, 21)
    return patients(400).assign(
        visit=np.arange(400),
        patient=[f"P{each}" for each in people],
        clinic=np.resize(["north", "south"], 400),
        seen=pd.Series(days).dt.strftime("%d/%m/%Y %H:%M"),
    )


def numbers(*sides):
    return sorted(int(each) for side in sides for each in side["visit"])


@pytest.mark.parametrize("layout", ["one file", "by column", "two files", "real"])
def test_later_rows_of_new_people_are_scored_and_only_earlier_ones_trained_on(
    layout, tmp_path, caplog
):
    rows = visits()
    if layout == "real":
        rows.to_csv(tmp_path / "data.csv", index=False)
        sites = [OwnData(tmp_path / "data.csv").site_data(STUDY)]
    else:
        sources = [rows[::2], rows[1::2]] if layout == "two files" else [rows]
        study = STUDY.changed({"split": "column:clinic"} if layout == "by column" else {})
        sites = share_out(study, sources, None, guessing=True).values()
    assert numbers(*(site.training for site in sites)) == list(range(300))
    assert numbers(*(site.held_out for site in sites)) == list(range(320, 390))
    assert all("seen" not in site.training.kinds for site in sites)
    assert "they have no 'seen'" in caplog.text
    assert "have earlier rows that are trained on" in caplog.text


@pytest.mark.parametrize("written", ["ignored", "serial numbers", "unknown in words"])
def test_dates_that_the_reader_does_not_type(written):
    rows, study = visits(), STUDY
    if written == "ignored":
        study = study.changed({"ignore": "seen"})
    elif written == "serial numbers":
        rows["seen"] = (
            pd.to_datetime(rows["seen"], dayfirst=True) - pd.Timestamp("1899-12-30")
        ).dt.days
    else:
        rows, study = rows.fillna({"seen": "lost"}), study.changed({"missing": "lost"})
    sites = share_out(study, [rows], None, guessing=True).values()
    assert numbers(*(site.held_out for site in sites)) == list(range(320, 390))


def test_a_simulation_scores_on_them_and_predicts_without_the_date(tmp_path):
    rows = visits()
    run = fedlantern.simulate(
        rows, "outcome", out=tmp_path, hold_out=STUDY.hold_out, group="patient", rounds=1, sites=2
    )
    assert sorted(pd.read_csv(tmp_path / "held-out.csv")["row"]) == list(range(320, 390))
    assert "Left out 10 of 400 rows" in (tmp_path / "notices.txt").read_text()
    assert len(run.predict(rows.drop(columns="seen"))) == 400


def test_a_row_that_was_trained_on_is_on_neither_side_once_its_date_is_corrected(tmp_path):
    rows, file = visits(), tmp_path / "data.csv"
    rows.to_csv(file, index=False)
    site = Site("north", OwnData(file), tmp_path, UNMASKED)
    run_sites([site.handle], STUDY.changed({"rounds": 1}), tmp_path / "run")
    rows.loc[100, "seen"] = "31/12/2024 00:00"
    rows[:-1].to_csv(file, index=False)
    own = site.participant(site.store.latest_run("join"))
    assert numbers(own.training.data) == [*range(100), *range(101, 300)]
    assert numbers(own.held_out.data) == list(range(320, 390))


def test_a_site_that_trained_a_model_evaluates_it_on_later_rows_only(tmp_path):
    visits().to_csv(tmp_path / "data.csv", index=False)
    site = Site("north", OwnData(tmp_path / "data.csv"), tmp_path, UNMASKED)
    run_sites([site.handle], STUDY.changed({"rounds": 1}), tmp_path / "run")
    scores = run_sites(
        [site.handle], study_to_evaluate(tmp_path / "run", {}, None), tmp_path / "scored"
    )
    assert scores["test_rows"].tolist() == [70]
    assert "joined" not in (tmp_path / "scored/notices.txt").read_text()


def test_check(tmp_path):
    visits().to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "study.toml").write_text(STUDY.to_toml())
    status, out, _ = in_process(tmp_path, "check", "data.csv", "--study", "study.toml")
    assert status == 0
    assert "70 rows with 'seen' after 2024-06-30 are held out" in out


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"hold_out": "after:seen:2030-01-01"},
            "no row to score on: 'seen' runs from 2023-09-05 to 2024-09-28",
        ),
        ({"hold_out": "after:seen:2001-01-01"}, "no row to train on"),
        ({"group": "shoe size"}, "everyone with a later row has an earlier one"),
        ({"hold_out": "after:sen:2024-01-01"}, "no column 'sen'.*seen"),
        ({"hold_out": "after:age:2024-01-01"}, "needs dates in 'age'"),
        ({"hold_out": "after:seen:2024-02-30"}, "'hold-out' cannot be"),
        ({"hold_out": "after:seen:1/2/2024"}, "use after:COLUMN:DATE"),
        ({"hold_out": "after:outcome:2024-01-01"}, "second role"),
    ],
)
def test_mistakes(settings, message):
    with pytest.raises(UserError, match=message):
        share_out(STUDY.changed(settings), [visits()], None, guessing=True)


def test_test_data_is_another_hold_out():
    with pytest.raises(UserError, match="not both"):
        share_out(STUDY, [visits()], visits(), guessing=True)
