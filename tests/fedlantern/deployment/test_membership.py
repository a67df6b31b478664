"""On real processes and under masks: a site joins a study that is under way, and one withdraws."""

import pandas as pd

import fedlantern
from tests.cluster import Cluster, until
from tests.support import in_process, patients, small_study

# Each round waits for every label, and B's people never give one.
STUDY = small_study(
    rounds=3, budget=2, exchanges=1, enough=1, explain=False, start_from="last-year"
)


def test_one_site_joins_and_another_withdraws_from_a_study_that_began_with_an_old_model(tmp_path):
    def command(*arguments):
        status, out, error = in_process(tmp_path, *arguments)
        assert status == 0, error
        return out

    fedlantern.simulate(
        patients(200), "outcome", out=tmp_path / "last-year", rounds=1, sites=2, explain=False
    )
    with Cluster(tmp_path, ["A", "B"]) as cluster:
        (tmp_path / "study.toml").write_text(STUDY.to_toml())
        for seed, name in enumerate("AB"):
            cluster.give(name, patients(300, seed), "outcome", labelled=60)
        cluster.server(), cluster.site("A"), cluster.site("B", answers=False)
        (run := cluster.run()).says(r"Waiting for labels from B")

        # Those that never come, D and E, do not raise the quorum.
        assert "fedlantern roster" in command("provision", "--sites", "C,D,E", "--out", ".")
        cluster.give("C", patients(300, 2), "outcome", labelled=60)
        # C's roster has listed them from the start, so it would require three sites in each sum.
        (tmp_path / "C/policy.toml").write_text("min-sites = 2")
        cluster.site("C")
        until(lambda: cluster.stored("C", "SELECT 1 FROM notes WHERE name = 'join'"))
        command("revoke", "server", "B")
        run.ends_with(0)

    notices = (tmp_path / "run/notices.txt").read_text()
    assert notices.count("C joined the study") == notices.count("B withdrew") == 1
    assert "did not reach" not in notices
    assert pd.read_csv(tmp_path / "run/sites.csv").query("round == 3")["site"].tolist() == [
        "A",
        "C",
    ]
    assert "last-year" not in (tmp_path / "C/model/study.toml").read_text()
