"""Beginning with an earlier study's schema and model, under `start-from`."""

from collections.abc import Callable, Mapping
from pathlib import Path

from common.errors import UserError
from common.formats.checkpoint import Anchor, read_checkpoint
from common.formats.model_file import read_model
from common.formats.model_folder import read_description
from common.formats.run_folder import SAVED
from common.modalities import modality_of
from common.modalities.profile import Profile
from common.modalities.schema import Schema
from common.study import Study
from common.study.names import column_key
from server_app.schema.agreement import positive_among

ASSUMED_LABELS = 1_000  # behind a model whose folder does not say
_READING = ("label-map", "missing", "recode", "id", "group")


def warm_start(
    study: Study, profiles: Mapping[str, Profile], notify: Callable[[str], None]
) -> tuple[Schema, Anchor]:
    folder = Path(str(study.start_from))
    before, schema = read_description(folder)
    anchor = Anchor(weights=read_model(folder, study, schema).weights(), labels=_labels(folder))
    _require_inputs(schema, profiles, folder)
    notify(
        f"Started from the model in '{folder.name}', which counts as {anchor.labels:,} labels. "
        "Scores flatter if it was trained on rows that are held out now."
    )
    if schema.threshold is not None and not study.threshold:
        notify(f"Dropped its threshold of {schema.threshold:.3g}, which was for the old weights.")
    if study.dp_sgd:
        notify(f"The epsilon of {before.epsilon:g} that it spent comes on top of this study's.")
    then, now = before.model_dump(), study.model_dump()
    for key in (key for key in _READING if then[key] and not now[key]):
        notify(f"That model's study set `{key}`, and this one does not.")
    known = set(map(column_key, schema.column_names))
    left_out = {
        column.name: "the model that the study starts from does not read it"
        for profile in profiles.values()
        for column in profile.columns
        if column_key(column.name) not in known and not study.only_groups(column.name)
    }
    positive = positive_among(study, schema.classes) or schema.positive
    changes = {"threshold": study.fixed_threshold, "positive": positive, "left_out": left_out}
    return schema.model_copy(update=changes), anchor


def _labels(folder: Path) -> int:
    if not (folder / SAVED).is_file():
        return ASSUMED_LABELS
    saved = read_checkpoint(folder / SAVED)
    return saved.inherited_labels + sum(own.trainable for own in saved.statuses.values())


def _require_inputs(schema: Schema, profiles: Mapping[str, Profile], folder: Path) -> None:
    """A column that only some sites lack costs only those, when they are asked to join."""
    model = f"The model in {folder}"
    if any(own.image for own in profiles.values()) != bool(schema.image):
        raise UserError(f"{model} takes {modality_of(schema).noun}, and the data is not that.")
    held = {column_key(column.name) for own in profiles.values() for column in own.columns}
    if lacking := [f"'{c.name}'" for c in schema.columns if column_key(c.name) not in held]:
        raise UserError(f"{model} reads columns that the data lacks: {', '.join(lacking)}.")
