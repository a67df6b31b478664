"""One surrogate for all sites' rows, fitted by L-BFGS on sums of their gradients.

A site with two classes cannot tell how the model treats the rest, so its own fit leans on this one.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import scipy  # `scipy.optimize` loads when it is first used

from common.formats.checkpoint import Checkpoint
from common.modalities.schema import Schema
from common.protocol.account import permits
from common.protocol.statistics.surrogate import SurrogateGradient
from common.protocol.statistics.vectors import Totals
from common.record import Array

SUMS = 10  # for each fit
RIDGE = 0.003  # on a weight times the typical spread
DAMPING = 1.0  # times the typical variance, so that rare words and dark pixels take short steps
FIRST_STEP = 3.0  # in each class's logits

type Summing = Callable[[SurrogateGradient], Totals]


class _NoMoreSumsError(Exception): ...


def pool_surrogate(state: Checkpoint, summing: Summing, *, thorough: bool) -> None:
    """Before a review. A fit costs exchanges, so it is made in rounds 1, 2, 4, 8 and so on, and
    for the last two models.

    A study that does not trust the sum of the weights does not trust this one either.
    """
    study, schema = state.study, state.agreed
    wanted = study.explain and state.trained and study.averages and not schema.has_only_columns
    due = thorough or state.round.bit_count() == 1 or state.round == study.rounds - 1
    if wanted and due and permits(study, SurrogateGradient.disclosure):
        state.pooled_surrogate = fitted(state.pooled_surrogate, schema, summing)


def fitted(start: Array | None, schema: Schema, summing: Summing) -> Array | None:
    """The best surrogate that was tried, or `start` if the sites gave no sum."""
    centres, variances = np.array(schema.centres), np.square(schema.spreads)
    classes, typical = len(schema.classes), variances.mean() + 1e-12
    origin = np.zeros((classes, len(centres) + 1)) if start is None else start
    # The search runs over centred inputs of about the same spread.
    scales = np.append((variances > 0) / np.sqrt(variances + DAMPING * typical), 1)
    scales *= FIRST_STEP * classes**0.5
    tried: dict[float, Array] = {}
    left = iter(range(SUMS))

    def loss_and_gradient(move: Array) -> tuple[float, Array]:
        change = move.reshape(origin.shape) * scales
        change[:, -1] -= change[:, :-1] @ centres
        at = (origin + change).astype(np.float32)
        if next(left, None) is None or not (totals := summing(SurrogateGradient(at=at))):
            raise _NoMoreSumsError
        total = totals[SurrogateGradient].values
        means = total[:-1] / max(total[-1], 1)
        gradient, weights = means[:-1].reshape(origin.shape), at[:, :-1]
        gradient[:, :-1] += RIDGE * typical * weights - gradient[:, -1:] * centres
        loss = float(means[-1] + RIDGE * typical * np.square(weights).sum() / 2)
        tried[loss] = at
        return loss, (gradient * scales).ravel()

    with suppress(_NoMoreSumsError):
        scipy.optimize.minimize(
            loss_and_gradient, np.zeros(origin.size), jac=True, method="L-BFGS-B"
        )
    return tried[min(tried)] if tried else start
