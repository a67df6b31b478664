import httpx
import pandas as pd
import pytest

import fedlantern
from client_app.simulation.sites import simulated_sites
from common.formats.notes import ENDED
from fedlantern.labelling.insight import suggestion
from fedlantern.labelling.task import Task, row_name
from tests.support import open_queries_at, patients, run_sites, small_study


@pytest.mark.parametrize(("threshold", "is_running"), [("0.2", True), ("sensitivity:0.95", False)])
def test_the_suggestion_is_the_class_that_predict_gives(tmp_path, threshold, is_running):
    rows = patients(400)
    rows.loc[::5, "outcome"] = "ill"  # Label noise puts rows between the threshold and 0.5.
    study = small_study(threshold=threshold, positive="ill", sites=1, rounds=1, budget=100)
    [site] = simulated_sites(study, tmp_path, [rows])
    run_sites([site.handle], study, tmp_path)
    task = Task.latest(site)
    if is_running:
        site.store.forget(task.join.run, ENDED, before=1)
    training = task.site_data.training
    expected = fedlantern.load(site.folder / "model").prediction_table(training.cells)
    is_less_likely_class = (expected["prediction"] == "ill") != (expected["p_ill"] > 0.5)
    assert is_less_likely_class.any()
    for index in [*expected.index[is_less_likely_class][:3], *expected.index[:3]]:
        suggested = suggestion(task, int(training.keys[index]))
        assert suggested["suggestion"] == (label := expected["prediction"][index])
        assert suggested["probability"] == pytest.approx(expected[f"p_{label}"][index], abs=1e-4)


def test_a_row_from_an_earlier_study_has_no_reason_about_this_studys_model(site_of, tmp_path):
    first = Task.latest(site := site_of())
    key = next(each.row for each in first.open_queries() if each.reason != "audit")
    open_queries_at(site, small_study(rounds=1, exchanges=1, seed=1), tmp_path / "next")
    assert suggestion(Task.latest(site), key)["reason"].startswith("An earlier study")


def test_a_file_for_the_next_study_shows_no_command_line_error(site_of, address_of, caplog):
    row = row_name(Task.latest(site := site_of()).open_queries()[0].row)
    pd.read_csv(site.source.path).drop(columns="outcome").to_csv(site.source.path, index=False)
    site.source = type(site.source)(site.source.path)  # as after a restart
    with httpx.Client(base_url=address_of(site)) as client:
        assert client.post("api/next", json={"tab": "a"}).json()["state"] == "no-data"
        assert "outcome" not in client.get(f"api/rows/{row}").text
    assert caplog.text.count("has no column 'outcome'") == 1
