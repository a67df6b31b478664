"""A table's artifacts, with row-level differential privacy."""

import numpy as np
from pydantic import TypeAdapter

from client_app.data.rows import Rows
from client_app.explain.additive import fit_additive, shares_of
from client_app.explain.table_explainer import CELLS_AT_ONCE, ROWS, ROWS_AT_THE_END, is_final_review
from client_app.privacy.ledger import Ledger, noise, uniform
from common.models import top_k
from common.protocol import wire
from common.protocol.artifact import compress
from common.protocol.curves import as_curves
from common.protocol.replies import Explanation
from common.protocol.requests import Review
from common.record import Array

LIKE_MADE_UP_ROWS = 0.5  # how far a column's influence at a site is expected to be from theirs

_EXPLANATION = TypeAdapter(Explanation)


def explain_table_privately(
    rows: Rows, review: Review, round_: int, ledger: Ledger
) -> Explanation | None:
    """The surrogate sees no row, so each row's influences follow from that row alone. They are
    clipped and summed with noise, and drawn towards those of made-up rows as far as the noise
    calls for. `None` once the budget is spent."""
    cost, levels, study = ledger.artifact_cost, rows.levels, ledger.study

    def make() -> bytes:
        random = np.random.default_rng(study.seed)
        surrogate = fit_additive(rows.model, None, 3 * ROWS, rows.schema, levels, random)
        at_once = max(CELLS_AT_ONCE // len(levels.columns) // len(surrogate.bias), 32)

        def influences(inputs: Array) -> Array:
            redrawn = levels.drawn(ROWS, random)[(uniform((len(inputs),)) * ROWS).astype(int)]
            return surrogate.influences(levels.places(inputs), levels.places(redrawn), levels)

        made_up = influences(levels.drawn(min(ROWS_AT_THE_END, at_once), random))
        bound = np.quantile(np.linalg.norm(made_up, axis=(0, 2)), 0.9) + 1e-9

        expected = clipped_sum(made_up, bound) / made_up.shape[1]
        drawn = rows.tensor(np.flatnonzero(uniform((len(rows.data),)) < review.chance))
        sums = (clipped_sum(influences(rows.dense(some)), bound) for some in drawn.split(at_once))
        count = max(review.chance * len(rows.data), 1)
        noisy, sigma = (each / count for each in with_noise(sum(sums, 0 * expected), bound, cost))
        if len(noisy) == 2:  # They mirror each other.
            noisy[:] = noisy.mean(axis=0)
        variance = (LIKE_MADE_UP_ROWS * expected) ** 2
        means = expected + (noisy - expected) * variance / (variance + sigma**2)
        signed = shares_of(means.clip(min=0)) * surrogate.effects.trends(levels)
        artifact, curves = (
            compress(signed, top_k(study, rows.schema)),
            as_curves(surrogate.effects, levels, is_final=is_final_review(review)),
        )
        return wire.encode(Explanation(artifact=artifact, curves=curves))

    released = ledger.release("artifact", round_, cost, make, keep_from=round_ - 1)
    return None if released is None else wire.decode(released, _EXPLANATION)


def clipped_sum(influences: Array, bound: float) -> Array:
    """Over the rows of [classes, rows, columns], none of which moves it further than `bound`."""
    lengths = np.linalg.norm(influences, axis=(0, 2), keepdims=True)
    return np.asarray((influences / np.maximum(lengths / bound, 1)).sum(axis=1))


def with_noise(sums: Array, bound: float, cost: float) -> tuple[Array, Array]:
    """The sums, and the deviation of the noise that they now have."""
    sigma = np.asarray(bound / cost**0.5)
    return sums + sigma * noise(sums.shape), sigma
