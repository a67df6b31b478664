"""The coordinator's files in a run folder. docs/run-folder.md describes them."""

from collections.abc import Collection
from pathlib import Path

import pandas as pd

from common.files import from_plain_text
from common.formats import migrations
from common.protocol.replies import Faithfulness

SAVED, METRICS, SITES, NOTICES = "checkpoint.bin", "metrics.csv", "sites.csv", "notices.txt"
RULES, CALIBRATION, DIFFERENCES = "rules.txt", "calibration.csv", "differences.csv"
EVIDENCE = ALL_SCORES, CONFUSION, THRESHOLDS = "scores.csv", "confusion.csv", "thresholds.csv"
SITE_NOTICES = "sites/notices.txt"  # what a simulation said of its data as it read them
FINISHED_MODELS = "models"  # of a run that was resumed: each earlier model, with its evidence
REPORT, PROGRESS, LOCK = "report.html", "progress.json", ".lock"

FINGERPRINT = "sites/fingerprint"  # of the rows and their split, in a run folder
SPLIT_VERSION = "2:"  # It begins the fingerprint. Version 1 looked for no people, and wrote none.

Figures = dict[str, float | str | None]
INTERVAL_SCORES = ["accuracy", "auroc", "balanced_accuracy", "sensitivity", "specificity"]
SITE_SEPARATOR = "; "  # in the column test_sites

_SCORES = ["accuracy", "balanced_accuracy", "auroc", "average_precision", "edi"]
_MORE = ["agreement", "sensitivity", "specificity", "calibration_error", "test_rows"]
_MORE += ["classed_rows"]

_OF_EXPLANATIONS = ["top_overlap", "artifact_bytes", "unaligned_edi", "unaligned_agreement"]
_OF_EXPLANATIONS += ["local_edi"]
_OF_EXPLANATIONS += Faithfulness.model_fields
_OF_RULES = ["rule_accuracy", "rule_macro_f1", "rule_fidelity", "rule_length"]
_INTERVALS = [f"{name}_{end}" for name in INTERVAL_SCORES for end in ("low", "high")]
COLUMNS = {
    METRICS: [
        *("round", "labels", *_SCORES, "seconds", "bytes_up", *_MORE, "sites"),
        *(*_OF_EXPLANATIONS, *_OF_RULES, *_INTERVALS, "withheld", "test_sites"),
    ],
    SITES: [
        "round",
        "site",
        "labels",
        *_SCORES,
        *_MORE,
        *_OF_EXPLANATIONS,
        *_INTERVALS[:2],
        "differs_on",
        "differs_how",
    ],
}
EVIDENCE_COLUMNS = {
    ALL_SCORES: ["scope", "name", "score", "value", "low", "high", "rows", "test_sites"],
    CONFUSION: ["label", "prediction", "rows"],
    THRESHOLDS: [
        "threshold",
        "sensitivity",
        "specificity",
        "precision",
        "net_benefit",
        "net_benefit_of_all",
    ],
}


def read_named(file: Path, names: Collection[str]) -> pd.DataFrame:
    """A CSV file whose columns `names` hold users' text, such as a class `NA`."""
    columns = pd.read_csv(file, nrows=0).columns
    texts = [name for name in columns if name in names]
    empty = {name: [""] for name in columns if name not in names}
    table = pd.read_csv(
        file, dtype=dict.fromkeys(texts, "str"), keep_default_na=False, na_values=empty
    )
    return table.assign(**{name: table[name].map(from_plain_text) for name in texts})


def read_lines(file: Path) -> pd.DataFrame:
    """One of the CSV files, with today's columns. Those that it is too old to have are empty."""
    names = ["site", "class", "feature", "differs_on", "name", "label", "prediction"]
    table = read_named(file, [*names, "test_sites"])
    if file.name == METRICS:
        table = migrations.metrics(table)
    return table.reindex(columns=COLUMNS.get(file.name, table.columns))


def has_first_split(out: Path) -> bool:
    """Such a run can only be resumed on the split that it began with."""
    file = out / FINGERPRINT
    return file.is_file() and not file.read_text().startswith(SPLIT_VERSION)
