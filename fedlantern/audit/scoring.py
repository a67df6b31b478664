"""From an attack's evidence to its advantage, without the bias of choosing a best threshold."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_curve
from sklearn.model_selection import StratifiedKFold

from common.record import Array
from fedlantern.audit.game import Evidence

FALSE_POSITIVE_RATE = 0.01
FOLD_COUNT = 5
MIN_TRIALS_PER_OUTCOME = 10  # with fewer, the rates are left empty
BOOTSTRAP_COUNT = 200
CERTAIN_SCORE = 1e9


class AttackScore(NamedTuple):
    rows: int
    certain: int  # secrets that the attack claimed to have proven, and got right
    falsely_certain: int
    advantage: float = np.nan  # true positive rate less false positive rate
    advantage_std_error: float = np.nan
    tpr_at_1_percent_fpr: float = np.nan
    tpr_std_error: float = np.nan


def score_evidence(evidence: Evidence, is_trial: Array, bits: Array) -> AttackScore:
    """Score the trials, each by weights and a threshold that were fitted on other trials.

    Args:
        evidence: An attack's output.
        is_trial: [rows], whether the row's secret was hidden from the attack.
        bits: [rows], the index of the row's true hypothesis.
    """
    bits, certainty = bits[is_trial].astype(bool), evidence.certainty[is_trial]
    in_scope = (is_trial if evidence.scope is None else evidence.scope)[is_trial]
    verdicts = (certainty * np.where(bits, 1, -1))[in_scope]
    score = AttackScore(len(verdicts), int((verdicts > 0).sum()), int((verdicts < 0).sum()))
    if np.bincount(bits[in_scope], minlength=2).min() < MIN_TRIALS_PER_OUTCOME:
        return score
    scores, guesses = _cross_fit_guesses(evidence.features[is_trial], certainty, bits)
    scores, guesses, bits = scores[in_scope], guesses[in_scope], bits[in_scope]
    outcomes = guesses[bits], guesses[~bits]
    # Agresti and Caffo's adjustment, so that a rate of 0 or 1 has an error too.
    rates = np.array([(each.sum() + 1) / (len(each) + 2) for each in outcomes])
    variances = rates * (1 - rates) / [len(each) + 2 for each in outcomes]
    generator, positives, negatives = np.random.default_rng(0), scores[bits], scores[~bits]
    resampled = [
        compute_tpr(*(generator.choice(each, len(each)) for each in (positives, negatives)))
        for _ in range(BOOTSTRAP_COUNT)
    ]
    return score._replace(
        advantage=outcomes[0].mean() - outcomes[1].mean(),
        # Each trial is scored, and also fits the other folds, which at most doubles the variance.
        advantage_std_error=np.sqrt(2 * variances.sum()),
        tpr_at_1_percent_fpr=compute_tpr(positives, negatives),
        tpr_std_error=float(np.hypot(np.std(resampled), 1 / len(positives))),
    )


def compute_tpr(positives: Array, negatives: Array) -> float:
    """The true positive rate at `FALSE_POSITIVE_RATE`. Tied scores are split at random."""
    allowed_count = FALSE_POSITIVE_RATE * len(negatives)
    threshold = np.sort(negatives)[-1 - int(allowed_count)]
    tie_share = (allowed_count - (negatives > threshold).sum()) / (negatives == threshold).sum()
    return float((positives > threshold).mean() + tie_share * (positives == threshold).mean())


def _cross_fit_guesses(features: Array, certainty: Array, bits: Array) -> tuple[Array, Array]:
    """Each trial's score and guess. Neither depends on that trial's own bit."""
    features = np.nan_to_num(features)
    if features.shape[1] > 1:  # normal scores, so that no heavy tail decides a weight
        features = ndtri(rankdata(features, axis=0) / (len(features) + 1))
    scores, guesses = np.zeros(len(bits)), np.zeros(len(bits), bool)
    for fitting, testing in StratifiedKFold(FOLD_COUNT, shuffle=True, random_state=0).split(
        features, bits
    ):
        fold_scores = features[:, 0]
        if features.shape[1] > 1:
            model = LogisticRegression(max_iter=1_000).fit(features[fitting], bits[fitting])
            fold_scores = model.decision_function(features)
        fold_scores = np.where(certainty, certainty * CERTAIN_SCORE, fold_scores)
        false_rates, true_rates, thresholds = roc_curve(
            bits[fitting], fold_scores[fitting], drop_intermediate=False
        )
        best = np.argmax(true_rates - false_rates)
        scores[testing] = fold_scores[testing]
        guesses[testing] = fold_scores[testing] > thresholds[best : best + 2].mean()
    return scores, guesses
