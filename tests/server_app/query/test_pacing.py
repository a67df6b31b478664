"""Waiting for people, on a clock that the tests wind."""

import pytest

from client_app.labels.oracles import LookUp
from common.modalities import load_dataset
from common.protocol.replies import Status
from server_app.query import pacing
from tests.support import chosen_rows, handlers_for, patients, run_sites, site_with, small_study

MINUTE, HOUR, DAY = 60, 3_600, 86_400


class Clock:
    now, sleeps = 0, 0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now, self.sleeps = self.now + seconds, self.sleeps + 1
        assert self.now < 30 * DAY


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(pacing, "time", clock := Clock())
    return clock


def status(labels=0, waiting=0, **more):
    return Status(**{"room": 0} | more, labels=labels, trainable=0, waiting=waiting)


def wait(clock, *answer_times):
    """Each site has ten queries, and answers one at each of its times."""

    def poll():
        done = [sum(time <= clock.now for time in times) for times in answer_times]
        return {str(site): status(count, 10 - count) for site, count in enumerate(done)}

    before = dict.fromkeys(poll(), status())
    pacing.await_labels(small_study(), before, poll(), poll, lambda text: None)
    return clock.now


def test_immediate_answers_cost_no_wait(clock):
    assert wait(clock, [0] * 10, [0] * 10) == 0


def test_someone_who_is_still_labelling_may_finish(clock):
    assert 200 <= wait(clock, range(20, 201, 20)) < 210


def test_one_absent_labeller_does_not_stall_the_run(clock):
    assert 2 * MINUTE <= wait(clock, [MINUTE] * 10, []) < 3 * MINUTE


def test_too_few_labels_wait_for_the_deadline(clock):
    assert DAY <= wait(clock, [HOUR] * 2, []) <= DAY + 5 * MINUTE


def test_no_round_is_burnt_over_a_weekend_and_idling_is_cheap(clock):
    assert wait(clock, [3 * DAY] * 10, []) >= 3 * DAY
    assert clock.sleeps < 3 * DAY / (4 * MINUTE)


def test_a_round_waits_out_the_sites_daily_limits(clock):
    def poll():
        return {"a": status(paused=clock.now < DAY, room=0 if clock.now < DAY else 5)}

    pacing.await_room(poll(), poll, lambda text: None)
    assert DAY <= clock.now <= DAY + 5 * MINUTE


@pytest.mark.parametrize(
    ("settings", "labels", "reason"),
    [
        ({"rounds": 2}, [60, 80], "all of its rounds"),
        ({"max_labels": 90}, [60, 80, 90], "budget of 90 labels"),
        ({"target": 0.9, "target_score": "auroc"}, [60], "target auroc of 0.9"),
    ],
)
def test_a_run_says_why_it_stopped(tmp_path, caplog, settings, labels, reason):
    study = small_study(**{"rounds": 9} | settings)
    metrics = run_sites(handlers_for(study, tmp_path / "run"), study, tmp_path / "run")
    assert metrics["labels"].tolist() == labels
    assert sum(map(len, chosen_rows(tmp_path / "run"))) == labels[-1] - 40
    assert reason in caplog.messages[-1]


@pytest.mark.parametrize("settings", [{"rounds": 5}, {"rounds": 9, "max_labels": 60}])
def test_a_small_site_at_work_is_not_held_up_by_a_large_one_that_is_away(tmp_path, clock, settings):
    study, small, large = (
        small_study(classes=["ill", "well"], **settings),
        patients(150),
        patients(9000, 1),
    )
    sites = [
        site_with(
            name,
            rows.assign(outcome=rows["outcome"].where(rows.index < 10)),
            study,
            tmp_path,
            oracle,
            2,
        )
        for name, rows, oracle in [
            ("a", small, LookUp(load_dataset(small, study))),
            ("b", large, None),
        ]
    ]
    metrics = run_sites([site.handle for site in sites], study, tmp_path / "run")
    assert metrics["labels"].iloc[-1] >= 55
    assert clock.now < 10 * MINUTE
