"""Evaluations of made-up scores: the real statistics, noise and estimators, without a run."""

from types import SimpleNamespace

import numpy as np
from scipy.special import softmax
from sklearn import metrics

from client_app.privacy.label_accountant import convert_epsilon_to_rho
from client_app.privacy.label_noise import add_skellam_noise, compute_noise_variance
from common.modalities.schema import Schema
from common.protocol.bins import assign_score_bins
from common.protocol.requests import Sum
from common.protocol.statistics.held_out import LabelStatistic
from common.protocol.statistics.snapshot import Snapshot
from common.protocol.statistics.vectors import Amount
from common.study import Study
from server_app.evaluate.final import FinalEvaluator
from server_app.federation.summing import Summed


def draw_scores(generator, row_count, prevalences, skill, sharpness=1.0, hard_fraction=0.0):
    """Return probabilities and labels. The model knows nothing of `hard_fraction` of the rows."""
    labels = generator.choice(len(prevalences), row_count, p=prevalences)
    is_easy = generator.random((row_count, 1)) >= hard_fraction
    signal = skill * np.eye(len(prevalences))[labels] * is_easy
    evidence = signal + generator.normal(size=signal.shape)
    return softmax(sharpness * (skill * evidence + np.log(prevalences)), axis=1), labels


def build_snapshot(probabilities, labels, is_noisy):
    return Snapshot(
        run="",
        digest="",
        revision=1,
        class_count=probabilities.shape[1],
        keys=np.arange(len(labels)),
        subject_ids=np.arange(len(labels)),
        labels=labels,
        predictions=probabilities.argmax(axis=1),
        score_bins=assign_score_bins(probabilities, is_coarse=is_noisy),
    )


def evaluate_scores(probabilities, labels, generator=None, site_count=4):
    """Return the final evaluation's results: with the default noise if there is a `generator`."""
    rows, study = build_snapshot(probabilities, labels, bool(generator)), Study()
    budget = convert_epsilon_to_rho(study.evaluation_epsilon, study.delta)
    inflation = site_count * Sum(step="", statistics=[], min_sites=site_count).noise_fraction

    def compute_total(statistic):
        values = statistic.compute_sums(rows, None).astype(float)
        if not (generator and isinstance(statistic, LabelStatistic)):
            return Amount(values)
        variance = inflation * compute_noise_variance(statistic, statistic.budget_fraction * budget)
        return Amount(add_skellam_noise(values, variance, generator), variance)

    def count(request):
        return Summed({}, {type(s): compute_total(s) for s in request.statistics}, frozenset("a"))

    classes = [str(index) for index in range(probabilities.shape[1])]
    positive = "1" if len(classes) == 2 else None
    schema = Schema(label="y", classes=classes, positive=positive)
    state = SimpleNamespace(study=study.changed({"positive": positive}), agreed=schema)
    return FinalEvaluator(state, count, is_noisy=bool(generator)).evaluate_model([]).results


def compute_reference_metrics(probabilities, labels, positive=1):
    """By scikit-learn."""
    class_count, predictions = probabilities.shape[1], probabilities.argmax(axis=1)
    present, is_class = np.unique(labels), np.eye(class_count)[labels]
    ranked = [positive] if class_count == 2 else present
    calibrated = np.ones_like(labels) if class_count == 2 else predictions
    confidence = probabilities[np.arange(len(labels)), calibrated]
    gaps = np.bincount(
        np.ceil(confidence * 10).clip(1).astype(int), confidence - (labels == calibrated)
    )
    recalls = metrics.recall_score(labels, predictions, labels=present, average=None)
    precisions = [metrics.average_precision_score(labels == c, probabilities[:, c]) for c in ranked]
    reference = {
        "accuracy": metrics.accuracy_score(labels, predictions),
        "balanced_accuracy": recalls.mean(),
        "auroc": metrics.roc_auc_score(is_class[:, present], probabilities[:, present]),
        "average_precision": np.mean(precisions),
        "calibration_error": np.abs(gaps).sum() / len(labels),
    }
    if class_count == 2:
        reference |= {"specificity": recalls[1 - positive], "sensitivity": recalls[positive]}
    return reference
