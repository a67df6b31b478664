"""Time and peak memory at one and at ten times the rows, the sites and the rounds.

With --ray it starts Ray, so run it in a network namespace: see benchmarks/README.md.
"""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import psutil
import pyarrow as pa
import typer
from pyarrow import csv

from benchmarks.datasets import DEFAULT_FOLDER, prepare
from benchmarks.lone_site import made_up_table

# A deployed site's own file and hold-out, with the coordinator in the same process.
_REAL_SITE = """
import sys
from pathlib import Path
from client_app.data.own_data import OwnData
from client_app.privacy.policy import Policy
from client_app.site import Site
from common.study import Study
from fedlantern.engines.local import run_locally

file, out = map(Path, sys.argv[1:])
policy = Policy(require_secure_aggregation=False)
site = Site("a", OwnData(file, function="builtins:bool"), out / "site", policy)
run_locally([site.handle], Study(label="label", rounds=2, label_map={"True": "yes"}), out)
"""


def measured(*arguments) -> str:
    """Seconds, and the peak memory of the command's own process: not its forks', nor Ray's."""
    started, peak = time.monotonic(), 0
    process = psutil.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak = int(status.partition("VmHWM:")[2].split()[0]) if "VmHWM" in status else peak
        time.sleep(0.02)
    assert process.returncode == 0, arguments
    return f"{time.monotonic() - started:.1f} s, {peak * 1024 / 1e9:.2f} GB"


def by_rows(scratch: Path) -> None:
    for rows in (100_000, 1_000_000):
        table = made_up_table(rows, 100)
        table["label"] = table["label"].where(table.index < 1_000)
        table.to_parquet(scratch / "rows.parquet")
        csv.write_csv(pa.Table.from_pandas(table), scratch / "rows.csv")
        for kind in ("csv", "parquet"):
            cost = measured("-c", _REAL_SITE, scratch / f"rows.{kind}", scratch / f"{kind}-{rows}")
            print(f"{rows:,} rows of 100 columns, {kind}: {cost}", flush=True)


def simulated(file: Path, out: Path, *options) -> tuple[str, pd.Series]:
    cost = measured("-m", "fedlantern", "simulate", file, "--label=income", "--out", out, *options)
    return cost, pd.read_csv(out / "metrics.csv")["seconds"]


def main(data: Path = DEFAULT_FOLDER, parts: str = "rows,sites,rounds", ray: bool = False) -> None:
    with TemporaryDirectory() as name:
        scratch = Path(name)
        [adult] = prepare("adult", data, scratch)["data"]
        if "rows" in parts:
            by_rows(scratch)
        for engine in ["local", "flower"][: 1 + ray] if "sites" in parts else []:
            for sites in (13, 128):
                options = "--sites", sites, "--rounds=3", "--engine", engine
                cost, seconds = simulated(adult, scratch / f"{engine}-{sites}", *options)
                print(
                    f"{sites} sites, {engine}: {cost}; a round {seconds[1:].mean():.2f} s",
                    flush=True,
                )
        for rounds in (100, 1_000) if "rounds" in parts else []:
            options = "--sites=2", "--budget=1", "--rounds", rounds, "--set=exchanges=1"
            cost, seconds = simulated(adult, scratch / f"rounds-{rounds}", *options)
            first, last = (1e3 * part.median() for part in (seconds[:50], seconds[-50:]))
            print(
                f"{rounds} rounds: {cost}; a round {first:.0f} ms at first, {last:.0f} ms at last"
            )


if __name__ == "__main__":
    typer.run(main)
