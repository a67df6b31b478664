"""From labelled files to each simulated site's rows, whose hidden labels only its oracle knows."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from client_app.data.classes import common_classes, rare_labels
from client_app.data.notices import note_giveaways, note_people, note_rare_classes
from client_app.data.periods import Periods, sides_by_date
from client_app.data.site_data import SiteData
from client_app.labels.oracles import LookUp
from client_app.simulation import splits
from client_app.simulation.checks import (
    require_classes,
    require_ignored_columns,
    require_recoded_sites,
    require_same_columns,
    with_rare_labels,
)
from client_app.simulation.overlap import without_copies_elsewhere, without_overlap
from client_app.simulation.split_record import SubjectRecord
from common.data.dataset import Dataset
from common.data.recoding import RecodeError
from common.errors import UserError, suggestion
from common.modalities import has_test_part, load_dataset
from common.modalities.table.giveaways import giveaways
from common.modalities.table.parsing.tables import Source
from common.record import Array
from common.study import Study
from common.study.data import DataSettings
from common.study.names import value_key
from common.study.simulation import SimulationSettings

log = logging.getLogger("fedlantern.simulation")


def share_out(
    study: Study,
    sources: Sequence[Source],
    test: Source | None,
    guessing: bool,
    record: SubjectRecord | None = None,
) -> dict[str, SiteData | UserError]:
    if study.hold_out and test is not None:
        raise UserError("Give test data or a `hold-out`, not both.")
    random = np.random.default_rng(study.seed)
    files, failures = _read_all(study, sources, guessing, record)
    require_ignored_columns(study, list(files.values()))
    own_part = test is None and len(sources) == 1 and has_test_part(sources[0])
    test, tests = sources[0] if own_part else test, None
    if test is not None:
        part, name = "test" if has_test_part(test) else "train", _stem(test) or "test"
        columns = record.test if record else None
        tests = _labelled(
            load_dataset(test, study, part, site=name, guessing=guessing, subject_columns=columns)
        )
    require_classes(study, list(files.values()))
    classes = {name: common_classes(data, study.min_count) for name, data in files.items()}
    named = study.classes or [name for own in classes.values() for name in own]
    for name in list(files):
        try:
            files[name], rare = with_rare_labels(study, named, files[name])
            classes[name] += rare
        except UserError as error:
            failures[name] = error
            del files[name]
            if not files:
                raise
    named = study.classes or [name for own in classes.values() for name in own]
    for name in study.undiscovered:
        if value_key(name) not in map(value_key, named):
            raise UserError(f"`undiscovered` names no class: '{name}'.{suggestion(name, named)}")
    if tests is not None:
        tests, rare = with_rare_labels(study, named, tests)
        classes[next(iter(files))] += rare
        require_same_columns(list(files.values()), tests)
        if guessing:
            kept = without_overlap(list(files.values()), tests, own_part)
            files = dict(zip(files, kept, strict=True))
    leaks = {name: giveaways(data, study.label) for name, data in files.items()}
    for name, data in files.items():
        prefix = f"{name}: " * (len(sources) > 1)
        note_people(data, study, prefix)
        note_giveaways(leaks[name], prefix)
        note_rare_classes(rare_labels(data, study.min_count) if len(sources) == 1 else {}, study)

    recodable = [*files, *failures, *([] if test is None else [_stem(test) or "test"])]
    if len(sources) == 1:
        [whole], [own_classes], [own_leaks] = files.values(), classes.values(), leaks.values()
        if study.split_column:
            files = splits.by_column(whole, study.split_column)
            recodable += files
        else:
            if study.hold_out:
                [(whole, tests)] = sides_by_date(files, study, [whole.people])
            elif tests is None:
                whole, tests = splits.hold_out(whole, study.test_share, random)
            files = splits.over_sites(whole, study, random)
        classes, leaks = dict.fromkeys(files, own_classes), dict.fromkeys(files, own_leaks)
    require_recoded_sites(study, recodable)
    if study.sites not in (None, count := len(files) + len(failures)):
        raise UserError(f"The data makes {count} sites, but {study.sites} were asked for.")

    def held_out_at_each(sites: list[Dataset], by_date: bool) -> list[tuple[Dataset, Dataset]]:
        who = _identities(sites, len(sources) == 1) if guessing else [np.empty(0)] * len(sites)
        if by_date:
            sides = sides_by_date(dict(zip(files, sites, strict=True)), study, who)
        else:
            sides = splits.hold_out_each(sites, study.test_share, random, who)
        return without_copies_elsewhere(sides) if guessing and len(sources) > 1 else sides

    if tests is None:
        sides = held_out_at_each(list(files.values()), by_date=bool(study.hold_out))
    else:
        own = list(files.values())
        parts = (
            splits.deal_in_proportion(tests, own) if test is None else splits.deal(tests, len(own))
        )
        sides = list(zip(own, parts, strict=True))
    dealt = test is not None and not study.validation
    if study.validation:
        sides = held_out_at_each([training for training, _ in sides], by_date=False)
    site_data = {
        name: SiteData(
            _hide(training, study, random),
            held_out,
            classes[name],
            LookUp(training),
            dealt=dealt,
            drawn=len(sources) == 1 and not study.split_column,
            giveaways=leaks[name],
        )
        for name, (training, held_out) in zip(files, sides, strict=True)
    }
    if study.budget and not any(own.training.labels.hasnans for own in site_data.values()):
        log.warning(
            "Every site's pool is empty: all training rows have a label from the start, so none "
            "will be asked for. Lower --initial, or give --budget 0."
        )
    return site_data | failures


def _identities(sites: list[Dataset], from_one_file: bool) -> list[Array]:
    if from_one_file:
        return [data.people for data in sites]
    names = [name for data in sites for name in data.person_columns]
    return [data.identities(names[0]) if names else np.empty(0) for data in sites]


def _stem(source: Source) -> str:
    return source.name.split(".")[0] if isinstance(source, Path) else ""


def _read_all(
    study: DataSettings, sources: Sequence[Source], guessing: bool, record: SubjectRecord | None
) -> tuple[dict[str, Dataset], dict[str, UserError]]:
    """Of several files, one that does not fit costs only its own site."""
    if len(sources) > 1 and study.split != "iid":
        raise UserError("Several files are one site each, so they cannot also be split.")
    for source in sources:
        if isinstance(source, Path) and not source.exists():
            raise UserError(f"{source} does not exist.")
    names = list(map(_stem, sources))
    if len(set(names) - {""}) < len(names):
        names = [f"site-{number}" for number in range(1, len(names) + 1)]
    files, failures = {}, {}
    for name, source in zip(names, sources, strict=True):
        try:
            site = name if len(sources) > 1 else None
            columns = record.get_training_columns(site) if record else None
            data = _labelled(
                load_dataset(source, study, site=name, guessing=guessing, subject_columns=columns)
            )
            if study.hold_out:
                Periods.of(data, study)  # so that a file without dates shows now
            files[name] = data
        except RecodeError:
            raise
        except UserError as error:
            failures[name] = error
    if not files:
        raise failures[names[0]]
    return files, failures


def _labelled(data: Dataset) -> Dataset:
    known = np.flatnonzero(data.labels.notna())
    if not len(known):
        raise UserError("No row has a label, and a simulation needs them to play the oracle.")
    if len(known) == len(data):
        return data
    log.info("Left out %d rows without a label: no oracle can answer them.", len(data) - len(known))
    return data.take(known)


def _hide(data: Dataset, study: SimulationSettings, random: np.random.Generator) -> Dataset:
    percent = study.initial.removesuffix("%")
    shown = int(percent) if percent == study.initial else round(float(percent) / 100 * len(data))
    places = random.permutation(len(data))
    if study.undiscovered:
        kept_back = set(map(value_key, study.undiscovered))
        barred = data.labels.isin([c for c in data.labels.unique() if value_key(c) in kept_back])
        places = np.where(barred, np.inf, np.argsort(np.lexsort([places, barred.to_numpy()])))
    return replace(data, labels=data.labels.where(places < shown))
