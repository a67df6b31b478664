"""How true a table's prior is to its model: 10 sites, Dirichlet 0.3, 1,000 labels, one seed."""

import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import typer
from scipy.stats import spearmanr

from benchmarks.datasets import DEFAULT_FOLDER, TABLES
from benchmarks.pooled import study_of
from benchmarks.tables import markdown
from client_app.explain.findings import findings_of
from common.formats.model_folder import read_prior
from common.progress import silenced
from fedlantern.api.simulation import run_simulation
from server_app.explain.prior import overlap

ROWS, REPEATS = 1_000, 5


def permutation_importance(run, rows: pd.DataFrame) -> pd.DataFrame:
    """By column: how far shuffling it moves the probabilities, and how many verdicts it turns."""
    random, rows = np.random.default_rng(0), pd.concat([rows] * REPEATS, ignore_index=True)
    before, found = run.predict_proba(rows).to_numpy(), {}
    for name in run.schema.features.names:
        after = run.predict_proba(rows.assign(**{name: random.permutation(rows[name])})).to_numpy()
        found[name] = np.abs(after - before).mean(), (after.argmax(1) != before.argmax(1)).mean()
    return pd.DataFrame(found, ["probabilities", "verdicts"]).T


def main(
    data: Path = DEFAULT_FOLDER, out: Path = Path("runs/priors"), sets: str = ",".join(TABLES)
) -> None:
    lines, out, spent = {}, out.resolve(), []

    def timed(*arguments):
        started, found = time.process_time(), findings_of(*arguments)
        spent.append(time.process_time() - started)
        return found

    for name in sets.split(","):
        study = study_of(name, data, out).changed({"split": "dirichlet:0.3", "threads": 1})
        spent.clear()
        with patch("client_app.round.findings_of", timed), silenced():
            started, run = time.process_time(), run_simulation(study, out / name, "local", False)
            explaining = sum(spent) / (time.process_time() - started)
            noisy = run_simulation(study.changed({"epsilon": 8}), out / f"{name}-8", "local", False)
            importance = permutation_importance(run, pd.read_parquet(study.test)[:ROWS])
        prior, private = (read_prior(each.folder, each.schema) for each in (run, noisy))
        sites, last = pd.read_csv(run.folder / "sites.csv"), run.metrics.iloc[-1]
        lines[name] = {
            **{
                f"rank, {key}": spearmanr(np.abs(prior).sum(0), own)[0]
                for key, own in importance.items()
            },
            **last[["agreement", "edi", "unaligned_edi", "local_edi", "artifact_bytes"]],
            "sites named": sites["differs_on"].count(),
            "shared at epsilon 8": overlap(private, prior),
            "time explaining": explaining,
        }
        print(name, {key: round(value, 4) for key, value in lines[name].items()}, flush=True)
    print(markdown(pd.DataFrame(lines).T.round(4)))


if __name__ == "__main__":
    typer.run(main)
