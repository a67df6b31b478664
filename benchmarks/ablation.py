"""What each guard and each part of the recipe is worth: the default without it, on validation rows.

Finished runs in --out are kept.
"""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import typer

from benchmarks.datasets import DEFAULT_FOLDER, prepare
from benchmarks.labels import PROTOCOL, SPLITS, score_of
from benchmarks.tables import markdown
from common import models
from common.formats.status import is_finished
from common.strategies import STRATEGIES
from common.study import Study
from fedlantern.api import learning_curves
from fedlantern.api.simulation import run_simulation
from fedlantern.engines.workers import worker_pool

FED_MADS = "common.strategies.fed_mads"


def recipes_with(**changes):
    tuned = models._tuned
    return patch.object(models, "_tuned", lambda *arguments: replace(tuned(*arguments), **changes))


WITHOUT = {
    "nothing": nullcontext(),
    "shortlist": patch(f"{FED_MADS}.without_near_copies", lambda pool, *_: pool.candidates),
    "Fed-MADS ranking": patch(f"{FED_MADS}.SHORTLIST", 1),
    "shared budget": patch.dict(
        "common.strategies.STRATEGIES",  # by name, or a worker would patch its own copy
        {"fed-mads": replace(STRATEGIES["fed-mads"], shortlist=None)},
    ),
    "cold start": patch(f"{FED_MADS}._search_budget", lambda pool, budget: 0),
    "drift correction": recipes_with(drift_correction=False),
    "server momentum": recipes_with(server_momentum=0),
    "weight decay": recipes_with(prior_precision=0),
    "falling rate": recipes_with(final_rate=1),
    "input dropout": recipes_with(input_dropout=0),
    "higher first rate": recipes_with(rate_boost_until=0),
    "pseudo-labels": recipes_with(pseudo_labels=0),
    "random shifts": recipes_with(shift=0),
}
EVERYWHERE = ["shortlist", "Fed-MADS ranking", "shared budget", "drift correction"]
EVERYWHERE += ["server momentum", "weight decay", "falling rate"]
CASES = {  # seeds, and the parts that apply
    ("adult", "skewed"): (5, EVERYWHERE),
    ("ag-news", "skewed"): (
        3,
        [*EVERYWHERE, "input dropout", "higher first rate", "pseudo-labels"],
    ),
    ("credit-card", "IID"): (3, ["cold start", "input dropout"]),
    ("mnist", "skewed"): (3, ["random shifts"]),
}
FIRST_SEED = 100  # others than those of the reported runs


def curve(study: Study, part: str, folder: Path) -> pd.DataFrame:
    if not is_finished(folder):
        with WITHOUT[part]:
            run_simulation(study, folder, "local", resume=True)
    return pd.read_csv(folder / "metrics.csv").assign(contender=part, seed=study.seed)


def main(
    data: Path = DEFAULT_FOLDER,
    out: Path = Path("runs/ablation"),
    sets: str = ",".join(name for name, _ in CASES),
) -> None:
    columns = {}
    for name, split in (case for case in CASES if case[0] in sets.split(",")):
        seeds, parts = CASES[name, split]
        protocol, out = PROTOCOL[name], out.resolve()
        study = Study(sites=10, split=SPLITS[split], validation=True, explain=False, threads=1)
        study = study.changed({"encoder": "none"})
        study = study.changed(prepare(name, data, out / "data", rows=protocol.rows))
        with worker_pool() as pool:
            jobs = [
                pool.submit(curve, run, part, out / name / part / str(seed))
                for seed in range(FIRST_SEED, FIRST_SEED + seeds)
                for run in [study.changed(protocol.changes | {"seed": seed})]
                for part in ["nothing", *parts]
            ]
            curves = pd.concat(job.result() for job in jobs)
        lines = 100 * learning_curves.table(curves, score_of(name), "nothing").loc[parts]
        columns[f"{name}, {split}"] = {
            part: f"{line['gain']:+.1f} ± {line['gain_margin']:.1f}".removesuffix(" ± nan")
            for part, line in lines.iterrows()
        }
    print(markdown(pd.DataFrame(columns).fillna("")))


if __name__ == "__main__":
    typer.run(main)
