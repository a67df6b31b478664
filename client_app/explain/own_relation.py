"""How a site's own labels follow each column, where that is not how the model does.

Every site explains the same model, so their explanations agree even where their patients do not.
Here the surrogate is corrected by the site's labels: a forward selection by Rao's score test, in a
logistic regression that leaves the mix of classes and the model's confidence free.
"""

import numpy as np
from scipy.special import ndtri, softmax

from common.modalities.table.effects import Effects
from common.modalities.table.levels import Levels
from common.record import Array

SIGNIFICANCE = 0.002  # for all of a site's columns together
MOST_DEPARTURES, MOST_COLUMNS = 3, 64
FEW_CLASSES = 6  # With more, only the columns that the model uses are tested.
RIDGE, STEPS = 0.05, 8


def own_relation(effects: Effects, places: Array, labels: Array, levels: Levels) -> Array:
    """[classes, columns]: shares of 1, negative where the labels reverse the model's effect."""
    classes, sizes = len(effects.main), effects.sizes(levels)
    columns = np.argsort(-sizes.sum(axis=0), kind="stable")[:MOST_COLUMNS]
    # The ways in which a column may differ: by its scale, or by a trend for one class.
    shapes = [effects.main]
    if classes <= FEW_CLASSES:
        contrasts = (np.eye(classes) - 1 / classes)[classes == 2 :]
        shapes += [np.outer(each, levels.trend) for each in contrasts]
    alone = (Effects(main=each, pairs=[], joint=effects.joint[:, :0]) for each in shapes)
    ways = np.concatenate([each.by_column(places, levels)[..., columns] for each in alone], 2)
    ways -= ways.mean(axis=1, keepdims=True)  # or a column that is constant here would be huge
    spreads = ways.std(axis=1).max(axis=0) + 1e-9
    logits = effects.by_column(places, levels).sum(axis=2, keepdims=True)
    intercepts = np.eye(classes)[:, None].repeat(len(labels), axis=1)
    confidence, changes = _selected(np.concatenate([logits, intercepts], 2), ways / spreads, labels)
    # Exact coefficients would be sums of a few labels, from which those could be solved.
    main = np.sign(confidence) * effects.main
    for way, change in changes.items():
        shape, own = shapes[way // len(columns)], levels.of_column(columns[way % len(columns)])
        main[:, own] += _round_coarsely(change / spreads[way] / abs(confidence)) * shape[:, own]
    corrected = Effects(main=main, pairs=effects.pairs, joint=np.sign(confidence) * effects.joint)
    is_reversed = levels.summed(main * effects.main * levels.shares) < 0
    sizes = corrected.sizes(levels)
    return np.asarray(np.where(is_reversed, -sizes, sizes) / (sizes.sum(1, keepdims=True) + 1e-12))


def _round_coarsely(value: float) -> float:
    """Return the nearest power of the square root of 2, with the sign of `value`."""
    return float(np.sign(value) * 2 ** (np.round(2 * np.log2(abs(value) + 1e-12)) / 2))


def _selected(given: Array, ways: Array, labels: Array) -> tuple[float, dict[int, float]]:
    """The factor on the first of `given`, and the significant `ways` with their coefficients.

    Both are [classes, rows, terms].
    """
    truth, least = np.eye(len(given))[labels].T, -ndtri(SIGNIFICANCE / 2 / ways.shape[2])
    chosen: list[int] = []
    while True:
        terms = np.concatenate([given, ways[..., chosen]], 2)
        fit, start = np.zeros(terms.shape[2]), np.eye(terms.shape[2])[0]
        for _ in range(STEPS):
            chances = softmax(terms @ fit, axis=0)
            rooted = _rooted(terms, chances)
            covariance = np.linalg.inv(rooted.T @ rooted + RIDGE * np.eye(len(fit)))
            fit += covariance @ (np.tensordot(truth - chances, terms) - RIDGE * (fit - start))
        tried = _rooted(ways, chances)
        shared = rooted.T @ tried
        variances = np.square(tried).sum(axis=0) - (shared * (covariance @ shared)).sum(axis=0)
        scores = np.abs(np.tensordot(truth - chances, ways)) / np.sqrt(variances.clip(0) + 1)
        scores[chosen] = 0
        if scores.max() < least or len(chosen) == MOST_DEPARTURES:
            break
        chosen.append(int(scores.argmax()))
    # Rows near the boundary say little of the confidence, so it takes much to reverse that.
    is_reversed = fit[0] < -least * np.sqrt(covariance[0, 0])
    changes = dict(zip(chosen, fit[given.shape[2] :].tolist(), strict=True))
    return float(fit[0] if is_reversed else max(fit[0], 0.1)), changes


def _rooted(terms: Array, chances: Array) -> Array:
    """A matrix whose Gram matrix is the Fisher information."""
    centred = terms - (chances[..., None] * terms).sum(axis=0)
    return np.asarray(centred * np.sqrt(chances)[..., None]).reshape(-1, terms.shape[2])
