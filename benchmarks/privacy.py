"""What the protections cost, and what they stop. It reuses the runs of benchmarks.explanations."""

from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd
import typer

from benchmarks.datasets import DEFAULT_FOLDER, prepare
from benchmarks.labels import PERCEPTRON
from benchmarks.recording import Recording, poster_studies
from benchmarks.tables import markdown
from client_app.explain.private_artifacts import attributions_from, row_sums, running_mean
from client_app.privacy.ledger import allowance, noise
from client_app.simulation.sites import simulated_sites
from common.errors import RunFailedError
from common.models import top_k
from common.protocol.artifact import compress, expand
from common.protocol.replies import Update
from common.protocol.statistics.vectors import Amount
from common.study import Study
from fedlantern.engines.workers import worker_pool
from server_app.explain import prior
from server_app.explain.reviews import reviews
from tests.support import run_sites, tampered

DRAWS = 5
FORGERIES = {"none": 1, "scaled by 10": 10, "flipped": -1, "flipped and scaled": -10}


def features_kept(study: Study, folder: Path) -> dict:
    """The last round's private prior, beside the same without noise and beside the default one.

    `benchmarks.priors` has that of tables.
    """
    run = Recording(study, folder)
    rows = {
        str(n): len(participant.training.data) for n, participant in enumerate(run.participants)
    }
    review_for, k = reviews(run.state, rows, thorough=False), top_k(study, run.state.agreed)
    schema, by_round = run.state.agreed, []
    for round_ in range(1, study.rounds + 1):
        run.load(round_)
        pairs = zip(rows, run.participants, strict=True)
        by_round.append([row_sums(each.training, review_for[n]) for n, each in pairs])

    def merged(sigma: float):
        """Without noise, it is of the last round alone."""
        own = []
        for sums in zip(*by_round[0 if sigma else -1 :], strict=True):
            noisy = (Amount(each + sigma * noise(each.shape), sigma**2) for each in sums)
            mean = reduce(running_mean, noisy)
            own.append(attributions_from(mean.values, mean.noise, schema, study.min_count))
        return prior.merge([expand(compress(each, k), each.shape) for each in own], None, study)

    def kept(noisy, reference) -> float:
        """A class that the noise silences has kept nothing."""
        shares = [
            prior.overlap(a[None], b[None]) or 0 for a, b in zip(noisy, reference, strict=True)
        ]
        return np.mean(shares)

    figures, clean, default = {}, merged(0), run.replay({}).prior
    for epsilon in (8, 1):
        sigma = (study.rounds / allowance(epsilon, study.delta)) ** 0.5
        priors = [merged(sigma) for _ in range(DRAWS)]
        figures[f"epsilon {epsilon}"] = np.mean([kept(each, clean) for each in priors])
        figures[f"epsilon {epsilon}, of the default prior's"] = np.mean(
            [kept(each, default) for each in priors]
        )
    return figures


def under_forgery(study: Study, factor: float, folder: Path) -> float:
    """Two sites multiply the change in their weights."""

    def forge(request, reply):
        if isinstance(reply, Update) and reply.weights:
            start = request.weights.parameters
            forged = {"parameters": start + factor * (reply.weights.parameters - start)}
            return reply.model_copy(update={"weights": reply.weights.model_copy(update=forged)})
        return None

    handlers = [site.handle for site in simulated_sites(study, folder)]
    handlers[:2] = [tampered(each, forge) for each in handlers[:2]]
    try:
        return run_sites(handlers, study, folder, resume=True)["accuracy"].iloc[-1]
    except RunFailedError:
        return np.nan


def show(jobs: dict) -> None:
    """The mean over the seeds, which are the last part of each key."""
    lines = pd.DataFrame([job.result() for job in jobs.values()], [", ".join(k[:-1]) for k in jobs])
    print(markdown(lines.groupby(level=0, sort=False).mean().round(3)), flush=True)


def main(
    data: Path = DEFAULT_FOLDER,
    out: Path = Path("runs/poster"),
    parts: str = "noise,forgery",
) -> None:
    out = out.resolve()
    adult = Study(threads=1).changed(prepare("adult", data, out / "data"))
    with worker_pool() as pool:
        if "noise" in parts:
            show(
                {
                    case: pool.submit(features_kept, study, out / "-".join(map(str, case)) / "run")
                    for case, study in poster_studies("mnist", data, out).items()
                }
            )
        if "forgery" in parts:
            standard = adult.changed({"sites": 10, "explain": False} | PERCEPTRON)
            jobs = {
                (forgery, how, seed): pool.submit(
                    under_forgery,
                    standard.changed({"aggregation": how, "seed": seed}),
                    factor,
                    out / "forgery" / f"{forgery}-{how}-{seed}",
                )
                for forgery, factor in FORGERIES.items()
                for how in ("mean", "median", "trimmed-mean")
                for seed in range(2)
            }
            accuracy = pd.Series({case: job.result() for case, job in jobs.items()})
            means = accuracy.groupby(level=[0, 1]).mean(skipna=False).round(3).unstack()
            print(markdown(means.loc[list(FORGERIES)].astype(object).fillna("diverges")))


if __name__ == "__main__":
    typer.run(main)
