import httpx
import pandas as pd
from playwright.sync_api import expect

import fedlantern
from common.formats.run_folder import NOTICES
from tests.cluster import Cluster, Process
from tests.fedlantern.labelling.browsing import (
    arrive,
    ask_only_about,
    audit,
    glance,
    press,
    stored,
    visit,
)
from tests.support import FEDLANTERN, patients, small_study

STARTUP_TIMEOUT_MS = 600_000  # for processes that import PyTorch and begin a study
MARKUP = "<img src=x onerror=document.title=1><b>=1+1</b>"


def label_by_age(page, done):
    age = float(page.locator("dl div", has_text="age").locator("dd").inner_text())
    press(page, "1" if age > 55 else "2", f"{done} done")


def test_label_skip_undo_and_correct_by_keyboard_alone(page, site_of, address_of):
    visit(page, address_of(site := site_of()))
    press(page, "1", "1 done · 11 waiting")
    press(page, "s", "2 done · 10 waiting")
    third = page.locator("#record").inner_text()
    press(page, "2", "3 done")
    press(page, "u", "2 done · 10 waiting")
    assert page.locator("#record").inner_text() == third
    assert stored(site) == [("ill", "Ada"), (None, "Ada")]

    page.keyboard.press("h")
    expect(page.locator(".entry").first).to_be_focused()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator("#question")).to_have_text("Ada answered “ill”")
    audit(page)
    glance(page)
    page.keyboard.press("2")
    expect(page.locator("#message")).to_have_text("Corrected to: well")
    assert stored(site) == [(None, "Ada"), ("well", "Ada")]


def test_the_suggestion_comes_only_on_request_and_the_site_view_compares(page, site_of, address_of):
    ask_only_about(site := site_of(rounds=3), lambda query: query.reason != "audit")
    visit(page, address_of(site))
    expect(page.locator("#why")).to_be_hidden()
    page.keyboard.press("w")
    expect(page.locator("#why")).to_contain_text("The model suggests")
    age = page.locator("dl div", has_text="age").locator("dd").inner_text()
    assert f"age {age}" in page.locator("#why th").all_inner_texts()
    audit(page)
    press(page, "1", "3 done")
    expect(page.locator("#why")).to_be_hidden()

    page.keyboard.press("t")
    expect(page.locator("#site-view")).to_contain_text("held-out rows")
    assert page.locator(".comparisons th").all_inner_texts()[:3] == [
        "This site, round 3",
        "All sites, round 3",
        "age",
    ]
    audit(page)


def test_a_row_that_measures_accuracy_never_gets_a_suggestion(page, site_of, address_of):
    rows = ask_only_about(site := site_of(rounds=3), lambda query: query.reason == "audit")
    visit(page, address := address_of(site))
    page.keyboard.press("w")
    expect(page.locator("#why")).to_contain_text("would flatter the score")
    assert "suggests" not in page.locator("#why").inner_text()
    for row in rows:
        assert httpx.get(f"{address}api/rows/{row}/why").json().keys() == {"reason", "withheld"}


def test_instructions_and_descriptions_come_first_and_stay_text(page, site_of, address_of):
    text = f"Judge by the first day.\n\n{MARKUP}"
    descriptions = {"ILL": f"Needs a bed. {MARKUP}", "dead": "Not a class"}
    site = site_of(instructions=text, class_descriptions=descriptions)
    assert "description of 'dead'" in (site.folder.parent / "run" / NOTICES).read_text()
    arrive(page, address_of(site))
    expect(page.locator("#guide-view .text")).to_be_visible()
    assert page.locator("#guide-view .text").inner_text() == text
    assert page.locator("#guide-view dd").all_inner_texts() == [descriptions["ILL"], "–"]
    audit(page)
    page.reload()
    expect(page.locator("#answers button").first).to_contain_text("Needs a bed.")
    glance(page)
    audit(page)
    page.keyboard.press("i")
    expect(page.locator("#guide-view")).to_be_visible()
    assert page.locator("img, b").count() == 0


def test_a_long_text_is_whole_and_the_answers_stay_in_reach(page, site_of, address_of):
    note = "She came in with a cough, and was seen at once.\n" * 150 + "The end."
    page.set_viewport_size({"width": 390, "height": 700})
    visit(page, address_of(site_of(patients(300).assign(note=note), text="note", encoder="none")))
    assert page.locator(".text").inner_text() == note
    expect(page.locator("#answers")).to_be_in_viewport(ratio=1)
    page.keyboard.press("End")
    page.wait_for_function("() => scrollY + innerHeight >= document.body.scrollHeight - 1")
    expect(page.locator("#answers")).to_be_in_viewport(ratio=1)
    card, footer = (page.locator(each).bounding_box() for each in ("#record", "footer"))
    assert card["y"] + card["height"] <= footer["y"]
    audit(page)


def test_cells_stay_text_nothing_comes_from_outside_and_a_phone_fits(page, site_of, address_of):
    rows = patients(300).assign(note=f"{MARKUP} {'x' * 300}", **{MARKUP: "a"})
    address, requests = address_of(site_of(rows, text="note")), []
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": 340, "height": 600})
    visit(page, address)
    assert page.locator(".text").inner_text().startswith(MARKUP)
    for key, shows in [
        ("w", "#why p"),
        ("1", "#undo[aria-disabled=false]"),
        ("h", ".entry"),
        ("t", ".figure"),
    ]:
        page.keyboard.press(key)
        page.wait_for_selector(shows)
        assert page.locator("img, b").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 340
    assert all(url.startswith(address) for url in requests)


def test_two_labellers_get_different_rows_and_neither_overwrites_the_other(site_of, address_of):
    with httpx.Client(base_url=address_of(site := site_of())) as web:
        ada, bob = (web.post("api/next", json={"tab": tab}).json()["row"]["name"] for tab in "ab")
        assert ada != bob
        web.post("api/label", json={"tab": "a", "row": ada, "label": "ill", "who": "Ada"})
        late = web.post("api/label", json={"tab": "b", "row": ada, "label": "well", "who": "Bob"})
        wrong = web.post("api/label", json={"tab": "b", "row": bob, "label": "?", "who": "Bob"})
    assert (late.status_code, wrong.status_code) == (409, 422)
    assert "Ada answered “ill”" in late.json()["detail"]
    assert stored(site) == [("ill", "Ada")]


def test_a_label_lands_on_the_row_shown_though_the_file_is_sorted_and_grows(site_of, address_of):
    with httpx.Client(base_url=address_of(site := site_of())) as web:
        shown = web.post("api/next", json={"tab": "a"}).json()["row"]
        grown = pd.concat([patients(50, seed=7), pd.read_csv(site.source.path)]).sort_values("age")
        grown.to_csv(site.source.path, index=False)
        web.post("api/label", json={"tab": "a", "row": shown["name"], "label": "ill", "who": "Ada"})
    participant = site.participant(site.store.latest_run("join"))
    rows = participant.training
    [new] = [row for row in rows.labelled.tolist() if rows.given[row] < 0]
    assert len(rows.data) + len(participant.held_out.data) == 350
    assert rows.data.cells["age"][new] == float(shown["fields"]["age"])


def test_only_the_secret_address_first_hand_is_served(site_of, address_of):
    address = address_of(site_of())
    origin = address.rsplit("/", 2)[0]
    assert httpx.get(address).status_code == 200
    for url in (origin, f"{origin}/api/site", f"{address[:-2]}/api/site"):
        assert httpx.get(url).status_code == 403
    for headers in (
        {"host": "rebound.example"},
        {"origin": "http://other.example"},
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site"},
    ):
        assert (
            httpx.post(f"{address}api/next", json={"tab": "a"}, headers=headers).status_code == 403
        )
    assert httpx.post(f"{address}api/next", json={"tab": "a" * 10**5}).status_code == 413


def test_a_deployed_run_trains_on_the_pages_labels_and_a_kill_loses_none(page, tmp_path):
    with Cluster(tmp_path, ["A"]) as cluster:
        study = small_study(classes=["ill", "well"], rounds=1, budget=10, exchanges=1, enough=1)
        (tmp_path / "study.toml").write_text(study.to_toml())
        cluster.give("A", patients(300), "outcome", labelled=0)
        cluster.server()
        site, run = cluster.site("A", answers=False), cluster.run()
        visit(page, address := site.says(r"http://\S+")[0], timeout=STARTUP_TIMEOUT_MS)
        for done in range(1, 5):
            label_by_age(page, done)

        site.popen.kill()
        site.popen.wait()
        assert len(cluster.stored("A", "SELECT 1 FROM labels")) == 4
        expect(page.locator("#message")).to_contain_text("The site cannot be reached")
        assert cluster.site("A", answers=False).says(r"http://\S+")[0] == address
        expect(page.locator("#message")).to_have_text(
            "The site is back.", timeout=STARTUP_TIMEOUT_MS
        )
        for done in range(5, 11):
            label_by_age(page, done)

        run.ends_with(0)
        expect(page.locator("#record")).to_contain_text("The study has finished")
        assert pd.read_csv(tmp_path / "run/metrics.csv")["labels"].tolist() == [10]
        old, young = fedlantern.load(tmp_path / "run").predict_proba(
            patients(1).loc[[0, 0]].assign(age=[90, 20])
        )["ill"]
        assert old > young + 0.2


def test_a_newcomer_is_the_oracle_of_the_demo(page, tmp_path):
    command = ["env", "BROWSER=true", *FEDLANTERN, "demo", "--label", "--out", tmp_path / "run"]
    demo = Process(command, tmp_path / "demo.log")
    try:
        visit(page, demo.says(r"http://\S+")[0], timeout=STARTUP_TIMEOUT_MS)
        for done in range(1, 4):
            press(page, "1", f"{done} done")
        demo.says("(?s)made up.*round  1/5 +20 labels")
    finally:
        assert demo.stop() == 0
