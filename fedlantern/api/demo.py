"""The demo: beside random labels, with a person at one site, and as files for real sites."""

import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from client_app.simulation.arrivals import CLASSES, RULE, arrivals
from client_app.simulation.sites import SimulatedSource, simulated_sites
from common.errors import UserError
from common.formats.run_folder import SAVED
from common.study import DEMO, Study
from fedlantern.api.simulation import Engine, run_simulation
from fedlantern.engines.local import run_locally
from fedlantern.engines.workers import worker_pool
from fedlantern.report import reporting, write_report
from fedlantern.report.contents import RANDOM_RUN
from server_app.output.run_folder import checkpoint_to_resume

LABELLED_AT_FIRST = 0.25


def run_demo(out: Path, engine: Engine) -> None:
    """And meanwhile the same study with labels chosen at random, which its report draws too."""
    _require_unused(out)
    with worker_pool(1, advice="Try again.") as pool:
        at_random = pool.submit(_run_at_random, out.absolute() / RANDOM_RUN)
        run_simulation(DEMO, out, engine, resume=False)
        at_random.result()
    write_report(out)


def _require_unused(out: Path) -> None:
    if (out / SAVED).exists():
        raise UserError(f"{out} holds another run. Choose another --out.")
    checkpoint_to_resume(out, DEMO, resume=False)


def _run_at_random(out: Path) -> None:
    study = DEMO.changed({"strategy": "random", "explain": False})
    run_locally([site.handle for site in simulated_sites(study, out)], study, out, resume=True)


@contextmanager
def labelled_by_you(out: Path) -> Iterator[None]:
    """Runs the demo, with its first site's queries on the page, which stays up for the block."""
    from fedlantern.engines.serving import listen
    from fedlantern.labelling.page import page_of

    study = DEMO.changed({"rounds": 5, "enough": 1})
    _require_unused(out)
    sites = simulated_sites(study, out)
    yours = sites[0]
    yours.source = SimulatedSource(replace(yours.source.site_data(study), oracle=None), len(sites))
    with page_of(yours, listen("127.0.0.1", 0)) as address:
        print(RULE)
        print(f"You are the oracle of {yours.name}. Labelling page: {address}", flush=True)
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        with reporting(out):
            run_locally([site.handle for site in sites], study, out)
        yield


def write_demo_files(out: Path, sites: list[str]) -> None:
    """For each site, data with most labels blank and the answers; for the server, the study."""
    table = arrivals(len(sites)).reset_index(names="id")
    for site, (_, at_hospital) in zip(sites, table.groupby("hospital", sort=False), strict=True):
        rows = at_hospital.drop(columns="hospital")
        shown = np.arange(len(rows)) < LABELLED_AT_FIRST * len(rows)
        blanked = rows.assign(triage=rows["triage"].where(shown))
        for name, content in {"data.csv": blanked, "answers.csv": rows}.items():
            if not (out / site / name).exists():
                content.to_csv(out / site / name, index=False)
    study = {"id": "id", "classes": CLASSES, "rounds": 3, "exchanges": 2}
    study |= {"label": DEMO.label, "budget": DEMO.budget}
    if not (out / "server/study.toml").exists():
        (out / "server/study.toml").write_text(Study().changed(study).to_toml())
