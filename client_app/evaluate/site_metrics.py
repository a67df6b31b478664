"""A site's exact metrics, and the review that it keeps for its page. Neither leaves the site."""

import numpy as np
import pandas as pd

from client_app.labels.store import Store
from common.formats.notes import REVIEW, KeptReview, SiteMetrics, read_review
from common.intervals import compute_auroc_interval
from common.protocol import wire
from common.protocol.replies import Findings
from common.protocol.requests import Deliver, Train
from common.protocol.statistics.protocol import Scored
from common.record import Array


def compute_site_metrics(rows: Scored) -> SiteMetrics | None:
    """Return the accuracy and, if the rows have two classes, the macro-averaged AUROC."""
    if not len(rows.rows):
        return None
    masks = {label: rows.labels == label for label in np.unique(rows.labels).tolist()}
    auroc = low = high = None
    if len(masks) >= 2:
        auroc = float(np.mean([_compute_auroc(rows.probabilities[:, c], masks[c]) for c in masks]))
        positives = min(len(pd.unique(rows.people[mask])) for mask in masks.values())
        negatives = max(len(pd.unique(rows.people)) - positives, 1)
        low, high = compute_auroc_interval(auroc, positives, negatives)
    accuracy = rows.right.mean()
    return SiteMetrics(
        test_rows=len(rows.rows), accuracy=accuracy, auroc=auroc, auroc_low=low, auroc_high=high
    )


def keep_review(store: Store, request: Train, findings: Findings, rows: Scored) -> None:
    assert request.review
    kept = KeptReview(
        round=request.round - 1,
        weights=request.weights,
        prior=request.review.prior,
        prior_round=request.review.prior_round,
        effects=request.review.effects,
        centres=request.review.centres,
        spreads=request.review.spreads,
        positive=request.review.positive,
        artifact=findings.explanation and findings.explanation.artifact,
        curves=findings.explanation and findings.explanation.curves,
        score=compute_site_metrics(rows),
    )
    store.note(request.run, REVIEW, wire.encode(kept))


def keep_last_prior(store: Store, delivery: Deliver) -> None:
    """It was merged from the last reviews, so none of those came with it."""
    shared = {name: getattr(delivery, name) for name in ("prior", "prior_round", "effects")}
    update_review(store, delivery.run, **shared, positive=delivery.agreed.positive)


def update_review(store: Store, run: str, **fields: object) -> None:
    if review := last_review(store, run):
        store.note(run, REVIEW, wire.encode(review.model_copy(update=fields)))


def last_review(store: Store, run: str) -> KeptReview | None:
    saved = store.recall(run, REVIEW)
    return read_review(saved) if saved else None


def _compute_auroc(scores: Array, is_positive: Array) -> float:
    negatives, positives = np.sort(scores[~is_positive]), scores[is_positive]
    beaten = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
    return float(beaten.mean() / 2 / len(negatives))
