"""Seconds for each command that people wait for, on small and on large made-up data."""

import subprocess
import time
import timeit
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import typer

import fedlantern
from benchmarks.bytecode import compile_source
from benchmarks.lone_site import made_up
from benchmarks.tables import markdown
from client_app.data.own_data import OwnData
from client_app.privacy.policy import Policy
from client_app.site import Site
from common.study import Study
from fedlantern.deployment.folders import SiteFolder
from fedlantern.deployment.provisioning import provision
from tests.support import FEDLANTERN, open_queries_at

SIZES = {"table": (1_000, 200_000), "text": (300, 3_000), "image": (300, 3_000)}


def seconds(*arguments) -> float:
    started = time.monotonic()
    command = [*FEDLANTERN, *map(str, arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return round(time.monotonic() - started, 2)


def label_import(rows: pd.DataFrame, study: Study, folder: Path) -> float:
    provision(folder, ["a"], "localhost", None, own_keys=False)
    pool, sheet = folder / "pool.csv", folder / "queries.csv"
    rows.assign(label=rows["label"].astype(str).where(rows.index < 100)).to_csv(pool, index=False)
    SiteFolder(folder / "a").remember("data", str(pool))
    site = Site("a", OwnData(pool), folder / "a", Policy(require_secure_aggregation=False))
    open_queries_at(site, study.changed({"rounds": 1, "budget": 200}), folder / "asked")
    seconds("labels", "export", folder / "a", sheet)
    pd.read_csv(sheet).assign(label=rows["label"][0]).to_csv(sheet, index=False)
    return seconds("labels", "import", folder / "a", sheet)


def one_row(run: Path, file: Path) -> float:
    row = pd.read_csv(file, nrows=1) if file.suffix == ".csv" else np.load(file)["x_train"][:1]
    model = fedlantern.load(run)
    return 1_000 * np.median(timeit.repeat(lambda: model.predict(row), repeat=21, number=1))


def commands_on(kind: str, rows: int, folder: Path) -> dict[str, float]:
    folder.mkdir()
    found = {}
    file, settings = made_up(kind, rows, folder, columns=30)
    if isinstance(file, pd.DataFrame):
        found["import 200 labels"] = label_import(file, Study(**settings), folder)
        file.to_csv(folder / "data.csv", index=False)
        file = folder / "data.csv"
    (folder / "study.toml").write_text(Study(rounds=3).changed(settings).to_toml())
    study, run = ("--study", folder / "study.toml"), folder / "run"
    maps = ["--heat-maps", folder / "maps"] * (kind == "image")
    export = "onnx" if kind == "table" else "mlflow"
    return {
        "check": seconds("check", file, *study),
        "simulate, 3 rounds": seconds("simulate", file, *study, "--out", run),
        "predict": seconds("predict", run, file),
        "predict --explain": seconds("predict", run, file, "--explain", *maps),
        "evaluate": seconds("evaluate", run, file, "--out", folder / "scored"),
        "export": seconds("export", run, "--format", export, "--out", folder / "exported"),
        "report": seconds("report", run),
        "compare, 4 runs": seconds(
            "compare", file, *study, "--strategies=fed-mads", "--seeds=2", "--out", folder / "two"
        ),
        "one row in Python, ms": one_row(run, file),
    } | found


def main(kinds: str = ",".join(SIZES)) -> None:
    compile_source()
    with TemporaryDirectory() as scratch:
        print("--help", min(seconds("--help") for _ in range(3)), "s")
        print("demo", seconds("demo", "--out", Path(scratch) / "demo"), "s", flush=True)
        for kind in kinds.split(","):
            table = {
                f"{kind}, {rows:,} rows": commands_on(kind, rows, Path(scratch) / f"{kind}-{rows}")
                for rows in SIZES[kind]
            }
            print(markdown(pd.DataFrame(table).T.round(1).astype(object).fillna("")), flush=True)


if __name__ == "__main__":
    typer.run(main)
