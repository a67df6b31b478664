"""What the page says of the study and of the site's labels is true."""

import os
import time
from unittest.mock import DEFAULT, Mock, patch

import httpx
import pandas as pd
import pytest
from playwright.sync_api import expect

from client_app.privacy.sent_log import SENT_LOG
from client_app.site import Site
from common.errors import RunFailedError
from common.formats.model_folder import PRIOR, read_explanation
from common.formats.status import read_status
from fedlantern.engines.local import run_locally
from fedlantern.labelling.task import Task
from tests.fedlantern.labelling.browsing import arrive, audit, glance, press, stored, visit
from tests.support import UNMASKED, open_queries_at, small_study

STUDY = small_study(budget=12, rounds=3)


def play(site, await_labels, out="run"):
    with patch.multiple("server_app.round", await_labels=await_labels, await_room=DEFAULT):
        run_locally([site.handle], STUDY, site.folder.parent / out, resume=True)


def test_before_any_study(page, address_of, tmp_path):
    arrive(page, address_of(Site("A", Mock(federation_size=None), tmp_path / "A", UNMASKED)))
    expect(page.locator("#site")).to_have_text("A")
    expect(page.locator("#record")).to_contain_text("No study yet")
    audit(page)


@pytest.mark.parametrize(
    ("error", "said"),
    [(KeyboardInterrupt, "The study was stopped"), (RunFailedError, "The study has failed")],
)
def test_a_study_that_is_cut_short_offers_no_rows_until_it_is_resumed(
    page, site_of, address_of, tmp_path, error, said
):
    visit(page, address_of(site := site_of()))
    with pytest.raises(error):
        play(site, Mock(side_effect=error))
    expect(page.locator("#record")).to_contain_text(said)
    expect(page.locator("#answers")).to_be_hidden()
    assert read_status(tmp_path / "run").sites["A"].sent["receipt"].messages == 1
    audit(page)

    play(site, lambda *_: press(page, "1", "1 done") or False)
    expect(page.locator("#record")).to_contain_text("The study has finished")
    expect(page.locator("#record code")).to_have_text(str(site.folder / "model"))
    assert Task.latest(site).open_queries()
    expect(page.locator("#count")).to_have_text("1 done · 0 waiting")
    audit(page)


def test_a_coordinator_that_has_gone_without_a_word(page, site_of, address_of):
    task = Task.latest(site := site_of())
    visit(page, address_of(site))
    expect(page.locator("#silence")).to_be_hidden()
    os.utime(site.folder / SENT_LOG, (time.time() - 3_600,) * 2)
    expect(page.locator("#silence")).to_contain_text("was last heard from")
    site.store.record(task.key, dict.fromkeys(each.row for each in task.open_queries()), "Bob")
    expect(page.locator("#record")).to_contain_text("Nothing to label")
    audit(page)


def test_the_shared_explanation_is_the_reports_during_a_study_and_after(
    page, site_of, address_of, tmp_path
):
    visit(page, address := address_of(site := site_of()))

    def compare(heading):
        if not heading:
            return False
        [shown] = httpx.get(f"{address}api/site").json()["explanations"]
        lines = read_explanation(tmp_path / "next", PRIOR).fillna(0).set_index("feature")
        lines = lines[lines["class"] == shown["name"]]
        assert {name: sides[1] for name, sides in shown["features"] if sides[1][0]} == {
            name: [pytest.approx(line.weight, rel=1e-4), line.direction]
            for name, line in lines.iterrows()
        }
        page.keyboard.press("t")
        expect(page.locator(".comparisons th").nth(1)).to_have_text(heading)
        return False

    # A round's model is explained as the next round begins, and the report has that once it ends.
    headings = iter([None, None, "All sites, round 1"])
    play(site, lambda *_: compare(next(headings)), out="next")
    compare("All sites, round 3")


def test_a_label_that_the_file_overrules_shows_and_is_logged_once(
    page, site_of, address_of, caplog, tmp_path
):
    visit(page, address_of(site := site_of()))
    ages = []
    for done in 1, 2, 3:
        glance(page)
        ages.append(float(page.locator("dd").first.inner_text()))
        press(page, "1", f"{done} done")
    rows = pd.read_csv(site.source.path)
    for age, label in zip(ages, ["well", "ILL"], strict=False):
        rows.loc[rows["age"] == age, "outcome"] = label
    rows.to_csv(tmp_path / "new.csv", index=False)
    (tmp_path / "new.csv").replace(site.source.path)
    page.keyboard.press("h")
    expect(page.locator(".remark")).to_have_text(
        "The site’s file says “well”, and the study uses that."
    )
    assert f"age {ages[0]:g}" in page.locator(".entry").first.inner_text()
    audit(page)
    open_queries_at(site, STUDY, tmp_path / "next")
    assert caplog.text.count("overrules 1 of the labels given here") == 1
    assert stored(site) == [("ill", "Ada")] * 3
