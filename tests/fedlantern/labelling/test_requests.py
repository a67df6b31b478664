"""Input during a pending request, and requests that fail, are refused or lose their reply."""

import time

import httpx
import pytest
from playwright.sync_api import expect

from common.formats.notes import ENDED
from fedlantern.labelling.task import Task
from tests.fedlantern.labelling.browsing import (
    audit,
    colleague,
    glance,
    press,
    stored,
    visit,
    with_classes,
)
from tests.fedlantern.labelling.test_state_machine import NUMBERED_CLASSES
from tests.support import BROWSER_TIMEOUT_MS


def hold_requests(page, path):
    """Returns a function that waits for the next request to `path`, and gives its route."""
    routes = []
    page.route(f"**/api/{path}", lambda route: routes.append(route), times=1)

    def wait_for_route():
        deadline = time.monotonic() + BROWSER_TIMEOUT_MS / 1000
        while not routes:
            assert time.monotonic() < deadline, f"The page sent no request to {path}."
            page.wait_for_timeout(10)
        return routes.pop(0)

    return wait_for_route


def type_class(page, text):
    glance(page)
    page.keyboard.type(text)


def test_a_class_that_was_rejected_leaves_no_text_for_the_next(page, site_of, address_of):
    visit(page, address_of(site := with_classes(site_of, NUMBERED_CLASSES)))
    wait_for_save = hold_requests(page, "label")
    page.keyboard.type("1\n2\n")
    expect(page.locator("#message")).to_contain_text("not taken")
    expect(page.locator("#search")).to_have_value("")
    wait_for_save().continue_()
    type_class(page, "2\n")
    expect(page.locator("#count")).to_contain_text("2 done")
    assert stored(site) == [("1", "Ada"), ("2", "Ada")]


@pytest.mark.parametrize("does_save_fail", [False, True])
def test_a_class_belongs_to_the_row_on_which_its_typing_began(
    page, site_of, address_of, does_save_fail
):
    page.clock.install()
    visit(page, address_of(site := with_classes(site_of, NUMBERED_CLASSES)))
    first_row, wait_for_save = page.locator("#record").inner_text(), hold_requests(page, "label")
    page.keyboard.type("7\n")
    page.clock.run_for(700)
    page.keyboard.type("1")
    if not does_save_fail:
        wait_for_save().continue_()
        type_class(page, "2\n")
        expect(page.locator("#count")).to_contain_text("2 done")
        assert stored(site) == [("7", "Ada"), ("12", "Ada")]
        return
    wait_for_save().fulfill(status=503, json={"detail": "disk is full"})
    expect(page.get_by_role("alert")).to_contain_text("was not saved")
    assert page.locator("#record").inner_text() == first_row
    audit(page)
    type_class(page, "2\n")
    expect(page.locator("#message")).to_contain_text("disk is full That press was not taken")
    type_class(page, "7\n")
    expect(page.locator("#count")).to_contain_text("1 done")
    assert stored(site) == [("7", "Ada")]


def test_a_change_whose_reply_is_lost_is_reported_as_it_was_stored(page, site_of, address_of):
    visit(page, address_of(site := site_of()))
    for key, path, message, expected in [
        ("1", "label", "Saved: ill", [("ill", "Ada")]),
        ("u", "undo", "Undone. Here is that row again.", []),
    ]:
        wait_for_change, wait_for_check = (hold_requests(page, p) for p in (path, "stored-answer"))
        glance(page)
        page.keyboard.press(key)
        (route := wait_for_change()).fetch()
        route.abort()
        wait_for_check().abort()
        expect(page.locator("#message")).to_have_text(message)
        assert stored(site) == expected


def test_a_refused_correction_is_reported_however_slow_the_site_is(page, site_of, address_of):
    page.clock.install()
    visit(page, address := address_of(site := site_of()))
    press(page, "1", "1 done")
    page.keyboard.press("h")
    page.locator(".entry").click()
    expect(page.locator("#question")).to_contain_text("Ada answered")
    glance(page)
    [entry] = httpx.get(f"{address}api/history").json()["entries"]
    colleague(address, "label", row=entry["row"], label=None, seen=entry["at"])
    wait_for_save = hold_requests(page, "label")
    page.keyboard.press("2")
    save, wait_for_queue = wait_for_save(), hold_requests(page, "next")
    save.continue_()
    queue = wait_for_queue()
    page.clock.run_for(1_000)
    queue.continue_()
    glance(page)
    expect(page.locator("#message")).to_contain_text("in the meantime. Yours was not saved")
    assert stored(site) == [(None, "Bob")]


def test_undo_keeps_an_answer_that_could_not_be_given_again(page, site_of, address_of):
    visit(page, address_of(site := site_of()))
    press(page, "1", "1 done")
    site.store.note(Task.latest(site).join.run, ENDED, b"")
    expect(page.locator("#record")).to_contain_text("The study has finished")
    page.locator("#undo").click()
    expect(page.locator("#message")).to_contain_text("your answer was kept")
    assert stored(site) == [("ill", "Ada")]


def test_undo_never_withdraws_an_answer_given_under_another_name(page, site_of, address_of):
    visit(page, address := address_of(site := site_of()))
    press(page, "1", "1 done")
    page.get_by_label("Labelling as").fill("Bob")
    page.keyboard.press("Enter")
    glance(page)
    expect(page.locator("#undo")).to_be_disabled()
    [entry] = httpx.get(f"{address}api/history").json()["entries"]
    assert colleague(address, "undo", row=entry["row"], seen=entry["at"]).status_code == 409
    assert stored(site) == [("ill", "Ada")]


@pytest.mark.parametrize("key", ["t", "h"])
def test_a_tab_holds_a_row_only_while_it_shows_it(page, site_of, address_of, key):
    visit(page, address := address_of(site_of(budget=1, rounds=1)))
    assert colleague(address, "next").json()["state"] == "taken"
    with page.expect_response(
        lambda response: '"lease":false' in (response.request.post_data or "")
    ):
        page.keyboard.press(key)
    assert colleague(address, "next").json()["state"] == "row"
    page.keyboard.press("l")
    expect(page.locator("#record")).to_contain_text("Others have the open rows")
    colleague(address, "leave")
    press(page, "1", "1 done")


def test_this_site_refreshes(page, site_of, address_of):
    visit(page, address_of(site := site_of()))
    page.keyboard.press("t")
    labelled_count = page.locator(".figure", has_text="rows labelled here").locator("strong")
    expect(labelled_count).to_have_text("0")
    task = Task.latest(site)
    site.store.record(task.key, {task.open_queries()[0].row: "ill"}, "Bob")
    expect(labelled_count).to_have_text("1")
