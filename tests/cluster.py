"""Real servers and sites as processes, on loopback or each in a network namespace of its own."""

import re
import subprocess
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress

import psutil

from fedlantern.engines.processes import flower_process, free_port
from tests.support import FEDLANTERN, ROOT, in_process, query


def until(condition):
    """No clock: a busy machine is only slower, and the test's own time limit ends a hang."""
    while not (result := condition()):
        time.sleep(0.2)
    return result


# Records and stops each look-up or connection that is not for the test's own addresses.
_WATCHING = """
import pathlib, sys

def watch(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in ("localhost", "127.0.0.1", "::1", "server", "10.77.0.1"):
        with pathlib.Path(__file__).with_name("calls").open("a") as calls:
            print(host, *sys.orig_argv, file=calls)
        raise OSError("outside")

sys.addaudithook(watch)
"""


@contextmanager
def no_outside_calls(folder):
    """Gives a PYTHONPATH, and fails if a Python that has it tries an outside connection."""
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(_WATCHING)
    (folder / "calls").touch()
    yield f"{folder}:{ROOT}"
    assert not (calls := (folder / "calls").read_text()), calls


class Process:
    def __init__(self, command, log, **options):
        self.log = log
        with log.open("w") as output:
            self.popen = subprocess.Popen(
                [*map(str, command)], stdout=output, stderr=subprocess.STDOUT, **options
            )

    def says(self, pattern, after=0):
        def found():
            running = self.popen.poll() is None
            match = re.search(pattern, self.log.read_text()[after:])
            assert match or running, self.log.read_text()
            return match

        return until(found)

    def family(self):
        if self.popen.poll() is not None:
            return []
        own = psutil.Process(self.popen.pid)
        return [own, *own.children(recursive=True)]

    def listening(self):
        """The addresses at which it and its descendants listen."""
        addresses = set()
        for process in self.family():
            with suppress(psutil.NoSuchProcess):
                sockets = process.net_connections("inet")
                addresses |= {each.laddr for each in sockets if each.status == psutil.CONN_LISTEN}
        return {(host.removeprefix("::ffff:"), port) for host, port in addresses}

    def command_lines(self):
        """What any user of the machine can read."""
        words = []
        for process in self.family():
            with suppress(psutil.NoSuchProcess):
                words += process.cmdline()
        return " ".join(words)

    def kill_all(self):
        """As a power cut would."""
        for process in self.family():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.popen.wait()

    def stop(self):
        self.popen.terminate()
        return self.popen.wait()

    def ends_with(self, status):
        assert self.popen.wait() == status, self.log.read_text()


class Cluster(ExitStack):
    """A provisioned federation in `folder`. `hosts` gives each member's command prefix.

    With no `sites`, `folder` holds one already.
    """

    def __init__(self, folder, sites, hosts=None, *options):
        super().__init__()
        self.folder, self.hosts, self.port = folder, hosts or {}, free_port()
        if not sites:
            return
        address = SERVER_ADDRESS if hosts else "127.0.0.1"
        where = ["--host", address, "--port", self.port, "--out", folder]
        provision = ["provision", "--sites", ",".join(sites), *where, *options]
        status, _, error = in_process(folder.parent, *provision)
        assert status == 0, error

    def start(self, host, *arguments):
        log = self.folder / f"{host}-{arguments[0]}-{time.monotonic_ns()}.log"
        process = Process(
            [*self.hosts.get(host, []), *FEDLANTERN, *arguments], log, cwd=self.folder
        )
        self.callback(process.kill_all)
        return process

    def server(self):
        return self.start("server", "server", "server")

    def site(self, name, *options, answers=True):
        oracle = ["--answers", f"{name}/answers.csv"] if answers else []
        return self.start(name, "site", name, "--data", f"{name}/data.csv", *oracle, *options)

    def stock_supernode(self, name, more_config=""):
        site = self.folder / name
        command = [
            *("flower-supernode", "--superlink", f"127.0.0.1:{self.port}", "--port", free_port()),
            *("--root-certificates", site / "ca.crt"),
            *("--auth-supernode-private-key", site / "node.key", "--node-config"),
            f'data="{site}/data.csv" folder="{site}" {more_config}',
        ]
        environment = {"FLWR_HOME": site / "home", "FLWR_SUPEREXEC_TASK_POLL_INTERVAL": 0.25}
        self.enter_context(flower_process(command, site / "node.log", environment))

    def run(self, *options):
        return self.start("server", "run", "server", "--study=study.toml", "--out=run", *options)

    def give(self, site, rows, label, labelled):
        rows.to_csv(self.folder / site / "answers.csv", index=False)
        blanked = rows.astype({label: object})
        blanked.iloc[labelled:, blanked.columns.get_loc(label)] = None
        blanked.to_csv(self.folder / site / "data.csv", index=False)

    def rounds_done(self):
        file = self.folder / "run/metrics.csv"
        return len(file.read_text().splitlines()[1:]) if file.exists() else 0

    def stored(self, site, sql):
        store = self.folder / site / "store.sqlite"
        has_tables = store.exists() and query(store, "PRAGMA user_version") != [(0,)]
        return query(store, sql) if has_tables else []


SERVER_ADDRESS = "10.77.0.1"


@contextmanager
def separate_networks(names):
    """A namespace for each name, joined by a bridge that leads nowhere else. The first has
    SERVER_ADDRESS. Gives the command prefix of each."""
    hub = f"fl-{uuid.uuid4().hex[:8]}"

    def ip(command):
        subprocess.run(["ip", *command.split()], check=True)

    with ExitStack() as made:
        for space in [hub, *(f"{hub}-{name}" for name in names)]:
            ip(f"netns add {space}")
            made.callback(ip, f"netns delete {space}")
        ip(f"-n {hub} link add name switch up type bridge")
        for number, name in enumerate(names, start=1):
            ip(f"-n {hub} link add port{number} type veth peer name eth0 netns {hub}-{name}")
            ip(f"-n {hub} link set port{number} master switch up")
            ip(f"-n {hub}-{name} address add 10.77.0.{number}/24 dev eth0")
            ip(f"-n {hub}-{name} link set eth0 up")
            ip(f"-n {hub}-{name} link set lo up")
        yield {name: ["ip", "netns", "exec", f"{hub}-{name}"] for name in names}
