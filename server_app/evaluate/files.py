"""A model's evaluation, as files in the run directory."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from common.files import csv_text, write_atomically
from common.formats.run_folder import (
    ALL_SCORES,
    CALIBRATION,
    CONFUSION,
    EVIDENCE_COLUMNS,
    SITE_SEPARATOR,
    THRESHOLDS,
)
from common.modalities.schema import Schema
from server_app.evaluate.evaluation import Evaluation


def write_calibration(directory: Path, evaluation: Evaluation | None) -> None:
    points = evaluation.results.build_calibration_curve() if evaluation else None
    if points is None:
        (directory / CALIBRATION).unlink(missing_ok=True)
        return
    text = csv_text([["predicted", "observed", "rows"], *points.tolist()])
    write_atomically(directory / CALIBRATION, text, sync=False)


def write_evidence(directory: Path, evaluation: Evaluation | None, schema: Schema) -> None:
    def write_file(name: str, rows: Iterable[Sequence[object]]) -> None:
        write_atomically(directory / name, csv_text([EVIDENCE_COLUMNS[name], *rows]))

    write_file(ALL_SCORES, _build_score_rows(evaluation, schema) if evaluation else [])
    if not evaluation:
        return
    results, classes = evaluation.results, schema.classes
    if (confusion := results.estimate_confusion()) is not None:
        cells = np.ndenumerate(confusion)
        write_file(CONFUSION, [(classes[i], classes[j], int(count)) for (i, j), count in cells])
    if results.curves and schema.positive_class is not None and results.has_auroc:
        points = results.curves[0].compute_operating_points(is_reversed=schema.positive_class == 0)
        write_file(
            THRESHOLDS, points.astype(object).where(points.notna(), None).to_numpy().tolist()
        )


def _build_score_rows(evaluation: Evaluation, schema: Schema) -> Iterator[Sequence[object]]:
    results, all_sites = evaluation.results, SITE_SEPARATOR.join(evaluation.sites)
    by_class = {name: results.estimate_class_metrics(i) for i, name in enumerate(schema.classes)}
    scopes = {"all": {"": results.estimate_metrics()}, "class": by_class} | evaluation.groups
    for scope, groups in scopes.items():
        for name, metrics in groups.items():
            sites = name if scope in ("site", "alone") else all_sites
            for metric, (*numbers, row_count) in metrics.items():
                yield scope, name, metric, *map(float, numbers), round(row_count), sites
