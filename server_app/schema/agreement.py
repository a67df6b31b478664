"""A draft of one schema for all sites, from their profiles. `survey` completes it."""

import statistics
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from common.errors import UserError
from common.limits import MAX_CLASSES
from common.modalities import MODALITIES
from common.modalities.profile import Profile
from common.modalities.schema import Pretrained, Schema
from common.modalities.table.profile import by_frequency, column_keys
from common.study import Study
from common.study.names import natural_order, value_key
from common.study.scopes import Scope, require_applicable_settings
from common.study.training import NO_ENCODER


def agree_schema(study: Study, profiles: Mapping[str, Profile]) -> Schema:
    sites, fields = list(profiles.values()), dict[str, Any]()
    classes = study.classes or _classes(profiles)
    for modality in MODALITIES.values():
        fields |= modality.profile.agree(study, sites)
    schema = Schema(
        label=study.label or "label",
        classes=classes,
        positive=positive_among(study, classes),
        **fields,
    )
    if not schema.image:
        require_applicable_settings(study, Scope.IMAGES)
    encoder = _encoder(study, sites, schema.modality)
    schema = schema.model_copy(update={"encoder": encoder, "threshold": study.fixed_threshold})
    if not schema.model_shape[0]:
        reasons = "".join(f" '{name}': {why}." for name, why in schema.left_out.items())
        ignored = " The study ignores some. To keep free text, list it in `text` instead."
        raise UserError(
            f"No column is left to learn from.{reasons or ignored * bool(study.ignore)}"
        )
    return schema


def _encoder(study: Study, sites: list[Profile], modality: str) -> Pretrained | None:
    """The one that most sites have. A probe needs sums, which one bad site could sway."""
    if study.encoder not in (None, NO_ENCODER) and not MODALITIES[modality].encoder:
        raise UserError("'encoder' needs images, or a 'text' column.")
    width, weights = statistics.mode((site.embedding_width, site.encoder_hash) for site in sites)
    is_default = study.network == "default" and not study.model and study.recipe == "tuned"
    probed = is_default and study.averages and not study.dp_sgd
    return Pretrained(width=width, weights_hash=weights, probed=probed) if width else None


def encoder_notices(study: Study, schema: Schema) -> list[str]:
    """Say why the default encoder is not used. A `model` or `start-from` brings its weights."""
    has_initial_weights = study.model or study.start_from or schema.encoder
    if has_initial_weights or study.encoder or not MODALITIES[schema.modality].encoder:
        return []
    why = "`network`" if study.network != "default" else "`epsilon`"
    return [f"The model is trained from scratch, with no pretrained encoder, because of {why}."]


def coding_notices(profiles: Mapping[str, Profile], schema: Schema) -> list[str]:
    """A site that uses only some of the classes may mean something else by them."""
    agreed = set(map(value_key, schema.classes))
    return _category_notices(profiles) + [
        f"{site} uses the labels {', '.join(profile.classes)}, but the study's classes are "
        f"{', '.join(schema.classes)}. If it codes them differently, set `label-map`."
        for site, profile in profiles.items()
        if len(profile.classes) >= 2 and set(map(value_key, profile.classes)) != agreed
    ]


def description_notices(study: Study, schema: Schema) -> list[str]:
    agreed = set(map(value_key, schema.classes))
    return [
        f"No labeller will see the description of '{name}', which is not a class."
        for name in study.class_descriptions
        if value_key(name) not in agreed
    ]


def giveaway_notices(profiles: Mapping[str, Profile]) -> list[str]:
    sites: dict[str, list[str]] = defaultdict(list)
    for site, profile in profiles.items():
        for name in profile.giveaways:
            sites[name].append(site)
    return [
        f"The column '{name}' gives the label away at {', '.join(own)}, so scores will flatter. "
        "Unless it is known before the label is, list it in `ignore`."
        for name, own in sites.items()
    ]


def _category_notices(profiles: Mapping[str, Profile]) -> list[str]:
    first: dict[str, tuple[str, set[str]]] = {}
    notices, column_key = [], column_keys(profiles.values())
    for site, profile in profiles.items():
        for column in (each for each in profile.columns if len(each.categories) >= 2):
            values = set(map(value_key, column.categories))
            other, theirs = first.setdefault(column_key(column.name), (site, values))
            if column.kind == "category" and values.isdisjoint(theirs):
                notices.append(
                    f"{site} and {other} share no value of '{column.name}'. If they only spell "
                    "them differently, the model cannot tell: set `recode`."
                )
    return notices


def positive_among(study: Study, classes: list[str]) -> str | None:
    if len(classes) > 2 and (study.positive or study.threshold):
        raise UserError(f"`positive` and `threshold` are for two classes, not {len(classes)}.")
    if study.positive is None:
        return None
    for name in classes:
        if value_key(name) == value_key(study.positive):
            return name
    raise UserError(
        f"`positive` is '{study.positive}', but the classes are {' and '.join(classes)}."
    )


def _classes(profiles: Mapping[str, Profile]) -> list[str]:
    classes = by_frequency(profile.classes for profile in profiles.values())
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise UserError(f"The sites can name {len(classes)} classes. List them in `classes`.")
    return sorted(classes, key=natural_order)
