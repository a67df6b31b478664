"""A deployment connects to nothing but its own server, whatever the user's environment holds."""

from fedlantern.engines.processes import QUIET
from tests.cluster import Cluster, no_outside_calls


def test_a_deployment_makes_no_outside_call(tmp_path, monkeypatch):
    for variable in QUIET:
        monkeypatch.delenv(variable)
    with (
        no_outside_calls(tmp_path / "audit") as python_path,
        Cluster(tmp_path, ["A", "B"], None, "--demo") as cluster,
    ):
        monkeypatch.setenv("PYTHONPATH", python_path)
        (tmp_path / "server/study.toml").copy(tmp_path / "study.toml")
        cluster.server()
        cluster.site("A")
        cluster.site("B")
        cluster.run("--set=rounds=1", "--set=exchanges=1").ends_with(0)
