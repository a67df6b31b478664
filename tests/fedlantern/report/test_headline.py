"""The report and the command's summary lead with the metric that suits the study."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics

import fedlantern
from fedlantern.report.contents import read_contents
from fedlantern.report.summary import summary
from tests.support import in_process


def make_table(row_count, intercept, slope=2):
    random = np.random.default_rng(row_count)
    table = pd.DataFrame({"age": random.normal(60, 10, row_count), "x": random.random(row_count)})
    died = random.random(row_count) < expit(slope * (table["age"] - 60) / 10 + intercept)
    return table.assign(outcome=np.where(died, "died", "lived"))


def simulate(table, output_directory, **settings):
    """Return the summary's sentences, and the held-out rows with their predictions."""
    settings |= {"sites": 2, "rounds": 1, "exchanges": 3, "initial": "100%", "budget": 0}
    run = fedlantern.simulate(table, "outcome", out=output_directory, explain=False, **settings)
    held_out = pd.read_csv(output_directory / "held-out.csv")
    held_out["prediction"] = run.predict(table.iloc[held_out["row"]]).to_numpy()
    return summary(read_contents(output_directory)), held_out


def describe_detections(held_out):
    predictions = held_out.query("label == 'died'")["prediction"]
    return f"It finds {(predictions == 'died').sum()} of {len(predictions)} held-out rows labelled"


@pytest.fixture(scope="module")
def rare_deaths(tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("run")
    return run_directory, *simulate(make_table(1_500, -3.8, slope=1), run_directory)


def test_a_model_that_misses_a_rare_class_says_so_first(rare_deaths, page):
    run_directory, sentences, held_out = rare_deaths
    assert (held_out["label"] == held_out["prediction"]).mean() > 0.95
    assert sentences[1].startswith(f"{describe_detections(held_out)} “died”: a sensitivity of 0.0%")
    assert "balanced accuracy is not clearly above" in " ".join(sentences)
    assert "the shared model's AUROC is" in sentences[-1]
    page.goto((run_directory / "report.html").as_uri())
    assert page.locator(".lead").inner_text().startswith(" ".join(sentences[:3]))
    assert page.locator("#scores tr[id]").first.get_attribute("id") == "sensitivity"


@pytest.mark.parametrize(
    ("intercept", "settings", "metric"),
    [
        (-3, {"positive": "lived"}, "specificity"),
        (0, {"positive": "died", "threshold": 0.2}, "sensitivity"),
    ],
)
def test_the_recall_that_matters_leads(tmp_path, intercept, settings, metric):
    sentences, held_out = simulate(make_table(800, intercept), tmp_path, **settings)
    assert sentences[1].startswith(f"{describe_detections(held_out)} “died”: a {metric} of")


def test_balanced_classes_lead_with_accuracy(tmp_path):
    sentences, held_out = simulate(make_table(800, 0), tmp_path)
    accuracy = metrics.accuracy_score(held_out["label"], held_out["prediction"])
    assert sentences[1].startswith(f"It is right on {accuracy:.1%}")


def test_a_target_metric_leads(tmp_path):
    sentences, held_out = simulate(make_table(800, 0), tmp_path, target=0.99, target_score="auroc")
    expected = metrics.roc_auc_score(held_out["label"] == "died", held_out["p_died"])
    assert sentences[1].startswith("Its AUROC is ")
    assert float(sentences[1].split()[3]) == pytest.approx(expected, abs=0.002)


def test_imbalanced_classes_lead_with_balanced_accuracy(tmp_path):
    table = make_table(800, -3)
    table.loc[::13, "outcome"] = "transferred"
    sentences, held_out = simulate(table, tmp_path)
    expected = metrics.balanced_accuracy_score(held_out["label"], held_out["prediction"])
    assert sentences[1].startswith(f"Its balanced accuracy is {expected:.1%}")
    assert sentences[2] == "Its lowest sensitivity is 0%, for “transferred”."


@pytest.mark.parametrize("age_factor", [1, 12])
def test_evaluate_begins_with_its_warnings(rare_deaths, tmp_path, page, age_factor):
    table = make_table(300, -3)
    table.assign(age=table["age"] * age_factor).to_csv(tmp_path / "new.csv", index=False)
    status, output, _ = in_process(tmp_path, "evaluate", rare_deaths[0], "new.csv", "--out", "out")
    page.goto((tmp_path / "out/report.html").as_uri())
    assert status == 0
    assert output.index("It finds") < output.index("It is right on")
    for text in output, page.locator("header").inner_text():
        preamble = text.partition("Nothing was trained")[0]
        assert ("'age' is unusually high" in preamble) == (age_factor == 12)
    assert page.locator("#data-warnings li").count() == (age_factor == 12)
