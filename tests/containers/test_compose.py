"""docker-compose on a real engine. `make test-containers` builds the image and runs these."""

import csv
import io
import os
import ssl

import httpx
import pandas as pd
import pytest

from tests.cluster import until
from tests.containers.compose import ComposeProject
from tests.fedlantern.labelling.browsing import colleague, visit
from tests.support import patients, small_study

pytestmark = [pytest.mark.containers, pytest.mark.timeout(1_800)]

PAGE_PORTS = {"site-a": 8081, "site-b": 8082, "site-c": 8083}
PAGE_ADDRESS = r"Labelling page: (\S+)"
_PRINT_LABELS = (
    "import csv, sqlite3, sys; store = sqlite3.connect('/srv/site/store.sqlite');"
    "csv.writer(sys.stdout).writerows(store.execute('SELECT label, who FROM labels'))"
)


def change_owner(project):
    """Return the checkout's uid. Under root, it becomes one that is not the image's either."""
    owner = os.geteuid() or 1234
    os.chown(project.directory / "docker-compose.yml", owner, -1)
    return owner


def get_published_ports(project, service):
    bindings = project.inspect_service(service)["HostConfig"]["PortBindings"] or {}
    return {(each["HostIp"], int(each["HostPort"])) for port in bindings.values() for each in port}


def read_labels(project, site):
    output = project.run_compose("exec", "-T", site, "python", "-c", _PRINT_LABELS)
    return list(csv.reader(io.StringIO(output)))


def test_the_demo_runs_behind_its_published_ports(tmp_path):
    with ComposeProject(tmp_path) as project:
        owner = change_owner(project)
        project.start_services()
        assert project.wait_for_exit("study") == 0

        services = project.run_compose("config", "--services").split()
        images = {project.inspect_service(name)["Config"]["Image"] for name in services}
        assert images == {"fedlantern"}
        ports = {name: own for name in services if (own := get_published_ports(project, name))}
        assert {port for _, port in ports.pop("server")} == {8443}
        assert ports == {site: {("127.0.0.1", port)} for site, port in PAGE_PORTS.items()}
        for site, port in PAGE_PORTS.items():
            [address] = project.wait_for_log(site, PAGE_ADDRESS)
            assert address.startswith(f"http://127.0.0.1:{port}/")
            assert httpx.get(address, trust_env=False).is_success
            status = project.run_compose("exec", "-T", site, "fedlantern", "status", "/srv/site")
            assert address in status

        authority = project.run_compose("exec", "-T", "server", "cat", "server/ca.crt")
        context = ssl.create_default_context(cadata=authority)
        gateway = httpx.get("https://127.0.0.1:8443/", verify=context, trust_env=False)
        assert gateway.status_code == 404
        sent = project.run_compose("exec", "-T", "site-a", "cat", "site/sent.log")
        assert "masked" in sent
        assert "weights" not in sent

    run = tmp_path / "runs/compose"
    assert (run.parent.stat().st_uid, run.stat().st_uid) == (owner, owner)
    assert all(file.stat().st_mode & 0o004 for file in run.iterdir())
    last = pd.read_csv(run / "metrics.csv").iloc[-1]
    assert (last["sites"], last["round"]) == (3, 3)
    assert last["accuracy"] > 0.85
    assert "site-c" in (run / "report.html").read_text()


@pytest.mark.parametrize("existing", [False, True], ids=["missing", "private"])
def test_the_run_directory_is_the_users_and_the_image_can_write_in_it(tmp_path, existing):
    run = tmp_path / "runs/second"
    with ComposeProject(tmp_path, FEDLANTERN_RUN="second") as project:
        owner = change_owner(project)
        if existing:
            run.mkdir(mode=0o700, parents=True)
        project.run_compose("run", "--rm", "run-folder")
        project.run_compose("run", "--rm", "--no-deps", "server", "touch", "runs/report.html")
    assert (run.parent.stat().st_uid, run.stat().st_uid) == (owner, owner)
    (run / "report.html").unlink()


def write_study_directory(directory):
    for seed, site in enumerate(PAGE_PORTS):
        table = patients(300, seed)
        table.loc[100:, "outcome"] = None
        (directory / site).mkdir(parents=True)
        table.to_csv(directory / site / "data.csv", index=False)
    study = small_study(classes=["ill", "well"], rounds=2, exchanges=1, enough=1, explain=False)
    (directory / "study.toml").write_text(study.to_toml())
    for path in directory.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)


def label_open_queries(address):
    while row := colleague(address, "next").json().get("row"):
        colleague(address, "label", row=row["name"], label="well").raise_for_status()


def test_a_label_outlives_a_killed_site_and_a_killed_server(tmp_path, page):
    write_study_directory(tmp_path / "input")
    with ComposeProject(tmp_path, "docker-compose.data.yml", FEDLANTERN_STUDY="input") as project:
        project.start_services()
        project.wait_for_log("study", "Waiting for labels from site-a")
        addresses = [project.wait_for_log(site, PAGE_ADDRESS)[0] for site in PAGE_PORTS]
        visit(page, addresses[0], who="Ada")
        page.keyboard.press("1")
        until(lambda: read_labels(project, "site-a") == [["ill", "Ada"]])
        page.close()

        project.crash_service("site-a")
        assert project.wait_for_log("site-a", PAGE_ADDRESS, count=2) == [addresses[0]] * 2

        project.crash_service("server")
        project.wait_for_log("study", "Waiting for labels", count=2)

        def label_until_exit():
            for address in addresses:
                label_open_queries(address)
            return project.get_exit_code("study") is not None

        until(label_until_exit)
        assert project.get_exit_code("study") == 0
        labels = [label for site in PAGE_PORTS for label in read_labels(project, site)]

    assert labels.count(["ill", "Ada"]) == 1
    assert len(labels) == 2 * 3 * 5  # rounds, sites and budget: no query is lost or repeated
    assert pd.read_csv(tmp_path / "runs/compose/metrics.csv")["sites"].tolist() == [3, 3]
