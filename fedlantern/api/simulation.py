"""Running a study on one machine."""

import logging
from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import pandas as pd

from client_app.privacy.ledger import require_accountant
from client_app.simulation.sites import (
    readable_site_data,
    record_subject_columns,
    require_simulation_settings,
    simulated_sites,
)
from client_app.simulation.split_record import compute_fingerprint
from client_app.site import Site
from client_app.training.dp_sgd import require_opacus
from common.errors import UserError
from common.files import write_atomically
from common.formats.run_folder import FINGERPRINT, SITE_NOTICES, SPLIT_VERSION, has_first_split
from common.formats.starting_point import with_inherited_settings
from common.learning.devices import choose_device
from common.modalities.image.manifest import portable_cells
from common.modalities.table.column_kinds import names_people
from common.modalities.table.parsing.tables import Source
from common.progress import warnings_logged
from common.strategies import strategy_for
from common.study import Study
from common.study.data import DataSettings
from common.study.files import anchored, read_study
from fedlantern.api.label_types import keep_label_type
from fedlantern.api.trained import Run, load
from fedlantern.engines.multicore import run_on_all_cores
from fedlantern.report import reporting
from fedlantern.tracking import tracked
from server_app.output.run_folder import checkpoint_to_resume

log = logging.getLogger("fedlantern.simulation")

Data = str | Path | pd.DataFrame
Engine = Literal["local", "flower"]


def simulate(
    data: Data | Sequence[Data] = (),
    label: str | None = None,
    *,
    out: str | Path,
    test: Data | None = None,
    study: str | Path | None = None,
    engine: Engine = "local",
    resume: bool = False,
    **settings: object,
) -> Run:
    """Run a study over simulated sites, write its run folder, and return the result.

    `data` is one data frame or path, to be split over the sites, or a list with one for each site.
    `settings` are those of docs/settings.md, with `_` for `-`; they override the `study` file.
    """
    chosen, sources, held_out = resolve_arguments(data, label, test, study, settings)
    return run_simulation(chosen, Path(out), engine, resume, sources, held_out)


def resolve_arguments(
    data: Data | Sequence[Data],
    label: str | None,
    test: Data | None,
    study: str | Path | None,
    settings: dict[str, object],
) -> tuple[Study, list[Source], pd.DataFrame | None]:
    """From the arguments of `simulate`: the study, its data sources, and an in-memory test set."""
    for key in ("strategy", "aggregation"):
        if not isinstance(settings.get(key, ""), str):
            raise UserError(
                f'Name your own {key} as "module:name", so that every site can load it.'
            )
    given = [data] if isinstance(data, str | Path | pd.DataFrame) else list(data)
    sources: list[Source] = [
        each if isinstance(each, pd.DataFrame) else Path(each) for each in given
    ]
    changes = settings | ({"label": label} if label else {})
    if sources:
        changes["data"] = sources if all(isinstance(each, Path) for each in sources) else []
    if test is not None:
        changes["test"] = None if isinstance(test, pd.DataFrame) else test
    chosen = (read_study(Path(study)) if study else Study()).changed(changes)
    frames = [each for each in sources if isinstance(each, pd.DataFrame)]
    coded = {
        str(name)
        for frame in frames
        for name, column in frame.select_dtypes("category").items()
        if not names_people(str(name), column.cat.categories, len(column))
    }
    chosen = chosen.changed({"categorical": sorted(coded | set(chosen.categorical))})
    if not (sources or chosen.data):
        raise UserError("Name the data to simulate with.")
    return chosen, sources, test if isinstance(test, pd.DataFrame) else None


def run_simulation(
    study: Study,
    out: Path,
    engine: Engine,
    resume: bool,
    sources: Sequence[Source] = (),
    test: pd.DataFrame | None = None,
    workers: Sequence[Executor] = (),
) -> Run:
    if engine not in ("local", "flower"):
        raise UserError(f"The engine is 'local' or 'flower', not '{engine}'.")
    study, out = anchored(study, Path.cwd()), out.absolute()
    study = with_inherited_settings(study, out if resume else None)
    choose_device(study.device)
    strategy_for(study)
    if study.epsilon:
        require_accountant()
    if study.dp_sgd:
        require_opacus()
    resuming = checkpoint_to_resume(out, study, resume) is not None
    require_simulation_settings(study, out, sources, on_flower=engine == "flower")
    if not resuming and has_first_split(out):
        (out / FINGERPRINT).unlink()
    with warnings_logged() as notices:
        sites = simulated_sites(study, out, sources, test)
    _require_same_data(study, sites, out, resuming)
    if not resuming:
        write_atomically(out / SITE_NOTICES, "".join(f"0\t{each}\n" for each in notices))
    with tracked(study, out), reporting(out):
        if engine == "local":
            run_on_all_cores(sites, study, out, resume, workers)
        else:
            from fedlantern.engines.flower.bundle import build_bundle
            from fedlantern.engines.ray import run_on_ray

            with TemporaryDirectory() as scratch:
                file = Path(scratch) / "study.toml"
                file.write_text(
                    _with_frames_on_disk(study, sources, test, file.parent).to_toml(), "utf-8"
                )
                config = {"study": str(file), "out": str(out)}
                run_on_ray(len(sites), {**config, "resume": resume}, build_bundle())
        keep_label_type(out, sources or map(Path, study.data))
    return load(out, model=study.model)


def _require_same_data(study: DataSettings, sites: list[Site], out: Path, resuming: bool) -> None:
    """Data may move between a run and its resumption, but it may not change."""
    digest = compute_fingerprint(study, readable_site_data(sites))
    file, fingerprint = out / FINGERPRINT, SPLIT_VERSION + digest
    if has_first_split(out):
        fingerprint = digest
        log.warning(
            "This run keeps the split that it began with, in which copies of a row, or one "
            "person's rows, may be on both sides. A new run keeps them together."
        )
    if resuming and file.exists() and file.read_text() != fingerprint:
        raise UserError(f"{out} holds another run: it was made from other data.")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, fingerprint)
        record_subject_columns(sites, out)
    except OSError as error:
        raise UserError(f"Cannot write to {out}: {error.strerror}.") from None


def _with_frames_on_disk(
    study: Study, sources: Sequence[Source], test: pd.DataFrame | None, folder: Path
) -> Study:
    """Ray's workers are other processes, so they need files."""

    def path_of(source: Source, name: str) -> Path:
        if isinstance(source, Path):
            return source.resolve()
        portable_cells(source, study).to_parquet(folder / f"{name}.parquet")
        return folder / f"{name}.parquet"

    data = [path_of(source, f"site-{n}") for n, source in enumerate(sources, start=1)]
    return study.changed(
        {"data": data or study.data, "test": study.test if test is None else path_of(test, "test")}
    )
