"""What the network can and cannot reach of a real server."""

import http.client
import re
import shutil
import ssl
import stat
import time
from base64 import b64encode
from contextlib import ExitStack, closing
from datetime import datetime, timedelta
from hashlib import sha256
from types import SimpleNamespace

import httpx
import pytest
from cryptography.hazmat.primitives.serialization import load_ssh_private_key
from flwr.app import Message, Metadata
from flwr.supercore.constant import TASK_TOKEN_HEADER
from flwr.supercore.protobuf.translation import PROTOBUF_REQUEST_TYPES
from flwr.superlink.routers.control.router import router as control_routes

from common.protocol.envelope import wrap
from fedlantern.deployment import credentials, node
from fedlantern.deployment.credentials import as_flower_knows_it
from fedlantern.deployment.folders import ServerFolder, SiteFolder
from fedlantern.engines.flower import NODE_KEY_HEADER, supernode
from fedlantern.engines.flower.bundle import PACKAGES
from fedlantern.engines.processes import free_port
from fedlantern.engines.serving import listen, serving
from fedlantern.engines.supervisor import has_ended
from tests.cluster import Cluster, Process, until
from tests.support import FEDLANTERN, ROOT, in_process

pytestmark = pytest.mark.xdist_group("server")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("federation"), ["A", "B"], None, "--demo") as cluster:
        cluster.process = cluster.server()
        cluster.process.says("Listening")
        yield cluster
        family = cluster.process.family()
        assert cluster.process.stop() == 0
        until(lambda: all(map(has_ended, family)))


def post(cluster, path, site=None, method="POST", port=None, **headers):
    if site:
        key = as_flower_knows_it((cluster.folder / site / "node.pub").read_bytes())
        headers[NODE_KEY_HEADER] = b64encode(key).decode()
    trusted = ssl.create_default_context(cafile=cluster.folder / "A/ca.crt")
    trusted.verify_flags |= ssl.VERIFY_X509_STRICT
    connection = http.client.HTTPSConnection("127.0.0.1", port or cluster.port, context=trusted)
    connection.request(method, path, b"", {"content-type": "application/protobuf", **headers})
    return connection.getresponse().status


SPELLINGS = [
    "/v1/fleet/../control/start-run",
    "/v1/fleet/%2e%2e/control/start-run",
    "/v1/fleet/..%2fcontrol%2fstart-run",
    "/v1/fleet/get-run/../../control/start-run",
    "/v1/fleet/get-run;/../../control/start-run",
    "/v1/fleet/get-run?/../../control/start-run",
    "//v1/control/start-run",
    "/V1/CONTROL/start-run",
    "/v1/fleet/register-node",
    "/v1/fleet/unregister-node",
    "/v1/runtime/pull-pending-tasks",
    "/health",
    "/docs",
    "/",
]


@pytest.mark.parametrize("site", [None, "A"], ids=["a stranger", "a site"])
def test_no_other_route_is_reachable(cluster, site):
    paths = [route.path for route in control_routes.routes]
    assert "/v1/control/start-run" in paths
    assert {post(cluster, path, site) for path in paths + SPELLINGS} == {404}
    assert post(cluster, "/health", site, "GET") == 404


def test_a_fleet_route_needs_a_known_key_its_signature_and_a_modest_size(cluster):
    assert post(cluster, "/v1/fleet/pull-messages") == 401
    assert post(cluster, "/v1/fleet/pull-messages", "A") == 401
    assert post(cluster, "/v1/fleet/push-object", "A", **{"content-length": str(2**30)}) == 413


def test_in_a_study_no_port_obeys_without_a_secret_and_no_command_line_shows_one(cluster):
    (cluster.folder / "study.toml").write_text((cluster.folder / "server/study.toml").read_text())
    site, run = cluster.site("A"), cluster.run()
    page = httpx.URL(site.says(r"http://\S+")[0])
    until((cluster.folder / "A/sent.log").exists)  # and the study waits for B
    members = cluster.process, site, run
    server = ServerFolder(cluster.folder / "server")
    local, token = server.recall("control"), server.state("task-token").read_text()

    listening = {address for member in members for address in member.listening()}
    assert listening == {("127.0.0.1", port) for port in (cluster.port, local["port"], page.port)}
    paths = [path for _, path in PROTOBUF_REQUEST_TYPES] + SPELLINGS
    paths += ["/v1/runtime/../control/list-runs", "/v1/runtime/responses"]
    wrong = {"authorization": "Bearer " + "0" * 64, TASK_TOKEN_HEADER: "0" * len(token)}
    for headers in ({}, wrong, dict.fromkeys(wrong, "")):
        assert {post(cluster, path, port=local["port"], **headers) for path in paths} == {401}
    assert {post(cluster, path) for path in paths} == {401, 404}
    assert httpx.get(page.join("/"), trust_env=False).status_code == 403
    right = {"authorization": "Bearer " + local["secret"]}
    assert post(cluster, "/v1/control/list-runs", port=local["port"], **right) == 200

    shown = " ".join(member.command_lines() for member in members)
    assert "flwr-serverapp" in shown
    assert token not in shown
    assert local["secret"] not in shown
    assert stat.S_IMODE(server.state("task-token").parent.stat().st_mode) == 0o700
    assert len(site.family()) == 1

    cluster.process.family()[-1].kill()
    run.ends_with(1)
    run.says("The study's process died")
    assert site.stop() == 0
    assert site.log.read_text().splitlines()[-2].endswith("connected.")


def try_to_connect(folder, on_connect=lambda: 1 / 0):
    """Why it ended. An error ends a connection, in good order."""
    return node.serve_once(SiteFolder(folder), None, None, on_connect)


@pytest.mark.parametrize(
    ("ahead", "told"),
    [
        (100, r"clock is 1\d\d seconds ahead of"),
        (3 * 3_600, "clock is 3 hours ahead of"),
        (-5 * 86_400, "clock is 5 days behind"),
        (-60, node.LOST),  # Flower allows for that, so it connects
    ],
)
def test_a_site_whose_clock_is_off_is_told_by_how_much(cluster, ahead, told, monkeypatch):
    def now(zone):
        return datetime.now(zone) + timedelta(seconds=ahead)

    monkeypatch.setattr(supernode, "datetime", SimpleNamespace(now=now))
    monkeypatch.setattr(node, "time", SimpleNamespace(time=lambda: time.time() + ahead))
    assert re.search(told, try_to_connect(cluster.folder / "B"))


def test_a_clock_from_before_the_certificate_is_not_taken_for_a_wrong_one(tmp_path, monkeypatch):
    later = SimpleNamespace(now=lambda zone: datetime.now(zone) + timedelta(days=31))
    monkeypatch.setattr(credentials, "datetime", later)
    server = ServerFolder(tmp_path / "server")
    with listen("127.0.0.1", 0) as listener:
        where = ["--host", "127.0.0.1", "--port", listener.getsockname()[1], "--out", "."]
        assert in_process(tmp_path, "provision", "--sites", "A", *where)[0] == 0
        with serving(None, listener, server.certificate, server.key):
            assert "clock is at least 30 days behind" in try_to_connect(tmp_path / "A")


def test_a_killed_site_is_back_at_once_but_a_copy_of_its_folder_is_not(cluster, monkeypatch):
    with monkeypatch.context() as killed:
        killed.setattr(supernode.SuperNode, "deactivate", lambda *_: None)
        assert try_to_connect(cluster.folder / "B") == node.LOST
    copy = shutil.copytree(cluster.folder / "B", cluster.folder / "elsewhere/B")
    assert "still counts another connection" in try_to_connect(copy)
    assert try_to_connect(cluster.folder / "B") == node.LOST


@pytest.mark.parametrize("recipient", ["A", "coordinator"])
def test_a_site_can_only_reply_to_messages_that_were_sent_to_it(cluster, recipient):
    site = SiteFolder(cluster.folder / "B")
    roster = ServerFolder(cluster.folder / "server").recall("roster")
    node_ids = {name: int(node_id) for node_id, name in roster.items()} | {"coordinator": 1}
    metadata = Metadata(
        1, "0" * 64, node_ids[recipient], node_ids["B"], "", "", time.time(), 60, "train"
    )
    key = load_ssh_private_key(site.key.read_bytes(), password=None)
    client = supernode.SuperNode(site.server_address, site.authority.read_bytes(), key)
    with (
        closing(client),
        client.connect() as connection,
        pytest.raises(httpx.HTTPStatusError, match=r"403.*push-messages"),
    ):
        connection._push_reply(Message(wrap(b""), metadata=metadata), wrap(b""))


def test_a_site_with_its_own_key_is_refused_then_admitted_then_revoked(cluster):
    def command(*arguments):
        status, out, error = in_process(cluster.folder, *arguments)
        assert status == 0, error
        return out

    before = (cluster.folder / "A/node.key").read_bytes()
    command("provision", "--sites", "A,C", "--out", ".", "--own-keys", "--demo")
    assert not (cluster.folder / "C/node.key").exists()
    command("keygen", "C")
    site = cluster.site("C")
    site.says("does not accept this site's key")

    command("admit", "server", "C", "C/node.pub")
    site.says("connected")
    assert [line.split()[:2] for line in command("status", "server").splitlines()[1:4]] == [
        ["A", "offline"],
        ["B", "offline"],
        ["C", "online"],
    ]

    command("revoke", "server", "C")
    site.says(r"(?s)connected.*does not accept this site's key")
    assert site.stop() == 0
    assert (cluster.folder / "A/node.key").read_bytes() == before


def test_keys_are_for_their_owner_alone(cluster):
    keys = list(cluster.folder.glob("*/*.key"))
    assert len(keys) >= 3
    assert {stat.S_IMODE(key.stat().st_mode) for key in keys} == {0o600}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("server server", "already running"),
        ("server A", "not a server's folder"),
        ("site A --data absent.csv", "absent.csv does not exist"),
        ("provision --sites ../x --out .", "cannot name a site"),
        ("provision --sites D --host elsewhere --out .", "was made for 127.0.0.1"),
        ("admit server D A/node.key", "not a site's public key"),
        ("admit server D A/node.pub", "belongs to A"),
        ("labels export B queries.csv", "No study has reached B"),
    ],
)
def test_mistakes(cluster, arguments, message, monkeypatch):
    monkeypatch.setattr("fedlantern.engines.serving.interrupt_on_terminate", lambda: None)
    status, _, error = in_process(cluster.folder, *arguments.split())
    assert status == 2
    assert message in error


def test_a_site_works_for_other_code_only_once_approved_and_never_runs_it(tmp_path):
    proof, app = tmp_path / "it-ran", tmp_path / "other"
    app.mkdir()
    for package in PACKAGES:
        shutil.copytree(ROOT / package, app / package, ignore=shutil.ignore_patterns("*.pyc"))
    with (app / "client_app/app.py").open("a") as code:
        code.write(f"open({str(proof)!r}, 'w').close()\n")

    with Cluster(tmp_path, ["A"], {}, "--demo") as cluster:
        (tmp_path / "study.toml").write_text((tmp_path / "server/study.toml").read_text())
        cluster.hosts["server"] = ["env", f"PYTHONPATH={app}"]
        cluster.server()
        site, run = cluster.site("A"), cluster.run()
        run.ends_with(2)
        run.says("A: it runs only its own version of Fedlantern")
        digest = site.says(r"Refused a study.*: (\w{64})")[1]
        assert not proof.exists()
        assert not (tmp_path / "A/sent.log").exists()
        assert sha256((tmp_path / "A/refused-bundle.zip").read_bytes()).hexdigest() == digest

        assert site.stop() == 0
        (tmp_path / "A/policy.toml").write_text(f'approved-bundles = ["{digest}"]')
        cluster.site("A")
        cluster.run("--set=rounds=1", "--set=exchanges=1").ends_with(0)
        assert (tmp_path / "A/model/model.safetensors").exists()
        assert not proof.exists()


def test_folders_that_a_release_provisioned_still_connect(tmp_path):
    shutil.unpack_archive(ROOT / "tests/released/db4bb95-federation.tar.xz", tmp_path)
    port = str(free_port())
    for settings in (tmp_path / "server/server.toml", tmp_path / "A/site.toml"):
        settings.write_text(settings.read_text().replace("18443", port))
    server = Process([*FEDLANTERN, "server", tmp_path / "server"], tmp_path / "log")
    with ExitStack() as running:
        running.callback(server.kill_all)
        server.says("Listening")
        assert try_to_connect(tmp_path / "A") == node.LOST
