"""Before a study: a first study file from a sample, and a check of a site's file against it."""

import textwrap
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import tomli_w

from client_app.data.classes import class_numbers
from client_app.data.notices import note_giveaways, note_people
from client_app.data.own_data import OwnData
from client_app.privacy.policy import Policy
from client_app.site import Site
from common.errors import UserError
from common.formats.starting_point import with_inherited_settings
from common.limits import MAX_CLASSES
from common.modalities import load_dataset
from common.modalities.image.pictures import pixels_of
from common.modalities.profile import Profile
from common.modalities.schema import Schema
from common.modalities.table.giveaways import giveaways
from common.modalities.table.profile import IDENTIFIES
from common.protocol.account import account_of
from common.study import Study
from common.study.names import natural_order
from common.study.privacy import SECURE_FROM
from server_app.schema.agreement import agree_schema

_WORTH_A_LOOK = [
    *("label", "classes", "label-map", "id", "group", "ignore", "text", "categorical", "columns"),
    *("rounds", "budget", "strategy", "min-count"),
]


def study_template(sample: Path, study: Study) -> str:
    data = load_dataset(sample, study)
    note_people(data, study)
    note_giveaways(giveaways(data, study.label))
    classes = sorted(data.labels.dropna().unique(), key=natural_order)
    if len(classes) > MAX_CLASSES:
        raise UserError(f"'{study.label}' holds {len(classes):,} values, too many for classes.")
    kinds = data.kinds
    identifiers = [name for name, kind in kinds.items() if kind == "identifier"]
    group = study.group or next((n for n in data.person_columns if n in identifiers), None)
    identifiers = [name for name in identifiers if name != group]
    study = study.changed(
        {
            "classes": study.classes or (classes if len(classes) > 1 else []),
            "group": group,
            "ignore": [*study.ignore, *identifiers],
            "columns": [name for name, kind in kinds.items() if kind not in ("identifier", "text")],
        }
    )
    lines = ["# A Fedlantern study. docs/settings.md lists every setting."]
    lines += [f"# Ignoring {name!r}: {IDENTIFIES}." for name in identifiers]
    values, given = study.model_dump(), study.model_dump(exclude_defaults=True)
    descriptions = {field.alias: field.description for field in Study.model_fields.values()}
    for key in dict.fromkeys([*_WORTH_A_LOOK, *given]):
        lines += ["", *(f"# {line}" for line in textwrap.wrap(str(descriptions[key]), 96))]
        lines.append(f'# {key} = ""' if values[key] is None else _assignment(key, values[key]))
    return "\n".join(lines) + "\n"


def _assignment(key: str, value: object) -> str:
    if isinstance(value, dict):  # inline, since a [table] would swallow the keys below it
        return f"{key} = {{{', '.join(_assignment(*pair) for pair in value.items())}}}"
    return tomli_w.dumps({key: value}).strip()


def check_file(
    path: Path, study: Study, policy_file: Path | None, site: str | None = None
) -> Iterator[str]:
    """Describes the file as a site would. Raises what would keep the site out of the study."""
    study = with_inherited_settings(study)
    source = OwnData(path, site=site or path.name.split(".")[0])
    policy = Policy.allowing(study)
    if policy_file:
        policy = Policy.read(policy_file, policy.allow)
    if policy_file or study.averages:
        study = study.over_real_sites(study.sites or SECURE_FROM)
    if study.sites == 1:
        policy = policy.model_copy(update={"require_secure_aggregation": False})
    with TemporaryDirectory() as scratch:
        profile = Site("this site", source, Path(scratch), policy).describe(study)
    site_data = source.site_data(study)
    sides = site_data.training, site_data.held_out
    if len(classes := study.classes or site_data.classes) >= 2:
        for side in sides:
            class_numbers(side.labels, Schema(label="", classes=classes), site_data.rare)
    # The classes play no part in what becomes of the columns, and this site may not know them all.
    schema = agree_schema(
        study.changed({"classes": ["a", "b"], "positive": None}), {profile.site: profile}
    )
    if schema.image:  # so each file is opened
        for picture in (picture for side in sides for picture in side["image"]):
            pixels_of(picture, schema.image)

    rows, labelled = sum(map(len, sides)), sum(side.labels.notna().sum() for side in sides)
    yield f"{path} fits the study: {rows:,} rows, of which {labelled:,} have a label."
    later = f" with '{study.date_column}' after {study.last_training_day}" * bool(study.hold_out)
    yield f"{len(site_data.held_out):,} rows{later} are held out, to measure accuracy."
    yield from _column_lines(profile, schema)
    yield "\nWhen a study opens, exactly this leaves the site (under the site's own name):"
    yield profile.model_dump_json(indent=1)
    yield "\nAfter that, only this. Of what is summed, masks show only the total."
    for disclosure, summed in account_of(study):
        how = "summed" if summed else "site by site"
        yield f"  {disclosure.when}, {how}: {disclosure.what}. {disclosure.rule}"


def _column_lines(profile: Profile, schema: Schema) -> Iterator[str]:
    width = max((len(column.name) for column in profile.columns), default=0)
    for column in profile.columns:
        why, named = schema.left_out.get(column.name), len(column.categories)
        kind = f"{column.kind}, of which {named} values are named" if named else column.kind
        yield f"  {column.name:{width}}  {f'left out: {why}' if why else kind}"
