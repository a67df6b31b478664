"""How often the final model's 95% intervals cover the truth under noise, and how wide they are."""

import numpy as np
import pandas as pd
import typer
from scipy.special import logit
from sklearn.linear_model import LogisticRegression

from benchmarks.tables import markdown
from tests.server_app.evaluate.trials import compute_reference_metrics, draw_scores, evaluate_scores

MODELS = {
    "calibrated": {"prevalences": [0.7, 0.3], "skill": 0.92},
    "overconfident": {"prevalences": [0.5, 0.5], "skill": 1.2, "sharpness": 2.5},
    "rare class": {"prevalences": [0.92, 0.08], "skill": 1.8, "hard_fraction": 0.25},
    "four classes": {"prevalences": [0.4, 0.3, 0.2, 0.1], "skill": 1.6},
}


def compute_truth(model: dict) -> dict[str, float]:
    probabilities, labels = draw_scores(np.random.default_rng(0), 200_000, **model)
    truth = compute_reference_metrics(probabilities, labels)
    if probabilities.shape[1] == 2:
        logits = logit(probabilities[:, 1:].clip(1e-15, 1 - 1e-15))
        truth["calibration_slope"] = LogisticRegression(alpha=0).fit(logits, labels).coef_.item()
    return truth


def run_trials(model: dict, row_count: int, trial_count: int, sites: int) -> dict[str, str]:
    truth, records = compute_truth(model), []
    for seed in range(1, trial_count + 1):
        generator = np.random.default_rng(seed)
        sample = draw_scores(generator, row_count, **model)
        noisy = evaluate_scores(*sample, generator, sites).estimate_metrics()
        # Widths vary far less than coverage does, and an exact evaluation is the slower one.
        exact = evaluate_scores(*sample).estimate_metrics() if seed <= 20 else {}
        for name in truth.keys() & noisy.keys():
            _, low, high, _ = noisy[name]
            width = exact[name].high - exact[name].low if name in exact else np.nan
            records.append((name, low <= truth[name] <= high, (high - low) / width))
    table = pd.DataFrame(records, columns=["metric", "covers", "ratio"]).groupby("metric")
    summary = table.agg({"covers": "mean", "ratio": "median"})
    return {name: f"{row.covers:.0%}, {row.ratio:.2f}" for name, row in summary.iterrows()}


def main(trials: int = 600, rows: str = "50,500,5000", sites: int = 4) -> None:
    lines = {
        f"{name}, {row_count} rows": run_trials(model, int(row_count), trials, sites)
        for name, model in MODELS.items()
        for row_count in rows.split(",")
    }
    print(markdown(pd.DataFrame(lines).T.fillna("")))


if __name__ == "__main__":
    typer.run(main)
