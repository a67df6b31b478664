"""One study on real processes, through one failure after another."""

import io

import pandas as pd

from tests.cluster import Cluster, until
from tests.support import ROOT, in_process, patients, small_study

# The timeout only sets the pace: whatever overruns it on a busy machine is sent again.
STUDY = small_study(
    classes=["ill", "well"], rounds=99, budget=2, exchanges=1, timeout=3, quorum=0.3
).changed({"secure_aggregation": False})

# A site's call to the server stalls while its folder has the file `stall-CALL`.
STALLING = """
import pathlib, sys, time

if "site" in sys.orig_argv:
    import httpx

    def send(client, request, real=httpx.Client.send, **options):
        folder = pathlib.Path(sys.orig_argv[sys.orig_argv.index("site") + 1])
        call = request.url.path.rpartition("/")[2]
        while (folder / f"stall-{call}").exists():
            (folder / f"stalled-{call}").touch()
            time.sleep(0.05)
        return real(client, request, **options)

    httpx.Client.send = send
"""


def test_a_study_survives_late_frozen_and_killed_sites_and_a_killed_server(tmp_path):
    with Cluster(tmp_path, ["A", "B"]) as cluster:
        (tmp_path / "study.toml").write_text(STUDY.to_toml())
        (tmp_path / "sitecustomize.py").write_text(STALLING)
        for seed, name in enumerate("AB"):
            cluster.give(name, patients(400, seed), "outcome", labelled=60)
            (tmp_path / name / "policy.toml").write_text("require-secure-aggregation = false")
            cluster.hosts[name] = ["env", f"PYTHONPATH={tmp_path}:{ROOT}"]
            (tmp_path / name / "stall-activate-node").touch()
        server, a, b, run = cluster.server(), cluster.site("A"), cluster.site("B"), cluster.run()
        until((tmp_path / "B/stalled-activate-node").exists)
        run.says(r"Waiting for A \(offline\), B \(offline\)")

        # B is late, and the run starts without it.
        (tmp_path / "A/stall-activate-node").unlink()
        until(lambda: cluster.stored("A", "SELECT 1 FROM notes"))
        (tmp_path / "B/stall-activate-node").unlink()
        until(lambda: cluster.stored("B", "SELECT 1 FROM labels"))

        # B stops with a reply half sent, and the run goes on after the timeout.
        (tmp_path / "B/stall-push-object").touch()
        until((tmp_path / "B/stalled-push-object").exists)
        for process in (frozen := b.family()):
            process.suspend()
        done = cluster.rounds_done()
        run.says("B did not answer in time")
        until(lambda: cluster.rounds_done() > done)
        (tmp_path / "B/stall-push-object").unlink()

        # A is killed. Below its quorum the run waits for it, and it comes back with its labels.
        before = set(cluster.stored("A", "SELECT row, label FROM labels"))
        said = len(run.log.read_text())
        a.popen.kill()
        run.says("Waiting for A", after=said)

        server.kill_all()
        run.ends_with(1)
        for process in frozen:
            process.resume()
        cluster.server()
        cluster.site("A")
        # How many rounds the failures took depends on the machine. The study ends after one more.
        last = cluster.rounds_done() + 2
        cluster.run("--resume", f"--set=rounds={last}", "--set=timeout=240").ends_with(0)

        assert before <= set(cluster.stored("A", "SELECT row, label FROM labels"))
        metrics, sites = (
            pd.read_csv(tmp_path / f"run/{name}.csv") for name in ("metrics", "sites")
        )
        assert metrics["round"].tolist() == list(range(1, last + 1))
        assert sites.query(f"round == {last}")["site"].tolist() == ["A", "B"]
        for name in "AB":
            asked = cluster.stored(name, "SELECT row FROM queries ORDER BY row")
            assert asked == cluster.stored(name, "SELECT row FROM history ORDER BY row")
        counted = sites.query("site == 'A'")["labels"].diff().sum()
        assert counted == len(cluster.stored("A", "SELECT 1 FROM queries WHERE round > 1"))

        at_site, at_server = (
            in_process(tmp_path, "predict", model, "A/data.csv")[1] for model in ("B/model", "run")
        )
        assert at_site == at_server
        assert len(pd.read_csv(io.StringIO(at_site))) == 400
