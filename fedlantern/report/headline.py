"""Which metric a study's result leads with, and the sentences that state that result."""

from collections.abc import Iterator

from fedlantern.report.contents import Contents
from fedlantern.report.evidence import Score, get_metric_name
from fedlantern.report.words import counted

LOW_RECALL = 0.5


def describe_performance(run: Contents) -> Iterator[str]:
    """Yield a sentence for the primary metric, then its supporting metrics, then the accuracy."""
    overall, metric = run.evidence.overall, run.primary_metric
    noun = "row" if run.is_evaluation else "held-out row"
    ranking_metrics = ["auroc"] if "auroc" in overall and metric != "auroc" else []
    if metric in ("sensitivity", "specificity"):
        yield from _describe_detection(run, metric, noun)
        if metric == "sensitivity" and "average_precision" in overall:
            ranking_metrics.insert(0, "average_precision")
    elif metric != "accuracy":
        yield _describe_metrics([overall[metric]])
        if recall := _find_lowest_recall(run):
            yield f"Its lowest sensitivity is {recall[1].brief}, for “{recall[0]}”."
    suffix = ""
    if ranking_metrics and metric == "accuracy":
        suffix = f", with an AUROC of {overall['auroc']}"
    elif ranking_metrics:
        yield _describe_metrics([overall[name] for name in ranking_metrics])
    accuracy = overall["accuracy"]
    rows = counted(accuracy.rows, noun)
    yield f"It is right on {accuracy.brief} of {rows}{_format_interval(accuracy)}{suffix}."
    if baseline := overall.get("commonest_class_accuracy"):
        yield f"Always guessing the commonest class is right on {baseline.brief}."


def describe_baseline_warnings(run: Contents) -> Iterator[str]:
    """Compare with a constant prediction, by balanced accuracy where accuracy would mislead."""
    overall = run.evidence.overall
    baseline, balanced = overall.get("commonest_class_accuracy"), overall.get("balanced_accuracy")
    if balanced and balanced.interval and run.primary_metric != "accuracy":
        if balanced.low <= 1 / len(run.schema.classes):
            yield "Its balanced accuracy is not clearly above that of always guessing one class."
    elif baseline and overall["accuracy"].low <= baseline.estimate:
        yield "Its accuracy is not clearly above that of always guessing the commonest class."
    sensitivity, auroc = overall.get("sensitivity"), overall.get("auroc")
    is_ranked = auroc and auroc.low > 0.5 and run.schema.threshold is None
    if is_ranked and sensitivity and sensitivity.estimate < LOW_RECALL:
        yield (
            f"It misses most rows that are “{run.positive}”, though it ranks them better than "
            "chance. The setting “threshold” trades false positives for sensitivity."
        )


def _describe_detection(run: Contents, metric: str, noun: str) -> Iterator[str]:
    """`metric` is the recall of one of two classes: sensitivity or specificity."""
    overall, is_positive = run.evidence.overall, metric == "sensitivity"
    name = next(each for each in run.schema.classes if (each == run.positive) == is_positive)
    if not (recall := overall.get(metric)):
        yield f"Too few {noun}s are “{name}” to measure its {metric}."
    elif recall.rows > 0 and recall.value >= 0:  # neither is NaN
        yield (
            f"It finds {'about ' * run.is_noisy}{recall.value * recall.rows:,.0f} of "
            f"{counted(recall.rows, noun)} labelled “{name}”: a {metric} of {recall}."
        )
    else:
        yield f"Its {metric}, the share of “{name}” that it finds, is {recall}."
    precision_metric = f"{'positive' if is_positive else 'negative'}_predictive_value"
    if precision := overall.get(precision_metric):
        yield _describe_metrics([precision])


def _find_lowest_recall(run: Contents) -> tuple[str, Score] | None:
    classes = run.evidence.weakest_classes_first.items()
    return next(((name, s["sensitivity"]) for name, s in classes if "sensitivity" in s), None)


def _describe_metrics(scores: list[Score]) -> str:
    clauses = (f"{get_metric_name(score.name)} is {score}" for score in scores)
    return f"Its {', and its '.join(clauses)}."


def _format_interval(score: Score) -> str:
    return f" (95% interval {score.interval})" if score.text and score.interval else ""
