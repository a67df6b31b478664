"""xFedAlign beside its baselines, in the poster's set-ups, and under poisoning.

Finished runs and their figures in --out are kept.
"""

import json
import math
from concurrent.futures import wait
from pathlib import Path

import numpy as np
import pandas as pd
import typer

from benchmarks.baselines import Bench
from benchmarks.datasets import DEFAULT_FOLDER
from benchmarks.recording import POSTER, Recording, Replay, mean, poster_studies
from benchmarks.tables import markdown
from common.models import top_k
from common.protocol.artifact import compress, expand
from common.record import Array
from common.study import Study
from fedlantern.engines.workers import worker_pool
from server_app.explain import prior

MEASURES = ["accuracy", "edi", "agreement", "top_overlap", "deletion_auc", "insertion_auc"]
POSTERS_K_FOR_TEXT = 320
FEDAVG = {"exchanges": 1, "recipe": "plain"}  # under which local models drift apart
MERGES = ["median", "mean"]
POISONERS, POISON = 0.3, 0.5  # shares of the sites, and of the class's attribution


def measured(replay: Replay) -> dict:
    shared, sent, largest = replay
    tested = [each.faithfulness for _, each in sent if each.faithfulness]
    return {
        "edi": mean(prior.drift(own, shared) for own, _ in sent),
        "agreement": mean(each.agreement for _, each in sent),
        "top_overlap": mean(prior.overlap(own, shared) for own, _ in sent),
        "deletion_auc": mean(each.deletion_auc for each in tested),
        "insertion_auc": mean(each.insertion_auc for each in tested),
        "bytes": largest,
    }


def poisoned(run: Recording, clean: Array, how: str) -> dict:
    """In every round, some sites mix a fixed pattern into the first class, held there or not.

    It is an image's corner, or else the eight features that the clean prior weighs least.
    """
    schema = run.state.agreed
    pattern = np.zeros_like(clean[0])
    if schema.image:
        pattern.reshape(schema.image.patches_a_side, -1)[:4, :4] = 1 / 16
    else:
        least = np.argsort(np.abs(clean[0]), kind="stable")[: min(8, len(pattern) // 4)]
        pattern[least] = 1 / len(least)

    def tamper(number: int, attributions):
        if number < math.ceil(POISONERS * len(run.participants)):
            attributions[0] += POISON * (pattern - attributions[0])
        return expand(compress(attributions, top_k(run.state.study, schema)), clean.shape)

    shared = run.replay({"prior": how}, tamper).prior
    return {"kept": prior.overlap(shared[:1], clean[:1]), "jsd": prior.drift(shared[:1], clean[:1])}


def figures_of(study: Study, folder: Path) -> dict:
    if not (file := folder / "figures.json").exists():
        run = Recording(study, folder / "run")
        bench, default = Bench(run), run.replay({}, thorough=True)
        linear = Recording(
            study.changed({"network": "linear", "explain": False}), folder / "linear"
        )
        figures = {
            "xFedAlign": {"accuracy": run.last_line["accuracy"], **measured(default)},
            "its rows, by `predict --explain`": bench.rows_as_predict_explains_them(),
            "local-xai": bench.local_xai(),
            "fedattr-agg": bench.fedattr_agg(),
            "fed-xai": bench.fed_xai(linear),
            "random ranking": bench.random(),
            "unaligned": measured(run.replay({"alignment": 0}, pooled=False)),
        }
        if study.split != "iid":
            own = Recording(study.changed(FEDAVG), folder / "local", local=True)
            figures["local models"] = {"accuracy": own.last_line["accuracy"]} | measured(
                own.replay({})
            )
            figures["local models, unaligned"] = measured(
                own.replay({"alignment": 0}, pooled=False)
            )
        if study.text:
            changes = {"top_k": POSTERS_K_FOR_TEXT}
            figures[f"k = {POSTERS_K_FOR_TEXT}"] = measured(run.replay(changes))
            figures[f"k = {POSTERS_K_FOR_TEXT}, alignment 1"] = measured(
                run.replay(changes | {"alignment": 1})
            )
        figures |= {how: poisoned(run, default.prior, how) for how in MERGES}
        file.write_text(json.dumps(figures, default=float))
    return json.loads(file.read_text())


def main(
    data: Path = DEFAULT_FOLDER,
    out: Path = Path("runs/poster"),
    sets: str = ",".join(POSTER),
    splits: str = "IID,skewed",
    rows: int | None = None,
    seeds: int | None = None,
) -> None:
    with worker_pool() as pool:
        jobs = {
            case: pool.submit(figures_of, study, out.resolve() / "-".join(map(str, case)))
            for case, study in poster_studies(sets, data, out.resolve(), rows, seeds).items()
            if case[1] in splits
        }
        wait(jobs.values())
    lines = pd.DataFrame(
        {"case": f"{name}, {split}", "method": method, **figures}
        for (name, split, _), job in jobs.items()
        for method, figures in job.result().items()
    ).groupby(["case", "method"], sort=False)
    means = lines.mean().assign(bytes=lines["bytes"].max())
    formats = dict.fromkeys(MEASURES, "{:.3f}") | {"edi": "{:.4f}", "bytes": "{:,.0f}"}
    shown = pd.DataFrame({k: means[k].map(f.format, "ignore") for k, f in formats.items()})
    print(markdown(shown.dropna(how="all").fillna("").reset_index("method")))
    attacked = means["kept"].map("{:.0%}".format) + means["jsd"].map(" ({:.3f})".format)
    print(markdown(attacked.unstack()[MERGES]))


if __name__ == "__main__":
    typer.run(main)
