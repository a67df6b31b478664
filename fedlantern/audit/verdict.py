"""Whether the transcript reveals more than the pooled model, allowing for sampling error."""

from itertools import product
from statistics import NormalDist
from typing import Literal

import numpy as np
import pandas as pd

from fedlantern.audit.game import Secret

type Outcome = Literal["passed", "failed", "inconclusive"]

TOLERANCE = 0.05  # by which an attack may exceed the best one on the pooled model
SIGNIFICANCE = 0.05
# A pooled model has seen no held-out label, so those are compared with its training labels.
COMPARED_SECRETS = {
    "Membership": [Secret.MEMBERSHIP],
    "Labels": [Secret.LABEL, Secret.HELD_OUT_LABEL],
}
# For each measure: its description, and the column of its standard error.
MEASURES = {
    "advantage": ("advantage", "advantage_std_error"),
    "tpr_at_1_percent_fpr": ("true positives at 1% false positives", "tpr_std_error"),
}


def judge_results(results: pd.DataFrame) -> tuple[Outcome, str]:
    """The outcome of an audit's results, and a few lines that explain it.

    The coordinator sees the delivered model too, so attacks on it count with the transcript's.
    """
    federated = results[results["target"] != "pooled"]
    pooled = results[results["target"] == "pooled"]
    proofs = federated[(federated["certain"] > 0) & (federated["falsely_certain"] == 0)]
    lines = [
        f"Certain of the {each.secret} of {each.certain} of {each.rows} rows: {each.attack}."
        for each in proofs.sort_values("certain", ascending=False, kind="stable")
        .drop_duplicates("secret")
        .itertuples()
    ] or ["No attack is certain of any label or member."]
    outcomes: list[Outcome] = ["failed"] if len(proofs) else []
    for (name, secrets), measure in product(COMPARED_SECRETS.items(), MEASURES):
        tested, reference = (x[x["secret"].isin(secrets)].dropna() for x in (federated, pooled))
        outcome, text = _compare_measure(tested, reference, measure, len(federated) * len(MEASURES))
        outcomes.append(outcome)
        lines.append(f"{name}, {MEASURES[measure][0]}: {text}.")
    if "failed" in outcomes:
        outcome, reason = "failed", "the coordinator learns more than a pooled model would reveal"
    elif "inconclusive" in outcomes:
        outcome, reason = "inconclusive", "sampling error could hide a leak; more labels reduce it"
    else:
        outcome, reason = "passed", f"no attack beats the pooled model's by more than {TOLERANCE}"
    return outcome, "\n".join([*lines, f"Verdict: {outcome}: {reason}."])


def _compare_measure(
    federated: pd.DataFrame, pooled: pd.DataFrame, measure: str, comparison_count: int
) -> tuple[Outcome, str]:
    """One attack that is significantly worse fails; to pass, each must be significantly within."""
    _, error = MEASURES[measure]
    if federated.empty or pooled.empty:
        return "inconclusive", "too few labelled rows to measure"
    best, reference = (each.iloc[each[measure].argmax()] for each in (federated, pooled))
    excess = federated[measure] - reference[measure] - TOLERANCE
    z_scores = excess / np.hypot(federated[error], reference[error])
    # Bonferroni's correction, since the largest of many estimates is biased upwards.
    failing_z = NormalDist().inv_cdf(1 - SIGNIFICANCE / comparison_count)
    outcome: Outcome = "inconclusive"
    if z_scores.max() > failing_z:
        outcome = "failed"
    elif z_scores.max() < NormalDist().inv_cdf(SIGNIFICANCE):
        outcome = "passed"
    federated_text, pooled_text = (
        f"{each[measure]:.2f} ± {1.96 * each[error]:.2f}" for each in (best, reference)
    )
    return outcome, f"{federated_text} ({best['attack']}), against {pooled_text} pooled"
