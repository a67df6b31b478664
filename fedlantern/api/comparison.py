"""Running several contenders over several seeds, on every core, and resumably."""

import inspect
import logging
from collections.abc import Iterable, Mapping
from concurrent.futures import as_completed
from pathlib import Path

import pandas as pd

from client_app.simulation.sites import readable_site_data, simulated_sites
from common.errors import UserError
from common.files import write_atomically
from common.formats.model_folder import STUDY
from common.formats.run_folder import METRICS, REPORT
from common.formats.starting_point import with_inherited_settings
from common.formats.status import is_finished
from common.imports import is_plugin, load_plugin
from common.learning.devices import choose_device
from common.learning.recipe import RARE
from common.limits import cores
from common.strategies import strategy_for
from common.study import Study
from common.study.files import anchored, read_study
from fedlantern.api import learning_curves
from fedlantern.api.provenance import require_same_provenance, write_provenance
from fedlantern.api.references import ALONE, POOLED, reference_curves, with_best_peer
from fedlantern.api.simulation import Engine, run_simulation
from fedlantern.engines.workers import worker_pool
from fedlantern.report import write_curves
from server_app.output.run_folder import checkpoint_to_resume

log = logging.getLogger("fedlantern.compare")

BASELINE = "random"
MOST_ON_A_GPU = 2
WHEN_TO_STOP = ["rounds", "max-labels", "target", "target-score"]


def compare(
    study: Study,
    strategies: list[str],
    seeds: int,
    out: Path,
    engine: Engine,
    score: str | None,
    betas: list[str],
    resume: bool = False,
) -> str:
    """Write comparison.csv and curves.svg to `out`, and return the result in words."""
    study = anchored(study.changed({"cache": study.cache or out}), Path.cwd())
    study = with_inherited_settings(study)
    require_same_provenance(out, study)
    contenders = {name: study.changed({"strategy": name}) for name in [*strategies, BASELINE]}
    strategies_of = {name: strategy_for(own) for name, own in contenders.items()}
    score, notes = score or _fitting_score(study, out), []
    if score not in learning_curves.SCORES:
        raise UserError(f"--score is one of {', '.join(learning_curves.SCORES)}.")
    for name in [name for name in contenders if betas and strategies_of[name].uses_beta]:
        candidates = {f"beta-{beta}": contenders[name].changed({"beta": beta}) for beta in betas}
        folder = out / "validation" / name
        contenders[name] = best_on_validation(candidates, seeds, folder, score, resume)
        notes.append(f"On validation rows, the best beta for {name} is {contenders[name].beta:g}.")

    curves = run_all(contenders, seeds, out, engine, resume, references_for=BASELINE)
    table = learning_curves.table(curves, score, BASELINE)
    write_atomically(out / "comparison.csv", table.to_csv(float_format="%.6g"))
    folders = [out / BASELINE / f"seed-{study.seed + number}" for number in range(seeds)]
    references, peer = with_best_peer(pd.concat(map(reference_curves, folders)), score)
    scored = references.groupby("contender")[score].transform("count") > 0
    both = pd.concat([curves, references[scored]])
    write_curves(
        out / "curves.svg",
        {score.replace("_", " "): learning_curves.mean_curves(both, score)},
        dashed=[POOLED, ALONE],
    )
    text = [
        learning_curves.as_text(learning_curves.table(both, score, BASELINE), score, BASELINE),
        f"{POOLED} is scikit-learn's {peer} on all rows together, asking by its smallest margins.",
        learning_curves.verdict(curves, score),
        *notes,
    ]
    return "\n".join([*text, f"Plot: {out / 'curves.svg'}"])


def best_on_validation(
    candidates: Mapping[str, Study], seeds: int, out: Path, score: str, resume: bool = False
) -> Study:
    """The candidate with the highest curve on rows held out from training, not test rows."""
    trials = {name: study.changed({"validation": True}) for name, study in candidates.items()}
    means = run_all(trials, seeds, out, resume=resume).groupby("contender")[score].mean()
    return candidates[str(means.idxmax())]


def run_all(
    contenders: Mapping[str, Study],
    seeds: int,
    out: Path,
    engine: Engine = "local",
    resume: bool = False,
    references_for: str | None = None,
) -> pd.DataFrame:
    """Every line of every run's metrics. A seed gives all contenders the same split and start."""
    # Explanations do not change the model, so here they would only cost time.
    runs = {
        (name, seed): study.changed({"seed": seed, "explain": False, "threads": 1})
        for number in range(seeds)
        for name, study in contenders.items()
        for seed in [study.seed + number]
    }
    folders = {run: out / run[0] / f"seed-{run[1]}" for run in runs}
    unfinished = [run for run in runs if not _is_finished(runs[run], folders[run], resume)]
    with worker_pool(min(_runs_at_once(runs.values(), engine), len(unfinished) or 1)) as pool:
        jobs = {
            pool.submit(_run, runs[run], folders[run], engine, run[0] == references_for): run
            for run in unfinished
        }
        for done, job in enumerate(as_completed(jobs), start=1):
            job.result()
            log.info("%d/%d  %s, seed %d", done, len(jobs), *jobs[job])
    curves = {run: pd.read_csv(folders[run] / METRICS) for run in runs}
    return pd.concat(curves, names=["contender", "seed"]).reset_index(["contender", "seed"])


def _runs_at_once(studies: Iterable[Study], engine: Engine) -> int:
    """Ray has workers of its own. On a GPU, each process opens a context with its own memory."""
    if engine != "local":
        return 1
    on_gpu = any(choose_device(study.device).type == "cuda" for study in studies)
    return min(cores(), MOST_ON_A_GPU) if on_gpu else cores()


def _is_finished(study: Study, folder: Path, resume: bool) -> bool:
    """Refuses a run with other settings. `resume` lets it stop elsewhere, as in `simulate`."""
    if checkpoint_to_resume(folder, study, resume=True) is None or not (folder / STUDY).exists():
        return False
    for name in filter(is_plugin, [study.strategy, study.aggregation, study.model or ""]):
        source = Path(inspect.getfile(load_plugin(name.partition(":")[0])))
        if source.stat().st_mtime > (folder / STUDY).stat().st_mtime:
            raise UserError(f"{source} has changed since {folder.parent} was made. Delete that.")
    before = read_study(folder / STUDY)
    was, now = before.model_dump(), study.model_dump()
    if changed := [key for key in WHEN_TO_STOP if was[key] != now[key]]:
        if resume:
            return False
        key = changed[0]
        raise UserError(
            f"{folder} holds another run: its '{key}' is {was[key]!r}, not {now[key]!r}. "
            "Add --resume to go on from it, or choose another --out."
        )
    if not ((folder / REPORT).exists() and is_finished(folder)):
        return False
    files = [Path(path) for path in [*study.data, *filter(None, [study.test])]]
    made = (folder / REPORT).stat().st_mtime
    same_files = (before.data, before.test) == (study.data, study.test)
    same_data = same_files and all(file.stat().st_mtime < made for file in files)
    return same_data and len(pd.read_csv(folder / METRICS)) == study.rounds


def _run(study: Study, folder: Path, engine: Engine, with_references: bool) -> None:
    write_provenance(folder, study)
    run_simulation(study, folder, engine, resume=True)
    if with_references:
        reference_curves(folder)


def _fitting_score(study: Study, out: Path) -> str:
    held = readable_site_data(simulated_sites(study, out))
    shares = pd.concat(each.held_out.labels for each in held).value_counts(normalize=True)
    return "average_precision" if len(shares) == 2 and shares.min() < RARE else "accuracy"
