import re

import pandas as pd
import pytest

from client_app.data.own_data import OwnData
from client_app.privacy.label_accountant import convert_epsilon_to_rho
from client_app.privacy.label_noise import compute_noise_variance
from client_app.privacy.policy import Policy
from client_app.site import Site
from common.errors import UserError
from common.protocol import wire
from common.protocol.requests import Count, Open
from common.protocol.statistics.held_out import LabelStatistic
from common.protocol.statistics.vectors import from_vector
from tests.support import in_process, patients, pin_each_other, run_sites, small_study, tampered


def real_site(folder, policy, name="a", seed=0):
    pin_each_other(folder / name)
    (folder / name / "policy.toml").write_text(policy)
    patients(200, seed).to_csv(folder / name / "data.csv", index=False)
    own = Policy.read(folder / name / "policy.toml")
    return Site(name, OwnData(folder / name / "data.csv"), folder / name, own)


def real_sites(folder, *policies):
    names = "abc"[: len(policies)]
    sites = [real_site(folder, each, names[n], n).handle for n, each in enumerate(policies)]
    pin_each_other(*(folder / name for name in names))
    return sites


@pytest.mark.parametrize(
    ("policy", "too_much", "named", "enough"),
    [
        ("min-count = 10", {}, "setting 'min-count'", {"min_count": 10}),
        ('never-use = ["Ward"]', {}, "column 'Ward'", {"ignore": "ward"}),
        ("max-epsilon = 2", {}, "setting 'epsilon'", {"epsilon": 2}),
        ("max-epsilon = 2", {"epsilon": 2, "delta": 1e-3}, "setting 'epsilon'", {"explain": False}),
        ("", {"secure_aggregation": False}, "'secure-aggregation'", {}),
    ],
)
def test_a_study_that_asks_for_more_is_declined_before_anything_is_sent(
    tmp_path, policy, too_much, named, enough
):
    sites = real_sites(tmp_path, policy, "")
    study = small_study(sites=2, rounds=1, exchanges=1)
    with pytest.raises(UserError, match=f"a: its operator does not allow .*{named}"):
        run_sites(sites, study.changed(too_much), tmp_path / "declined")
    assert [line.split()[1] for line in (tmp_path / "a/sent.log").open()] == ["refusal"]
    assert run_sites(sites, study.changed(enough), tmp_path / "run")["sites"].tolist() == [2]


def test_two_real_sites_sum_securely_unasked(tmp_path):
    sites = real_sites(tmp_path, "", "")
    run_sites(sites, small_study(sites=2, rounds=1), tmp_path / "run")
    log = (tmp_path / "a/sent.log").read_text()
    assert "masked part of (gradient squares, blend losses, weight change)" in log
    assert not re.search("weights|bare", log)
    run_sites(sites, small_study(sites=2, rounds=2), tmp_path / "run", resume=True)
    assert "secure-aggregation = true" in (tmp_path / "run/study.toml").read_text()


def test_a_median_bares_the_weights_and_nothing_else(tmp_path):
    sites = real_sites(tmp_path, *["require-secure-aggregation = false"] * 3)
    study = small_study(sites=3, rounds=1, aggregation="median", secure_aggregation=False)
    assert run_sites(sites, study, tmp_path / "run")["auroc"].notna().all()
    log = (tmp_path / "a/sent.log").read_text()
    assert ("weights" in log, "masked part" in log, "bare part" in log) == (True, True, False)


def test_without_masks_each_site_adds_the_full_noise(tmp_path):
    first, second = real_sites(tmp_path, *["require-secure-aggregation = false"] * 2)
    study, ratios = small_study(sites=2, rounds=1, secure_aggregation=False), []
    budget = convert_epsilon_to_rho(study.evaluation_epsilon, study.delta)

    def record_variances(request, reply):
        statistics = request.sum.statistics if isinstance(request, Count) and request.sum else []
        for statistic in (each for each in statistics if isinstance(each, LabelStatistic)):
            variance = from_vector(reply.vector, statistics)[type(statistic)].variance
            expected = compute_noise_variance(statistic, statistic.budget_fraction * budget)
            ratios.append(variance / expected)

    metrics = run_sites([tampered(first, record_variances), second], study, tmp_path / "run")
    assert metrics[["accuracy", "auroc"]].notna().all(axis=None)
    assert pd.read_csv(tmp_path / "run/sites.csv")["accuracy"].notna().all()
    assert ratios == pytest.approx([1] * max(len(ratios), 4))


def test_a_coordinator_cannot_say_that_a_site_is_alone(tmp_path):
    first, _ = real_sites(tmp_path, "", "")
    with pytest.raises(UserError, match="does not allow the setting 'secure-aggregation'"):
        run_sites([first], small_study(), tmp_path / "run")


def test_a_site_without_a_roster_says_so(tmp_path):
    sites = real_sites(tmp_path, "", "")
    (tmp_path / "b/roster.txt").unlink()
    with pytest.raises(UserError, match=r"b: it has no roster .*`fedlantern roster`"):
        run_sites(sites, small_study(sites=2), tmp_path / "run")


def test_a_site_that_the_others_have_not_pinned_is_kept_out(tmp_path):
    sites = real_sites(tmp_path, "", "", "")
    for name in "ab":
        lines = (roster := tmp_path / name / "roster.txt").read_text().splitlines()
        roster.write_text("\n".join(lines[:2]))
    metrics = run_sites(sites, small_study(sites=3, rounds=1), tmp_path / "run")
    assert metrics["sites"].tolist() == [2]
    assert "c: it is not in the roster of a, b" in (tmp_path / "run/notices.txt").read_text()
    assert "part of" not in (tmp_path / "c/sent.log").read_text()


def test_the_log_has_a_line_for_every_message(tmp_path):
    site, sizes = real_site(tmp_path, ""), []

    def measured(payload):
        sizes.append(len(reply := site.handle(payload)))
        return reply

    run_sites([measured], small_study(), tmp_path / "run")
    log = (tmp_path / "a/sent.log").read_text()
    assert [int(n.replace(",", "")) for n in re.findall(r"([\d,]+) bytes", log)] == sizes
    assert re.search(r"\n20\d\d-\S+  update .* part of \(.*row counts, pre.*weights, expl", log)


def test_nothing_but_a_refusal_leaves_while_the_log_cannot_be_written(tmp_path):
    site = real_site(tmp_path, "")
    (tmp_path / "a/sent.log").mkdir()
    reply = site.handle(wire.encode(Open(study=small_study())))
    assert wire.decode(reply, wire.REPLY).code == "storage"


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ("never_used = ['ward']", "Did you mean 'never-use'"),
        ("never-use = ['wart']", "Did you mean 'ward'"),
        ("min-count = ", "policy.toml"),
        ("never-use = 'ward'", "would use the column 'ward'"),
    ],
)
def test_check_tells_of_a_policy_before_the_study(tmp_path, patients_csv, policy, message):
    (tmp_path / "policy.toml").write_text(policy)
    (tmp_path / "study.toml").write_text(small_study().to_toml())
    arguments = ["check", "patients.csv", "--study", "study.toml", "--policy", "policy.toml"]
    status, _, error = in_process(tmp_path, *arguments)
    assert (status, message in error) == (2, True)
