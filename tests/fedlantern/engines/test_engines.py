"""The same study on every engine, with Flower's real processes."""

import io
import os
import re
import shlex
import stat
import subprocess
import sys
import tomllib
import uuid
import zipfile
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd
import psutil
import pytest
from flwr.cli.build import build_fab_from_disk
from uv import find_uv_bin

from client_app.simulation.sites import readable_site_data, sites_for_nodes
from fedlantern.engines.flower.bundle import APP, PACKAGES, build_bundle
from fedlantern.engines.processes import QUIET
from tests.cluster import Process, no_outside_calls
from tests.support import (
    FEDLANTERN,
    ROOT,
    chosen_rows,
    cli,
    in_process,
    loopback_only,
    small_study,
    weights_of,
)

pytestmark = pytest.mark.xdist_group("engines")


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    assert in_process(folder, "demo", "--out", "run")[0] == 0
    return folder / "run"


@pytest.fixture
def marked():
    """An environment by which the test's own processes can be found, and are ended."""
    environment = {name: value for name, value in os.environ.items() if name not in QUIET}
    environment["STARTED_BY_TEST"] = uuid.uuid4().hex
    yield environment
    for process in processes_of(environment):
        with suppress(psutil.NoSuchProcess):
            process.kill()


def processes_of(environment):
    mark = environment["STARTED_BY_TEST"]
    everyone = psutil.process_iter(["environ"])
    return [p for p in everyone if (p.info["environ"] or {}).get("STARTED_BY_TEST") == mark]


def assert_same_run(one, other, tolerance=1e-5):
    assert chosen_rows(one) == chosen_rows(other)
    np.testing.assert_allclose(weights_of(one), weights_of(other), atol=tolerance)


def test_the_demo_climbs_beats_random_labels_and_has_sites_that_differ(local):
    chosen, random = (pd.read_csv(run / "metrics.csv") for run in (local, local / "random-labels"))
    assert list(chosen["labels"]) == list(random["labels"])
    assert chosen["accuracy"].iloc[-1] > chosen["accuracy"].iloc[0] + 0.05
    assert (chosen["accuracy"] - random["accuracy"]).tail(5).mean() > 0.02

    lines = pd.read_csv(local / "differences.csv")
    above = lines.assign(by=lines["weight"] - lines["usual_weight"]).sort_values("by")
    stands_out = above.groupby("site")["feature"].last()
    assert stands_out["Chest Clinic"] == "oxygen saturation"
    assert stands_out["City Trauma"] in ("blood pressure", "pulse")

    report = (local / "report.html").read_text()
    assert f"chosen at random, it would be right on {random['accuracy'].iloc[-1]:.1%}" in report
    assert re.search(r'(?s)id="against-random".*?</section>', report)[0].count("<polyline") == 2


def test_the_demo_fits_any_number_of_sites(tmp_path):
    for count in (1, 9):
        assert len(readable_site_data(sites_for_nodes("", tmp_path / str(count), count))) == count
    options = ["--host=localhost", "--sites=a,b,c,d,e", "--out=real", "--demo"]
    assert in_process(tmp_path, "provision", *options)[0] == 0
    answers = [pd.read_csv(tmp_path / "real" / site / "answers.csv") for site in "abcde"]
    urgent = [(rows["triage"] == "urgent").mean() for rows in answers]
    assert max(urgent) > 2 * min(urgent)
    assert pd.concat(answers)["id"].is_unique


def test_engine_flower_from_a_wheel_gives_the_local_secure_run(patients_csv, tmp_path, marked):
    install = [find_uv_bin(), "pip", "install", "-q", "--no-deps", "--python", sys.executable]
    subprocess.run([*install, "--target", tmp_path / "installed", ROOT], check=True)
    marked["PYTHONPATH"] = str(tmp_path / "installed")
    marked["RAY_ADDRESS"] = "127.0.0.1:1"  # someone's own cluster, which is to be left alone
    marked["http_proxy"], marked["no_proxy"] = "http://127.0.0.1:1", ""  # likewise
    options = ["--label=outcome", "--sites=3", "--rounds=2", "--set=secure-aggregation=true"]
    arguments = ["simulate", patients_csv, *options]
    assert in_process(tmp_path, *arguments, "--out=local")[0] == 0
    arguments += ["--engine=flower", "--out=flower"]
    cli(*arguments, prefix=loopback_only(), env=marked, cwd=tmp_path)
    assert processes_of(marked) == []
    assert_same_run(tmp_path / "local", tmp_path / "flower", 1e-3)  # masks round at random
    assert "masked" in (tmp_path / "flower/sites/1/sent.log").read_text()
    assert (tmp_path / "flower/report.html").exists()


# Prints how each port in the run's own network answers an empty call with no secret.
ASKING = """
import grpc, httpx, psutil

CALLS = ["NodeInfoGcsService/GetAllNodeInfo", "NodeManagerService/GetSystemConfig"]
CALLS += ["CoreWorkerService/NumPendingTasks", "ObjectManagerService/FreeObjects"]

def answers(address):
    try:
        for path in ("v1/control/list-runs", "v1/runtime/get-nodes", "get_runtime_envs_info"):
            yield httpx.post(f"http://{address}/{path}", timeout=None, trust_env=False).status_code
    except httpx.TransportError:
        channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
        for call in CALLS:
            yield channel.unary_unary(f"/ray.rpc.{call}").future(b"").code().name

for host, port in (each.laddr for each in psutil.net_connections() if each.status == "LISTEN"):
    print(host.removeprefix("::ffff:"), *set(answers(f"127.0.0.1:{port}")) - {"UNIMPLEMENTED"})
"""


def test_rays_ports_need_a_secret_and_a_failed_run_exits_1(patients_csv, tmp_path, marked):
    endless = small_study(data=patients_csv.name, sites=2, rounds=10_000, budget=0)
    (tmp_path / "study.toml").write_text(endless.to_toml())
    arguments = ["flwr", "run", ROOT, "--stream", "--run-config", "study='study.toml' out='run'"]
    command = [*loopback_only(), *FEDLANTERN, *arguments]
    run = Process(command, tmp_path / "log", env=marked, cwd=tmp_path)
    run.says("round +1/")

    own_user = ["--user", "--preserve-credentials"] if "-rn" in loopback_only() else []
    inside = ["nsenter", f"--target={run.popen.pid}", "--net", *own_user]
    answers = subprocess.check_output([*inside, sys.executable, "-c", ASKING], text=True)
    assert set(answers.splitlines()) == {"127.0.0.1 401", "127.0.0.1 UNAUTHENTICATED"}
    [ray] = [each for each in processes_of(marked) if each.name() == "raylet"]
    home = Path(ray.environ()["HOME"])
    assert ray.environ().items() >= QUIET.items()
    assert (home / "ray_bootstrap_config.yaml").exists()
    assert stat.S_IMODE(home.stat().st_mode) == 0o700
    sockets = re.findall(r"(?m) (/.*)$", Path(f"/proc/{ray.pid}/net/unix").read_text())
    assert {home in Path(path).parents for path in sockets} == {True}
    for secret in (ray.environ()["RAY_AUTH_TOKEN"], (home / "task-token").read_text()):
        assert secret not in run.command_lines()

    (unwritable := tmp_path / "link").symlink_to(tmp_path)
    unwritable.replace(tmp_path / "run/sites/1/sent.log")
    run.ends_with(1)
    run.says("Error: .*needs 2 of its 2 sites")
    assert processes_of(marked) == []
    assert not home.exists()


def test_the_readmes_flwr_run_line(local, tmp_path, marked):
    [line] = re.findall(r"```sh\n(.*flwr run.*)\n```", (ROOT / "README.md").read_text())
    _, *arguments = (ROOT if word == "." else word for word in shlex.split(line, comments=True))
    (home := tmp_path / "home").mkdir()
    command = [*loopback_only(), *FEDLANTERN, *arguments]
    with no_outside_calls(tmp_path / "watch") as watched:
        marked |= {"HOME": str(home), "PYTHONPATH": watched}
        run = Process(command, tmp_path / "log", env=marked, cwd=tmp_path)
        run.ends_with(0)
    assert "Successfully started run" in run.log.read_text()  # Flower's own words
    assert processes_of(marked) == []
    assert list(home.iterdir()) == []
    assert_same_run(local, tmp_path / "runs/flower-1")
    assert (tmp_path / "runs/flower-1/report.html").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "has no pyproject.toml"),
        ([ROOT, "-c", "study=unquoted"], "invalid format"),
        ([ROOT, "-c", "study='absent.toml'"], "Cannot read the study file"),
        ([ROOT, "--federation-config", "num-supernodes=-1"], "a number of sites"),
    ],
)
def test_flwr_run_names_a_mistake_before_it_starts_anything(tmp_path, arguments, message):
    with patch("fedlantern.engines.ray.SuperLink", side_effect=AssertionError):
        status, _, error = in_process(tmp_path, "flwr", "run", *arguments)
    assert status == 2
    assert message in error


@pytest.mark.parametrize("arguments", ["flwr run", "demo --engine=flower"])
def test_where_ray_has_no_build_one_line_says_to_use_3_14(tmp_path, monkeypatch, arguments):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.setattr("fedlantern.engines.ray.sys", SimpleNamespace(version_info=(3, 15)))
    status, _, error = in_process(tmp_path, *arguments.split())
    assert status == 2
    assert re.fullmatch(r"Error: .*use Python 3\.14\.\n", error)


def test_the_bundle_holds_only_the_three_packages():
    def names(bundle):
        return set(zipfile.ZipFile(io.BytesIO(bundle)).namelist())

    from_checkout = names(build_fab_from_disk(ROOT))
    assert {name.split("/")[0] for name in from_checkout} == {*PACKAGES, "pyproject.toml", ".info"}
    assert from_checkout == names(build_bundle())
    assert tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["flwr"]["app"] == APP
