"""What pooling the rows would give: scikit-learn's models, asking about their smallest margins."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import metrics
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from common.data.dataset import Dataset
from common.limits import MAX_CATEGORIES
from common.modalities.table.values import as_numbers
from common.record import Array
from common.study.names import value_key


class Pooled(NamedTuple):
    inputs: Array | sparse.csr_array  # the training rows, and then the test rows
    labels: Array
    training_rows: int


def pooled_cells(training: Sequence[Dataset], test: Sequence[Dataset]) -> Pooled:
    """Of a table: numbers as they are, with their gaps, and a column for each category."""
    parts, columns = [*training, *test], []
    for name, kind in parts[0].kinds.items():
        cells = [own for data in parts if (own := data.column(name)) is not None]
        if len(cells) < len(parts) or kind in ("identifier", "empty"):
            continue
        whole = pd.concat(cells, ignore_index=True)
        if whole.dtype.kind in "fM":
            columns.append(as_numbers(whole))
        else:
            values = whole.fillna("").map(lambda cell: value_key(str(cell)))
            columns += [values == each for each in values.value_counts().index[:MAX_CATEGORIES]]
    return pooled(np.array(columns, float).T, training, test)


def pooled(
    inputs: Array | sparse.csr_array, training: Sequence[Dataset], test: Sequence[Dataset]
) -> Pooled:
    names = pd.concat([data.labels for data in [*training, *test]]).map(value_key)
    return Pooled(inputs, pd.factorize(names)[0], sum(map(len, training)))


def peers(seed: int, *, for_cells: bool) -> dict[str, Any]:
    """With their default settings. Boosting takes minutes a fit on words or pixels."""
    forest, linear = RandomForestClassifier(random_state=seed), LogisticRegression(max_iter=300)
    if not for_cells:
        return {"random forest": forest, "logistic regression": linear}
    filled = SimpleImputer(strategy="median", add_indicator=True)
    tamed = FunctionTransformer(np.arcsinh)
    return {
        "boosting": HistGradientBoostingClassifier(random_state=seed),
        "random forest": forest,
        "logistic regression": make_pipeline(filled, StandardScaler(), tamed, linear),
    }


def learning_curve(
    model: Any,
    rows: Pooled,
    first: int,
    labels: Sequence[int],
    seed: int,
    *,
    by_margin: bool = True,
) -> pd.DataFrame:
    """A line of scores for each count of `labels`, after `first` random ones."""
    order, lines = np.random.default_rng(seed).permutation(rows.training_rows), []
    test, known = np.arange(rows.training_rows, len(rows.labels)), max(first, 1)
    predict = fitted(model, rows, order[:known])
    for round_, count in enumerate(labels, start=1):
        if known < min(count, len(order)):
            if by_margin:
                second, best = np.sort(predict(order[known:]))[:, -2:].T
                order[known:] = order[known:][np.argsort(best - second, kind="stable")]
            predict = fitted(model, rows, order[: (known := count)])
        lines.append({"round": round_, "labels": count} | _scores(rows.labels[test], predict(test)))
    return pd.DataFrame(lines)


def fitted(model: Any, rows: Pooled, labelled: Array) -> Callable[[Array], Array]:
    """From rows to their probabilities [rows, classes]."""
    seen = np.unique(rows.labels[labelled])
    if len(seen) > 1:
        with warnings.catch_warnings(action="ignore"):  # of empty columns, and slow convergence
            model.fit(rows.inputs[labelled], rows.labels[labelled])

    def predict(some: Array) -> Array:
        chances = np.zeros((len(some), rows.labels.max() + 1))
        with warnings.catch_warnings(action="ignore"):
            chances[:, seen] = model.predict_proba(rows.inputs[some]) if len(seen) > 1 else 1
        return chances

    return predict


def _scores(labels: Array, chances: Array) -> dict[str, float]:
    """As metrics.csv defines them. With two classes, average precision is of the rarer."""
    held, counts = np.unique(labels, return_counts=True)
    ranked = held[[counts.argmin()]] if len(held) == 2 else held
    right = chances.argmax(1) == labels
    scores = {
        "accuracy": right.mean(),
        "balanced_accuracy": np.mean([right[labels == c].mean() for c in held]),
    }
    if len(held) > 1:
        for name, score in [
            ("auroc", metrics.roc_auc_score),
            ("average_precision", metrics.average_precision_score),
        ]:
            scores[name] = np.mean([score(labels == c, chances[:, c]) for c in ranked])
    return scores
