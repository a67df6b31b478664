"""What a site's operator should know of how the rows were understood."""

import logging

import pandas as pd

from client_app.data.classes import listed, rare_labels
from common.data.dataset import Dataset
from common.study import Study
from common.study.data import DataSettings
from common.study.names import value_key

log = logging.getLogger("fedlantern.data")

FEW_COPIES = 0.01  # Real tables have some, and they are kept together without a word.


def note_people(data: Dataset, study: DataSettings, prefix: str = "") -> None:
    people = len(pd.unique(data.people))
    together = "stay on one side of the hold-out, and count once towards `min-count`"
    if guessed := data.person_columns[bool(study.group) :]:
        log.warning(
            "%s'%s' seems to name people: %s rows are of %s. Each one's rows %s.%s",
            *(prefix, guessed[0], f"{len(data):,}", f"{people:,}", together),
            " If it names no one, list it in `categorical` or `numeric`." * data.has_cells,
        )
    elif len(data) - people > FEW_COPIES * len(data) + 2 and not study.group:
        copies = f"{len(data) - people:,} of {len(data):,}"
        log.warning("%s%s rows are copies of others. Copies %s.", prefix, copies, together)


def note_giveaways(names: list[str], prefix: str = "") -> None:
    for name in names:
        log.warning(
            "%sThe column '%s' gives the label away, so scores will flatter. Unless it is known "
            "before the label is, leave it out with --ignore.",
            *(prefix, name),
        )


def note_rare_labels(data: Dataset, study: Study) -> None:
    if rare := rare_labels(data, study.min_count, study.classes):
        log.warning(
            "Too few people have these labels for their names to leave the site: %s. Unless the "
            "study has such a class, their rows count as unlabelled. List them in `classes`, or "
            "map them with `label-map`.",
            listed(rare),
        )
    note_rare_classes(rare_labels(data, study.min_count), study)


def note_rare_classes(rare: dict[str, int], study: DataSettings) -> None:
    declared = set(map(value_key, study.classes))
    if few := {label: rows for label, rows in rare.items() if value_key(label) in declared}:
        log.warning("These classes have too few labels here to learn or score: %s.", listed(few))
