"""The four heart-disease hospitals as real sites, each in a network namespace, over TLS.

With --kills N it is a soak test: sites, the server and `run` are killed at random, and it fails
unless the study completes with no label lost, asked for twice or counted twice. Needs root.
"""

import math
import random
import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import typer

from benchmarks.datasets import DEFAULT_FOLDER
from common.study import Study
from tests.cluster import Cluster, separate_networks

HOSPITALS = ["cleveland", "hungarian", "switzerland", "va"]
LABELLED_AT_FIRST = 20


def labels_at(cluster: Cluster, sites: list[str]) -> set[tuple]:
    sql = "SELECT row, label FROM labels"
    return {(site, *label) for site in sites for label in cluster.stored(site, sql)}


def survive(cluster: Cluster, sites: list[str], kills: int, seed: int) -> None:
    starters = {"server": cluster.server, "run": lambda: cluster.run("--resume")}
    starters |= {site: lambda site=site: cluster.site(site) for site in sites}
    running = {name: start() for name, start in starters.items()}
    chance, seen, killed = random.Random(seed), set(), 0
    next_kill, after_round = math.inf, 0
    while (status := running["run"].popen.poll()) != 0:
        if status is not None:
            running["run"] = starters["run"]()
        if next_kill == math.inf and cluster.rounds_done() > after_round:
            next_kill = time.monotonic() + chance.uniform(0, 1.5)
        if killed < kills and time.monotonic() > next_kill:
            seen |= labels_at(cluster, sites)
            victim, wholly = chance.choice(list(running)), chance.random() < 0.5
            running[victim].kill_all() if wholly else running[victim].popen.kill()
            running[victim].popen.wait()
            running[victim], killed = starters[victim](), killed + 1
            print(f"kill {killed}: {victim}{' and its children' * wholly}", flush=True)
            # Mostly in a round that is under way, and sometimes while the last victim starts.
            after_round, soon = cluster.rounds_done(), time.monotonic() + chance.uniform(0, 8)
            next_kill = soon if chance.random() < 0.25 else math.inf
        time.sleep(0.1)
    assert killed == kills, f"the study ended after {killed} kills: give it more rounds"
    assert seen <= labels_at(cluster, sites), "a label was lost"


def check_counts(cluster: Cluster, sites: list[str], rounds: int) -> None:
    metrics = pd.read_csv(cluster.folder / "run/metrics.csv")
    assert metrics["round"].tolist() == list(range(1, rounds + 1))
    for site in sites:
        asked = cluster.stored(site, "SELECT row FROM queries ORDER BY row")
        assert asked == cluster.stored(site, "SELECT row FROM history ORDER BY row")
    answered = len(labels_at(cluster, sites))
    assert metrics["labels"].iloc[-1] <= answered + LABELLED_AT_FIRST * len(sites)
    print(metrics.tail(1).to_string(index=False), f"\n{answered} queries answered, each once")


def main(
    data: Path = DEFAULT_FOLDER,
    out: Path = Path("runs/hospitals"),
    rounds: int = 6,
    kills: int = 0,
    seed: int = 0,
) -> None:
    mapping = dict.fromkeys([2, 3, 4], 1)
    study = Study(label="num", classes=["0", "1"], label_map=mapping, rounds=rounds, timeout=90)
    study = study.changed({"exchanges": 1, "budget": 1} if kills else {"exchanges": 2})
    with (
        TemporaryDirectory() as scratch,
        separate_networks(["server", *HOSPITALS]) as hosts,
        Cluster(Path(scratch), HOSPITALS, hosts) as cluster,
    ):
        (cluster.folder / "study.toml").write_text(study.to_toml())
        for name in HOSPITALS:
            rows = pd.read_csv(data / f"heart_disease/{name}.csv", dtype=str)
            cluster.give(name, rows.sample(frac=1, random_state=seed), "num", LABELLED_AT_FIRST)
        started = time.monotonic()
        survive(cluster, HOSPITALS, kills, seed)
        check_counts(cluster, HOSPITALS, rounds)
        shutil.copytree(cluster.folder / "run", out, dirs_exist_ok=True)
    print(f"{time.monotonic() - started:.0f} s. Report: {out / 'report.html'}")


if __name__ == "__main__":
    typer.run(main)
