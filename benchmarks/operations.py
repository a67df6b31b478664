"""Real sites over months: what they cost while they wait, and how soon they are back after a kill.

With --sites N: a round over that many, each in a network namespace, on a bad line. Needs root.
"""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import typer

from benchmarks.lone_site import made_up_table
from common.study import Study
from tests.cluster import Cluster, Process, separate_networks, until

ROWS, WATCHED_SECONDS = 1_500, 30
DELAY, LOSS = 0.025, 0.01  # each way
STUDY = Study(label="label", quorum=1)


def prepare(cluster: Cluster, names: list[str], study: Study) -> None:
    (cluster.folder / "study.toml").write_text(study.to_toml())
    rows = made_up_table(ROWS * len(names), 30)
    for number, name in enumerate(names):
        cluster.give(name, rows[number :: len(names)], "label", labelled=100)


def share_of_a_core(processes: list[Process]) -> str:
    family = [each for process in processes for each in process.family()]
    before = sum(sum(each.cpu_times()[:4]) for each in family)
    time.sleep(WATCHED_SECONDS)
    return f"{(sum(sum(each.cpu_times()[:4]) for each in family) - before) / WATCHED_SECONDS:.1%}"


def waiting(cluster: Cluster, names: list[str]) -> None:
    prepare(cluster, names, STUDY)
    sites = [cluster.site(name, answers=False) for name in names]
    running = [cluster.server(), *sites]
    for site in sites:
        site.says("connected")
    print("Idle:", share_of_a_core(running), "of a core")
    running.append(cluster.run())
    running[-1].says("Waiting for labels")
    time.sleep(60)
    print("A minute into waiting for labels:", share_of_a_core(running), "of a core")


def restarts(cluster: Cluster, names: list[str]) -> None:
    prepare(cluster, names, STUDY.changed({"rounds": 500, "budget": 2}))
    starters = {name: lambda name=name: cluster.site(name) for name in names}
    starters |= {"server": cluster.server, "run": lambda: cluster.run("--resume")}
    running = {name: start() for name, start in starters.items()}
    until(lambda: cluster.rounds_done() >= 2)
    print("A round:", pd.read_csv(cluster.folder / "run/metrics.csv")["seconds"].iloc[-1], "s")
    for victims in [names[0]], ["server", "run"], ["run"]:
        for name in victims:
            running[name].kill_all()
        killed = time.monotonic()
        running |= {name: starters[name]() for name in victims}
        if victims == ["run"]:  # The study goes on meanwhile.
            running["run"].says("still going")
        time.sleep(1)
        done = cluster.rounds_done()
        until(lambda done=done: cluster.rounds_done() > done)
        print(f"From a kill of {victims[0]} to a round's end: {time.monotonic() - killed:.1f} s")


def on_a_bad_line(folder: Path, count: int) -> None:
    names = [f"s{number}" for number in range(count)]
    with separate_networks(["server", *names]) as hosts, Cluster(folder, names, hosts) as cluster:
        hub = hosts["server"][-1].removesuffix("-server")
        commands = [
            f"-n {hub} link add near up type veth peer name far",
            f"-n {hub} link set far master switch up",
            f"-n {hub} link set port1 nomaster",
            *(f"-n {host[-1]} link set eth0 gso_max_segs 1" for host in hosts.values()),
        ]
        for command in commands:
            subprocess.run(["ip", *command.split()], check=True)
        cable = [sys.executable, Path(__file__).with_name("lossy_link.py"), "port1", "near"]
        link = Process(["ip", "netns", "exec", hub, *cable, DELAY, LOSS], folder / "link.log")
        cluster.callback(link.kill_all)
        prepare(cluster, names, STUDY.changed({"rounds": 4}))
        cluster.server()
        sites = [cluster.site(name) for name in names]
        cluster.run().ends_with(0)
        memory = [site.family()[0].memory_full_info() for site in sites]
    seconds = pd.read_csv(folder / "run/metrics.csv")["seconds"][1:].median()
    resident, own = (max(getattr(each, kind) for each in memory) / 1e9 for kind in ("rss", "uss"))
    print(f"A round: {seconds:.1f} s. A site: {resident:.2f} GB, of which {own:.2f} are unshared")


def main(sites: int = 0) -> None:
    with TemporaryDirectory() as scratch:
        if sites:
            on_a_bad_line(Path(scratch), sites)
        for measure in [] if sites else [waiting, restarts]:
            with Cluster(Path(scratch, measure.__name__), names := list("ABC")) as cluster:
                measure(cluster, names)


if __name__ == "__main__":
    typer.run(main)
