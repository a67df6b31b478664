"""What a study's settings must be, if it is to `start-from` an earlier one's model."""

from pathlib import Path

from common.errors import UserError
from common.formats.checkpoint import read_checkpoint
from common.formats.model_folder import read_description
from common.formats.run_folder import SAVED
from common.modalities import modality_of
from common.modalities.schema import Schema
from common.study import Study
from common.study.names import column_key, value_key
from common.study.training import NO_ENCODER


def with_inherited_settings(study: Study, resuming: Path | None = None) -> Study:
    """With those that shape the model filled in. A run that is `resuming` has them already."""
    if resuming and (resuming / SAVED).is_file():
        saved = read_checkpoint(resuming / SAVED)
        if not saved.study.start_from:
            return study
        before, schema = saved.study, saved.agreed
        study = study.changed({"start_from": before.start_from})
    elif study.start_from:
        before, schema = read_description(Path(study.start_from))
    else:
        return study
    if why := _conflict(study, before, schema):
        raise UserError(f"This study cannot start from {study.start_from}: {why}.")
    read = set(map(column_key, schema.column_names))
    inherited: dict[str, object] = {"classes": schema.classes, "network": before.network}
    inherited |= {"encoder": study.encoder or _encoder(before, schema)}
    for key in ("label", "text", "hidden", "image_size"):
        inherited[key] = getattr(study, key) or getattr(before, key)
    for key in ("categorical", "numeric"):
        declared = (name for name in getattr(before, key) if column_key(name) in read)
        inherited[key] = sorted({*getattr(study, key), *declared})
    return study.changed(inherited)


def _encoder(before: Study, schema: Schema) -> str | None:
    if not (default := modality_of(schema).encoder):
        return None
    return before.encoder or default.name if schema.encoder else NO_ENCODER


def _conflict(study: Study, before: Study, schema: Schema) -> str | None:
    if before.model != study.model and before.model:
        return f"its model is built by code. If you trust that, set model = '{before.model}'"
    encoder, pinned = _encoder(before, schema), schema.encoder and schema.encoder.weights_hash
    # Weights with a known hash may have moved to another folder or name.
    is_same_encoder = (
        study.encoder != NO_ENCODER if pinned else study.encoder == (encoder or NO_ENCODER)
    )
    differences = [
        ("label", schema.label, column_key(study.label or "") != column_key(schema.label)),
        (
            "classes",
            schema.classes,
            {*map(value_key, study.classes)} != {*map(value_key, schema.classes)},
        ),
        ("text", before.text, [*map(column_key, study.text)] != [*map(column_key, before.text)]),
        ("network", before.network, study.network not in ("default", before.network)),
        ("hidden", before.hidden, study.hidden != before.hidden),
        ("model", before.model, study.model != before.model),
        ("encoder", encoder, not is_same_encoder),
        (
            "image-size",
            schema.image and schema.image.side,
            not schema.image or study.image_size != schema.image.side,
        ),
    ]
    given = study.model_dump()
    for key, value, differs in differences:
        if given[key] and differs:
            return f"its '{key}' is {repr(value) if value else 'unset'}, not {given[key]!r}"
    if study.dp_sgd and not before.dp_sgd:
        return "it was trained without 'dp-sgd', so no 'epsilon' would cover its weights"
    is_blend = schema.table_network == "ensemble" or (schema.encoder and schema.encoder.probed)
    if is_blend and not (study.recipe == "tuned" and study.averages):
        return "its model needs the 'recipe' tuned, and the 'aggregation' mean"
    return _barred_column(study, schema)


def _barred_column(study: Study, schema: Schema) -> str | None:
    barred = set(map(column_key, study.unmodelled))
    wanted = set(map(column_key, study.columns or schema.column_names))
    for column in schema.columns:
        if (key := column_key(column.name)) in barred or key not in wanted:
            return f"its model reads the column '{column.name}', which this study leaves out"
    return None
