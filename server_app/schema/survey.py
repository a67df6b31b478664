"""Completing a drafted schema with the federation's totals: scales, categories and words."""

import math
from collections.abc import Callable

import numpy as np

from common.errors import RunFailedError
from common.limits import MAX_CATEGORIES, MAX_WORDS
from common.modalities.schema import CategoryColumn, NumberColumn, Pretrained, Schema, Vocabulary
from common.protocol.replies import Counted
from common.protocol.statistics import AnyStatistic
from common.protocol.statistics.probe import VectorMoments
from common.protocol.statistics.survey import (
    CategoryCounts,
    InputMoments,
    Magnitudes,
    Refinement,
    WordFrequencies,
)
from common.protocol.statistics.vectors import Amount, Totals
from common.record import Array
from common.study import Study
from common.study.names import natural_order
from common.study.privacy import PrivacySettings
from server_app.federation.summing import Question, Summed
from server_app.schema import scaling
from server_app.schema.quantiles import NOISE_FLOOR, Distribution

REFINEMENTS, REFINEMENTS_WITH_NOISE = 4, 2
FOR_A_FINER_LOOK = 4  # times the minimum count

MANY_ROWS, FEW_NUMBERS = 10_000, 12
AddUp = Callable[[Question], Summed[Counted]]


def surveyed(draft: Schema, study: Study, rows: dict[str, int], add_up: AddUp) -> Schema:
    """Its `centres` and `spreads` are so far those of the columns. `rows` are each site's."""
    numbers = [each.name for each in draft.columns if isinstance(each, NumberColumn)]
    categories = {c.name: c.categories for c in draft.columns if isinstance(c, CategoryColumn)}
    words = draft.vocabulary.words if draft.vocabulary else []
    wanted: list[AnyStatistic] = [
        *[Magnitudes(columns=numbers)] * bool(numbers),
        *[CategoryCounts(categories=categories)] * bool(categories),
        *[WordFrequencies(words=words)] * bool(words),
    ]
    if draft.encoder and not study.dp_sgd:
        no_words = draft.vocabulary and draft.vocabulary.model_copy(update={"words": [], "idf": []})
        wanted.append(VectorMoments(draft=draft.model_copy(update={"vocabulary": no_words})))
    if not wanted:
        return draft
    _, totals, sites = add_up(Question("survey", wanted))
    require_totals(totals)
    counted = sum(rows.get(site, 0) for site in sites)

    # Many labels can teach finer curves. Without a budget, the rows have theirs already.
    has_many_labels = not (study.budget or study.dp_sgd) and counted >= MANY_ROWS
    distributions, detailed = {}, has_many_labels and len(numbers) <= FEW_NUMBERS
    if numbers:
        magnitudes = totals[Magnitudes]
        coarse = [Distribution.of(own, magnitudes.noise) for own in magnitudes.values]
        distributions = refined(
            dict(zip(numbers, coarse, strict=True)), study, sites, add_up, detailed
        )
    pieces = scaling.pieces_for(len(numbers), detailed=detailed)
    columns: list[NumberColumn | CategoryColumn] = []
    moments, start = [np.empty((2, 0))], 0
    for column in draft.columns:
        if isinstance(column, NumberColumn):
            columns.append(
                own := scaling.scaled(column, distributions[column.name], study.min_count, pieces)
            )
            moments.append(scaling.input_moments(own, distributions[column.name]))
        else:
            every, end = totals[CategoryCounts], start + len(column.categories) + 1
            own_counts, start = every._replace(values=every.values[start:end]), end
            commonest, counts = _commonest(column, own_counts, study.min_count)
            columns.append(commonest)
            moments.append(np.tile((counts / counted).clip(0, 1), (2, 1)))
    changes: dict[str, object] = {"columns": columns}
    if draft.vocabulary and words:
        changes["vocabulary"] = _vocabulary(
            draft.vocabulary, totals[WordFrequencies].values, counted
        )
    if draft.encoder and VectorMoments in totals:
        changes["encoder"] = _scaled(draft.encoder, totals[VectorMoments].values / counted)
    # Built anew, since a schema keeps the features that it has worked out.
    schema = Schema(**{name: getattr(draft, name) for name in Schema.model_fields} | changes)
    return schema.with_spreads(*_centres_and_spreads(np.hstack(moments)))


def other_inputs(schema: Schema) -> list[AnyStatistic]:
    """The moments of the words or patches, which sites can sum once they have joined."""
    count = len(schema.features.of_input) - len(schema.centres)
    return [InputMoments(inputs=count)] if count else []


def with_other_inputs(schema: Schema, moments: Amount, rows: int) -> Schema:
    centres, spreads = _centres_and_spreads(moments.values.clip(min=0) / rows)
    return schema.with_spreads(
        np.append(schema.centres, centres), np.append(schema.spreads, spreads)
    )


def require_totals(totals: Totals) -> None:
    if not totals:
        raise RunFailedError(
            "The sites have spent their privacy budgets, so none can describe its data."
        )


def _centres_and_spreads(moments: Array) -> tuple[Array, Array]:
    means, squares = moments
    return means.round(4), np.sqrt(np.maximum(squares - means**2, 0)).round(4)


def refined(
    distributions: dict[str, Distribution],
    study: PrivacySettings,
    sites: frozenset[str],
    add_up: AddUp,
    detailed: bool,
) -> dict[str, Distribution]:
    for number in range(REFINEMENTS_WITH_NOISE if study.dp_sgd else REFINEMENTS):
        least = FOR_A_FINER_LOOK * study.min_count
        crowded = {
            n: at
            for n, each in distributions.items()
            if len(at := each.crowded(least, detailed=detailed))
        }
        if not crowded:
            break
        spans = np.zeros((len(crowded), max(map(len, crowded.values())), 2))
        for own, (name, at) in zip(spans, crowded.items(), strict=True):
            own[: len(at)] = np.stack(
                [distributions[name].starts[at], distributions[name].ends[at]], 1
            )
        wanted = Refinement(columns=list(crowded), spans=spans)
        if not (totals := add_up(Question(f"refinement {number}", [wanted], sites)).totals):
            break
        parts = totals[Refinement]
        distributions = distributions | {
            name: distributions[name].refined(at, own[: len(at)], parts.noise)
            for own, (name, at) in zip(parts.values, crowded.items(), strict=True)
        }
    return distributions


def _commonest(draft: CategoryColumn, rows: Amount, min_count: int) -> tuple[CategoryColumn, Array]:
    """The column, and the rows behind each of its inputs."""
    kept = sorted(
        np.argsort(-rows.values[:-1], kind="stable")[:MAX_CATEGORIES].tolist(),
        key=lambda at: natural_order(draft.categories[at]),
    )
    column = CategoryColumn(
        name=draft.name,
        categories=[draft.categories[at] for at in kept],
        marks_missing=rows.values[-1] >= max(min_count, NOISE_FLOOR * rows.noise),
    )
    return column, rows.values[[*kept, -1]][: column.width]


def _scaled(draft: Pretrained, moments: Array) -> Pretrained:
    (centre, squares), names = moments[:2], moments[2:]
    variances = np.maximum(squares - centre**2, 0)
    # Some coordinates never vary, and would be all rounding.
    scale = np.sqrt(variances + 0.1 * variances.mean() + 1e-6)
    scaled = draft.model_copy(
        update={"centre": centre.round(4).tolist(), "scale": scale.round(4).tolist()}
    )
    vectors: list[list[float]] = [
        scaled.standardised(own).astype(float).round(3).tolist() if own.any() else []
        for own in names
    ]
    return scaled.model_copy(update={"class_vectors": vectors})


def _vocabulary(draft: Vocabulary, people: Array, rows: int) -> Vocabulary:
    kept = np.sort(np.argsort(-people, kind="stable")[:MAX_WORDS]).tolist()
    idf = [round(1 + math.log(max(1, rows / max(people[at], 1))), 4) for at in kept]
    return draft.model_copy(update={"words": [draft.words[at] for at in kept], "idf": idf})
