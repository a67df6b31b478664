"""Ways in which a labeller could store a label that they did not mean."""

import sqlite3
import time
from itertools import count
from unittest.mock import Mock

import pytest
from playwright.sync_api import expect

from fedlantern.labelling import leases
from fedlantern.labelling.task import Task, row_name
from tests.fedlantern.labelling.browsing import (
    audit,
    colleague,
    glance,
    press,
    stored,
    visit,
    with_classes,
)
from tests.support import patients, query

STRIKE = """(init) =>
    document.body.dispatchEvent(new KeyboardEvent("keydown", { bubbles: true, ...init }))"""
# Strikes again at the worst moment: as the site's reply is drawn.
BOUNCE = f"""(key) => new Promise((done) => {{
    const count = document.getElementById("count"), before = count.textContent;
    new MutationObserver((_, observer) => {{
        if (count.textContent === before) return;
        observer.disconnect();
        ({STRIKE})({{ key }});
        done(document.getElementById("message").textContent);
    }}).observe(count, {{ childList: true }});
    ({STRIKE})({{ key }});
}})"""
SET_HIDDEN = """(value) => {
    Object.defineProperty(document, "hidden", { value, configurable: true });
    document.dispatchEvent(new Event("visibilitychange", { bubbles: true }));
}"""


def test_a_row_takes_no_answer_until_it_could_have_been_seen(page, site_of, address_of):
    visit(page, address_of(site := site_of()))
    page.locator("#answers button").first.click()
    expect(page.locator("#count")).to_contain_text("1 done")
    glance(page)
    page.mouse.down(click_count=2)  # the second half of a slow double click
    page.mouse.up(click_count=2)
    for key in "2", "s", "u":
        glance(page)
        assert "not taken" in page.evaluate(BOUNCE, key)
    glance(page)
    assert stored(site) == [("ill", "Ada"), ("well", "Ada")]


@pytest.mark.parametrize("how", ["click", "keyboard"])
def test_space_scrolls_after_a_button_was_used(page, site_of, address_of, how):
    page.set_viewport_size({"width": 390, "height": 360})
    visit(page, address_of(site := site_of()))
    page.locator("#skip").click() if how == "click" else page.locator("#skip").press("Enter")
    expect(page.locator("#count")).to_contain_text("1 done")
    glance(page)
    page.keyboard.press("Space")
    page.wait_for_function("() => scrollY > 0")
    assert stored(site) == [(None, "Ada")]


@pytest.mark.parametrize(
    ("classes", "typed"),
    [
        (range(1, 31), {"12\n": "12", "1\n": "1", "31\n\b\n": "3", "١٢\n": "12", "s": None}),
        ([10, 20, 30], {"1\n": "10", "30\n": "30"}),
        ([0, 1, 2, "unknown"], {"1": "1", "a": "unknown"}),
    ],
)
def test_a_number_means_the_class_of_that_name(page, site_of, address_of, classes, typed):
    visit(page, address_of(site := with_classes(site_of, list(map(str, classes)))))
    for done, keys in enumerate(typed, start=1):
        glance(page)
        for key in keys:
            if not key.isascii():  # Playwright sends such text without a key press.
                page.evaluate(STRIKE, {"key": key})
            page.keyboard.press("Backspace") if key == "\b" else page.keyboard.type(key)
        expect(page.locator("#count")).to_contain_text(f"{done} done")
    assert [label for label, _ in stored(site)] == list(typed.values())


def test_many_classes_are_searched_and_letters_do_nothing_else(page, site_of, address_of):
    things = [
        "card",
        "cash",
        "refund",
        "transfer",
        "top_up",
        "pin",
        "account",
        "wallet",
        "payment",
        "salary",
        "statement",
    ]
    faults = ["lost", "stuck", "late", "wrong_amount", "declined", "unknown", "charged_twice"]
    classes = [f"{thing}_{fault}" for thing in things for fault in faults]
    visit(page, address_of(site := with_classes(site_of, classes)))
    assert page.locator("#answers button").count() == 77
    audit(page)
    page.keyboard.type("stat twice")
    expect(page.locator("#found")).to_have_text("Enter answers statement_charged_twice")
    assert stored(site) == []
    press(page, "Enter", "1 done")

    glance(page)
    for key in "Enter", "Backspace", "u", "n", "k", "ArrowDown":
        page.keyboard.press(key)
    audit(page)
    press(page, "Enter", "2 done")
    press(page, "Alt+s", "3 done")
    assert [label for label, _ in stored(site)] == [classes[-1], "cash_unknown", None]
    press(page, "Alt+u", "2 done")


def test_a_slow_site_shows_and_so_does_a_key_that_is_not_taken(page, site_of, address_of):
    visit(page, address_of(site := site_of()))
    with site.store.transaction():
        page.keyboard.press("1")
        expect(page.locator("#message")).to_have_text("Saving…")
        expect(page.locator("#answers button").first).to_be_disabled()
        page.keyboard.press("2")
        expect(page.locator("#message")).to_have_text("Saving… That press was not taken.")
        audit(page)
    expect(page.locator("#message")).to_have_text("Saved: ill")
    assert stored(site) == [("ill", "Ada")]


def test_a_row_whose_answer_was_not_saved_comes_back(page, site_of, address_of, monkeypatch):
    visit(page, address_of(site := site_of()))
    row = page.locator("#record").inner_text()
    with monkeypatch.context() as disk:
        disk.setattr(
            site.store, "record", Mock(side_effect=sqlite3.OperationalError("disk is full"))
        )
        page.keyboard.press("1")
        expect(page.locator("#message")).to_have_text("disk is full")
    assert page.locator("#record").inner_text() == row
    press(page, "2", "1 done")
    [(key, label)] = query(site.folder / "store.sqlite", "SELECT row, label FROM labels")
    assert (Task.latest(site).show(key).fields["age"], label) == (row.split()[1], "well")


def test_undoing_a_correction_brings_back_the_colleagues_name_and_time(page, site_of, address_of):
    address = address_of(site := site_of())
    colleague(address, "label", row=colleague(address, "next").json()["row"]["name"], label="ill")
    theirs = query(store := site.folder / "store.sqlite", "SELECT * FROM labels")
    visit(page, address)
    page.keyboard.press("h")
    page.locator(".entry").click()
    for key, outcome in [("2", "Corrected to: well"), ("u", "Back to: Bob answered “ill”")]:
        glance(page)
        page.keyboard.press(key)
        expect(page.locator("#message")).to_have_text(outcome)
    assert query(store, "SELECT * FROM labels") == theirs
    assert query(store, "SELECT action, who FROM history")[-1] == ("restore", "Ada")


def test_the_page_asks_for_a_name_once(page, site_of, address_of):
    page.goto(address_of(site := site_of()))
    expect(page.get_by_label("Your name")).to_be_focused()
    audit(page)
    for key in "Space", "Enter", "Escape", "Escape":
        page.keyboard.press(key)
        expect(page.get_by_role("dialog")).to_be_visible()
    page.get_by_label("Your name").fill("Ada 1")
    page.keyboard.press("Enter")
    press(page, "1", "1 done")
    page.reload()
    press(page, "1", "2 done")
    for done, name in enumerate(["Grace", " "], start=3):
        page.get_by_label("Labelling as").fill(name)
        page.keyboard.press("Enter")
        press(page, "1", f"{done} done")
    assert [who for _, who in stored(site)] == ["Ada 1", "Ada 1", "Grace", "Grace"]


def test_a_tab_whose_row_went_to_a_colleague_is_told_first(page, site_of, address_of, monkeypatch):
    visit(page, address := address_of(site := site_of()))
    age = page.locator("dd").first.inner_text()
    page.evaluate(SET_HIDDEN, True)
    for hours in count(1):  # until the tab's last request has been served
        later = time.monotonic() + 3_600 * hours
        monkeypatch.setattr(leases, "time", Mock(monotonic=Mock(return_value=later)))
        if colleague(address, "next", tab=str(hours)).json()["row"]["fields"]["age"] == age:
            break
    page.evaluate(f"() => {{ ({SET_HIDDEN})(false); ({STRIKE})({{ key: '1' }}); }}")
    expect(page.locator("#record")).to_contain_text("That row is no longer yours")
    page.keyboard.press("1")
    audit(page)
    page.keyboard.press("Enter")
    glance(page)
    assert page.locator("dd").first.inner_text() != age
    assert stored(site) == []


def test_a_tab_keeps_its_row_over_a_restart_of_the_site(site_of, address_of):
    third = row_name(Task.latest(site := site_of()).open_queries()[2].row)
    assert colleague(address_of(site), "next", row=third).json()["row"]["name"] == third


def test_other_keyboards_and_scripts_that_run_from_the_right(page, site_of, address_of):
    rows = patients(300).assign(القسم="العناية (ICU) 2.")
    rows["outcome"] = rows["outcome"].map({"ill": "مريض", "well": "سليم"})
    visit(page, address_of(site := site_of(rows, classes=["مريض", "سليم"])), "ليلى")
    for text in "القسم", "العناية (ICU) 2.", "مريض":
        expect(page.get_by_text(text, exact=True)).to_have_css("direction", "rtl")
    expect(page.locator("dd").first).to_have_css("direction", "ltr")
    audit(page)
    arabic = [("١", "Digit1", 1), ("س", "KeyS", 2), ("ع", "KeyU", 1)]
    for key, code, done in [*arabic, ("é", "Digit2", 2), ("s", "Semicolon", 3)]:  # AZERTY, Dvorak
        glance(page)
        page.evaluate(STRIKE, {"key": key, "code": code})
        expect(page.locator("#count")).to_contain_text(f"{done} done")
    assert [label for label, _ in stored(site)] == ["مريض", "سليم", None]
    page.evaluate(STRIKE, {"key": "ا", "code": "KeyH"})
    expect(page.locator(".summary bdi").last).to_have_css("direction", "rtl")
    audit(page)
