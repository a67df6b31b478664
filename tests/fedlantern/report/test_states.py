"""The report is true however a run ends, and whoever took part."""

import json
import re
import tarfile
from collections import Counter
from html import unescape

import pandas as pd
import pytest

import fedlantern
from common.formats.status import read_status
from common.protocol.replies import Refusal
from common.protocol.requests import Train
from fedlantern.engines.local import run_locally
from fedlantern.report import reporting, write_report
from tests.support import (
    ROOT,
    handlers_for,
    patients,
    pin_each_other,
    site_with,
    small_study,
    tampered,
)


def text_of(out, section=None):
    page = (out / "report.html").read_text().partition("<body>")[2]
    part = re.search(rf'(?s)<section id="{section}">.*?</section>', page)[0] if section else page
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", part)).split())


def stored(out):
    return json.loads((out / "status.json").read_text())


def run(handlers, study, out, resume=False):
    with reporting(out):
        run_locally(handlers, study, out, resume)


def in_round(number, act):
    return lambda request, reply: (
        act() if isinstance(request, Train) and request.round >= number else None
    )


def interrupt():
    raise KeyboardInterrupt


def assert_matches_sent_log(out, site, log):
    messages, sizes = Counter(), Counter()
    for _, kind, size, *_ in map(str.split, log.read_text().splitlines()):
        messages[kind] += 1
        sizes[kind] += int(size.replace(",", ""))
    logged = {kind: {"messages": messages[kind], "bytes": sizes[kind]} for kind in messages}
    assert stored(out)["sites"][site]["sent"] == logged
    assert re.search(rf"{site} [\d ]+ {messages.total()} {sizes.total():,} ", text_of(out, "sent"))


@pytest.mark.parametrize("masks", [False, True])
def test_a_finished_and_resumed_simulation_accounts_for_every_message(tmp_path, masks):
    settings = {"out": tmp_path, "sites": 2, "exchanges": 2, "secure_aggregation": masks}
    fedlantern.simulate(patients(400), "outcome", rounds=1, **settings)
    fedlantern.simulate(patients(400), "outcome", rounds=2, resume=True, **settings)
    status, text = stored(tmp_path), text_of(tmp_path)
    assert (status["state"], status["round"], status["simulation"]) == ("finished", 2, True)
    assert "This study finished after round 2. It had all of its rounds." in text
    assert "This is a simulation" in text
    assert "A simulation protects nobody" in text
    assert ("each can work out the other's part" in text) == masks
    assert ("There were no masks" in text) != masks
    assert sum(map(int, re.findall(r"160 (\d+) \1 2 of 2", text_of(tmp_path, "sites")))) == 60
    for number in (1, 2):
        assert_matches_sent_log(tmp_path, f"site-{number}", tmp_path / f"sites/{number}/sent.log")


def test_real_sites_are_no_simulation(tmp_path):
    study, out = small_study(rounds=1, budget=0, classes=["ill", "well"]), tmp_path / "run"
    sites = [site_with(n, patients(200, len(n)), study, tmp_path, sites=None) for n in ("a", "bb")]
    pin_each_other(*(site.folder for site in sites))
    run([site.handle for site in sites], study.changed({"sites": 2}), out)
    assert stored(out)["simulation"] is False
    assert "Real sites" in text_of(out)
    assert "simulat" not in text_of(out).lower()
    assert_matches_sent_log(out, "bb", tmp_path / "bb/sent.log")


def test_a_run_is_told_as_running_then_stopped_and_killed_once_nothing_holds_it(tmp_path):
    study, seen = small_study(rounds=5), {}

    def look_and_interrupt():
        write_report(tmp_path)
        seen.update(text=text_of(tmp_path), status=(tmp_path / "status.json").read_text())
        interrupt()

    first, *others = handlers_for(study, tmp_path)
    with pytest.raises(KeyboardInterrupt):
        run([tampered(first, in_round(4, look_and_interrupt)), *others], study, tmp_path)
    assert "still running, with 3 rounds done. Every figure below is provisional" in seen["text"]
    assert stored(tmp_path)["state"] == "stopped"
    assert "was stopped after round 3. It was interrupted." in text_of(tmp_path)
    assert "relies most on" not in text_of(tmp_path)

    (tmp_path / "status.json").write_text(seen["status"])  # as kill -9 leaves it
    write_report(tmp_path)
    assert "was stopped after round 3. Its process was killed" in text_of(tmp_path)

    run(handlers_for(study, tmp_path), study, tmp_path, resume=True)
    assert {own["rounds"] for own in stored(tmp_path)["sites"].values()} == {5}
    assert "provisional" not in text_of(tmp_path)


def test_an_interruption_is_recorded_for_a_coordinator_that_was_ended_from_outside(tmp_path):
    (tmp_path / "status.json").write_text('{"state": "running"}')
    with pytest.raises(KeyboardInterrupt), reporting(tmp_path):
        interrupt()
    assert (stored(tmp_path)["state"], stored(tmp_path)["reason"]) == (
        "stopped",
        "it was interrupted",
    )
    assert "stopped before its first round ended" in text_of(tmp_path)


def test_a_run_that_trains_nothing_has_failed(tmp_path):
    with pytest.raises(fedlantern.RunFailedError):
        fedlantern.simulate(patients(300), "outcome", out=tmp_path, rounds=1, initial=1, budget=1)
    assert stored(tmp_path)["state"] == "failed"
    assert "This study failed after round 1. No model was trained: no site had" in text_of(tmp_path)
    assert "trained a model" not in text_of(tmp_path)
    assert text_of(tmp_path, "sites").count("Never trained.") == 4
    assert not re.search("It predicts|were merged|was scored", text_of(tmp_path, "card"))


def test_a_run_that_fails_as_it_opens_has_a_report_and_may_be_tried_again(tmp_path):
    sites = [patients(200, 1), patients(200, 2).replace({"ill": "1", "well": "0"})]
    with pytest.raises(fedlantern.UserError):
        fedlantern.simulate(sites, "outcome", out=tmp_path, rounds=1)
    assert "failed before its first round ended. In 'outcome', site-1 uses" in text_of(tmp_path)
    mapping = {"1": "ill", "0": "well"}
    fedlantern.simulate(sites, "outcome", out=tmp_path, rounds=1, label_map=mapping)
    before = (tmp_path / "status.json").read_text()
    with pytest.raises(fedlantern.UserError, match="holds another run"):
        fedlantern.simulate(sites, "outcome", out=tmp_path, rounds=1, label_map=mapping)
    assert (tmp_path / "status.json").read_text() == before
    assert stored(tmp_path)["state"] == "finished"


def test_someone_elses_status_file_is_not_overwritten(tmp_path):
    (tmp_path / "status.json").write_text('{"mine": 1}')
    with pytest.raises(fedlantern.UserError, match=r"already holds a status\.json"):
        fedlantern.simulate(patients(300), "outcome", out=tmp_path)


def test_a_site_that_never_trained_or_dropped_out_is_not_counted_as_whole(tmp_path):
    study = small_study(sites=5)
    one, two, *others = handlers_for(study, tmp_path)
    one = tampered(one, lambda request, reply: Refusal(code="too-few-rows", site="site-1"))
    two = tampered(two, in_round(2, lambda: Refusal(code="diverged")))
    run([one, two, *others], study, tmp_path)
    text, sites = text_of(tmp_path), text_of(tmp_path, "sites")
    assert "4 of 5 sites trained a model" in text
    assert "site-1 never trained. site-2 dropped out before round 3." in text
    assert "site-1 Never trained. It has too few rows" in sites
    assert re.search(r"site-2 Dropped out after round 1. Its training diverged.*? 1 of 3", sites)


def test_a_study_too_small_to_measure_draws_no_conclusion(tmp_path):
    fedlantern.simulate(patients(60), "outcome", out=tmp_path, sites=2, rounds=2)
    text = text_of(tmp_path)
    assert "too small to measure its model, so it draws no conclusion" in text
    assert not re.search("It is right on|relies most on|Learning curve", text)


def test_a_model_scored_on_a_file_has_no_sites_and_warns_of_other_units(tmp_path):
    days = pd.date_range("2024-01-01", periods=400)
    settings = {"rounds": 1, "explain": False, "hold_out": "after:seen:2024-10-31"}
    rows, trained = patients(400).assign(seen=days), tmp_path / "run"
    rows.loc[:2, "lactate"] = [1.5, 2.5, 4.0]
    fedlantern.simulate(rows, "outcome", out=trained, **settings)
    assert "lactate: it is empty, or nearly so." in text_of(trained, "card")
    assert "seen: it dates the hold-out." in text_of(trained, "card")
    page = re.sub(r"</?span[^>]*>", "", (trained / "report.html").read_text())
    assert re.findall(r"[a-z]+\.[A-Z][a-z]+", page) == [], "sentences run together"

    new = patients(100, seed=1).assign(age=lambda own: own["age"] * 12)
    scored = fedlantern.evaluate(trained, new, out=(out := tmp_path / "check"))
    assert "'age' is unusually high" in text_of(out, "notices")
    assert not re.search(r"sent\.log|simulated|Who contributed", text_of(out))
    assert scored.metrics["labels"].tolist() == [0]
    with pytest.raises(fedlantern.UserError, match=r"holds another run\. Choose"):
        fedlantern.evaluate(trained, new, out=out)


def test_a_released_folder_claims_only_what_it_recorded(tmp_path):
    with tarfile.open(ROOT / "tests/released/db4bb95-table.tar.gz") as archive:
        archive.extractall(tmp_path)
    write_report(out := tmp_path / "run")
    assert "This study finished after round 2" in text_of(out)
    assert "An earlier Fedlantern played the first 2 rounds" in text_of(out, "sent")
    assert "was masked" not in text_of(out)
    (out / "notices.txt").write_text("")
    assert read_status(out).state == "stopped"
