"""Scoring a finished model on labelled rows. Nothing is trained."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from client_app.data.classes import class_numbers
from client_app.data.site_data import SiteData
from client_app.privacy.policy import Policy
from client_app.simulation.sites import SimulatedSource
from client_app.site import Site
from common.data.dataset import Dataset
from common.errors import UserError
from common.files import write_atomically
from common.formats.model_folder import HELD_OUT, read_description
from common.formats.run_folder import SITE_NOTICES
from common.modalities import has_test_part, load_dataset
from common.modalities.encoded import encode
from common.modalities.schema import NumberColumn, Schema
from common.modalities.shift import marks_of
from common.progress import warnings_logged
from common.study import Study
from common.study.scopes import Scope, find_inapplicable_settings, require_applicable_settings
from fedlantern.api.trained import Run, load
from fedlantern.engines.local import run_locally
from fedlantern.report import write_report
from server_app.output.run_folder import checkpoint_to_resume

# They were of the training data, or of training.
_UNSET = {
    "sites",
    "epsilon",
    "dp-sgd",
    "aggregation",
    "secure-aggregation",
    "hold-out",
    "tracking",
}
_OF_THE_MODEL = {"classes", "positive", "text", "hidden", "network", "model", "image-size"}


def study_to_evaluate(run: Path, changes: Mapping[str, object], model: str | None) -> Study:
    """The run's own, with each column read as its model knows it."""
    loaded = load(run, model)
    schema, own = loaded.schema, loaded.study.without_paths().model_dump(exclude_defaults=True)
    if fixed := _OF_THE_MODEL & {key.replace("_", "-") for key in changes}:
        raise UserError(f"`{fixed.pop()}` belongs to the model, and cannot be changed to score it.")
    untrained = Scope.TRAINING, Scope.SIMULATION, Scope.DEPLOYMENT
    unset = _UNSET | find_inapplicable_settings(loaded.study, *untrained).keys()
    numbers = [c for c in schema.columns if isinstance(c, NumberColumn) and c.kind == "number"]
    settled = {
        "evaluate": run.resolve(),
        "explain": False,
        "classes": schema.classes,
        "categorical": [each.name for each in schema.columns if each.kind == "category"],
        "numeric": [each.name for each in numbers if not each.is_flag],
        "ignore": [
            *loaded.study.ignore,
            *filter(None, [loaded.study.split_column, loaded.study.date_column]),
        ],
    }
    if not schema.encoder and not schema.has_only_columns:
        settled["encoder"] = "none"
    kept = {key: value for key, value in own.items() if key not in unset}
    study = Study().changed(kept | settled).changed(changes)
    require_applicable_settings(study, *untrained)
    if study.aim and "threshold" in changes:
        raise UserError(
            "A threshold cannot be chosen on the rows that score it. Give a probability."
        )
    return study


def evaluate(
    run: str | Path,
    data: str | Path | pd.DataFrame,
    *,
    out: str | Path,
    model: str | None = None,
    **settings: object,
) -> Run:
    """Score the model in `run` on every labelled row of `data`, and write the evidence to `out`.

    `settings` are such as `subgroups`, `threshold` and `label`; the others stay the run's.
    """
    source, out = Path(data) if isinstance(data, str) else data, Path(out).absolute()
    study = study_to_evaluate(Path(run), {"id": None, "recode": {}} | settings, model)
    checkpoint_to_resume(out, study, resume=False)
    with warnings_logged() as notices:
        rows = _labelled_rows(source, study, read_description(Path(run))[1])
    try:
        (out / SITE_NOTICES).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(out / SITE_NOTICES, "".join(f"0\t{each}\n" for each in notices))
    except OSError as error:
        raise UserError(f"Cannot write to {out}: {error.strerror}.") from None
    site_data = SiteData(rows, rows, study.classes, None, dealt=True, whole=rows)
    with TemporaryDirectory() as folder:
        site = Site("data", SimulatedSource(site_data, 1), Path(folder), Policy.allowing(study))
        run_locally([site.handle], study, out)
        Path(folder, HELD_OUT).copy(out / HELD_OUT)
    with suppress(OSError):  # the user may have a folder of that name
        (out / SITE_NOTICES).parent.rmdir()
    write_report(out)
    return load(out, model)


def _labelled_rows(source: Path | pd.DataFrame, study: Study, schema: Schema) -> Dataset:
    """With the warnings that `predict` would give, since other units explain a poor score."""
    rows = load_dataset(source, study, "test" if has_test_part(source) else "train")
    rows = rows.take(np.flatnonzero(rows.labels.notna()))
    if len(set(rows.people)) < study.min_count:
        raise UserError(
            f"Only {len(rows)} rows have a label. Scores need {study.min_count} people."
        )
    class_numbers(rows.labels, schema)
    marks_of(rows, encode(rows, schema, None), schema)
    return rows
