"""Among many sites, the report shows the ones that need attention without a click."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import fedlantern
from fedlantern.report.evidence import Score, sort_worst_first

SITE_COUNT, SMALL_SITE, REVERSED_SITE = 18, "site-4", "site-17"


def make_site(number):
    random, name = np.random.default_rng(number), f"site-{number}"
    table = pd.DataFrame(random.normal(size=(40 if name == SMALL_SITE else 200, 2)))
    logits = (-3 if name == REVERSED_SITE else 3) * table[0] + table[1] / 2
    labels = np.where(random.random(len(table)) < expit(logits), "yes", "no")
    return table.set_axis(["potassium", "age"], axis=1).assign(y=labels)


@pytest.fixture(scope="module")
def report_url(tmp_path_factory):
    sites = [make_site(number + 1) for number in range(SITE_COUNT)]
    settings = {"rounds": 1, "exchanges": 2, "initial": "100%", "budget": 0}
    run = fedlantern.simulate(sites, "y", out=tmp_path_factory.mktemp("run"), **settings)
    return (run.folder / "report.html").as_uri()


def test_the_site_that_the_lead_names_is_the_first_to_differ(page, report_url):
    page.goto(report_url)
    expected = "labels follow potassium in another direction"
    assert f"At {REVERSED_SITE}, the {expected}" in page.locator("#findings").inner_text()
    first = page.locator(".differences tbody:has([scope=rowgroup])").first
    assert first.locator("th span").inner_text() == REVERSED_SITE
    assert expected in first.inner_text()


def test_the_worst_site_is_first_and_a_site_without_a_score_has_a_row(page, report_url):
    page.goto(report_url)
    headers = page.locator("#site-scores th[scope=row]")
    assert headers.count() == SITE_COUNT
    assert headers.first.is_visible()
    assert headers.first.inner_text().split()[0] == REVERSED_SITE
    assert headers.last.text_content() == f"{SMALL_SITE} Too few labelled rows to score"


def test_the_worst_group_by_any_metric_precedes_the_rest():
    values = {"a": {"auroc": 0.9}, "b": {}, "c": {"accuracy": 0.1}, "d": {"auroc": 0.7}}
    groups = {
        name: {metric: Score(metric, value, 0, 1, 50) for metric, value in scores.items()}
        for name, scores in values.items()
    }
    assert list(sort_worst_first(groups, "auroc", None)) == ["d", "c", "a", "b"]
