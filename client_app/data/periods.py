"""The hold-out by date: rows up to a day are trained on, and later ones are scored."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from common.data.dataset import Dataset
from common.errors import SiteError, UserError, suggestion
from common.modalities.table.parsing.tables import read_table
from common.record import Array
from common.study.data import DataSettings

log = logging.getLogger("fedlantern.data")


@dataclass(frozen=True)
class Periods:
    """A row without a date may be a later one, so it is on neither side.

    Nor are the later rows of someone who has earlier ones. Leaving out the earlier rows instead
    would, at a site whose file grows, score people whom the model has already learned.
    """

    data: Dataset
    study: DataSettings
    earlier: Array
    later: Array
    learned: Array  # whether a row's person has an earlier row

    @classmethod
    def of(cls, data: Dataset, study: DataSettings) -> Periods:
        days, last = _days(data, study), np.datetime64(study.last_training_day)
        earlier = days <= last
        return cls(data, study, earlier, days > last, np.isin(data.people, data.people[earlier]))

    @property
    def scored(self) -> Array:
        return np.asarray(self.later & ~self.learned)

    @property
    def sides(self) -> tuple[Dataset, Dataset]:
        training, held_out = map(np.flatnonzero, [self.earlier, self.scored])
        return self.data.take(training), self.data.take(held_out)

    def note(self, prefix: str = "") -> None:
        column, day = self.study.date_column, self.study.last_training_day
        undated, returning = (~self.earlier & ~self.later).sum(), (self.later & self.learned).sum()
        notices = {
            f"Left out {undated:,} of {len(self.data):,} rows: they have no '{column}'.": undated,
            f"Left out {returning:,} of the {self.later.sum():,} rows after {day}: their people, "
            "or copies of them, have earlier rows that are trained on.": returning,
            f"No row is left to score on: no new person's '{column}' is after {day}.": (
                not self.scored.any()
            ),
            f"No row is left to train on: no '{column}' is {day} or earlier.": (
                not self.earlier.any()
            ),
        }
        for notice in filter(notices.get, notices):
            log.warning("%s%s", prefix, notice)


def sides_by_date(
    sites: dict[str, Dataset], study: DataSettings, identities: Sequence[Array]
) -> list[tuple[Dataset, Dataset]]:
    """In a simulation, which can tell who has been at several sites. No one's identity is 0."""
    periods = [Periods.of(data, study) for data in sites.values()]
    learned = [who[own.earlier] for own, who in zip(periods, identities, strict=True) if len(who)]
    anywhere = np.concatenate(learned or identities)
    for number, (own, who) in enumerate(zip(periods, identities, strict=True)):
        people = own.data.people[np.flatnonzero(np.isin(who, anywhere) & (who != 0))]
        periods[number] = replace(own, learned=own.learned | np.isin(own.data.people, people))
    _require_both_sides(periods, study)
    for site, own in zip(sites, periods, strict=True):
        own.note(f"{site}: " * (len(sites) > 1))
    return [own.sides for own in periods]


def _require_both_sides(periods: Sequence[Periods], study: DataSettings) -> None:
    if any(own.earlier.any() for own in periods) and any(own.scored.any() for own in periods):
        return
    days = np.concatenate([_days(own.data, study) for own in periods])
    if np.isnat(days).all():
        why = f"'{study.date_column}' is empty"
    elif any((own.later & own.learned).any() for own in periods):
        why = "everyone with a later row has an earlier one too, and no one may be on both sides"
    else:
        why = f"'{study.date_column}' runs from {np.nanmin(days)} to {np.nanmax(days)}"
    task = "score" if any(own.earlier.any() for own in periods) else "train"
    raise UserError(
        f"The hold-out after {study.last_training_day} leaves no row to {task} on: {why}."
    )


def _days(data: Dataset, study: DataSettings) -> Array:
    name = str(study.date_column)
    if (own := data.own_name(name)) is None:
        text = f"There is no column '{name}' to hold out by.{suggestion(name, data.names)}"
        raise SiteError("missing-column", text, name)
    dates = data.frame[own]
    if dates.dtype.kind != "M":  # as in `ignore`, or a spreadsheet's serial numbers
        reading = study.model_dump(include={"dates", "missing"})
        try:
            dates = read_table(dates.to_frame(), dated=[own], every_record=True, **reading)[own]
        except UserError as error:
            text = f"`hold-out` needs dates in '{name}': {error.__cause__}"
            raise SiteError("wrong-kind", text, name) from None
    days: Array = dates.to_numpy().astype("M8[D]")
    return days if data.order is None else days[data.order]
