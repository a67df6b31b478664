"""The first things that the report says, and that the command line prints."""

from collections import Counter
from collections.abc import Iterator

from common.formats.status import RunStatus
from fedlantern.report import participation
from fedlantern.report.contents import Contents
from fedlantern.report.evidence import TITLES, Gap, get_metric_name
from fedlantern.report.headline import describe_baseline_warnings, describe_performance
from fedlantern.report.words import counted, listed, sentence

GAPS_NAMED = 3


def state_of(status: RunStatus) -> str:
    after = f"after round {status.round}" if status.round else "before its first round ended"
    why = f" {sentence(status.reason)}" if status.reason else ""
    match status.state:
        case "running":
            return f"This study is still running, with {counted(status.round, 'round')} done."
        case "finished":
            return f"This study finished{f' {after}' * bool(status.round)}.{why}"
        case "stopped":
            return f"This study was stopped {after}.{why}"
        case "failed":
            return f"This study failed {after}.{why}"


def summary(run: Contents) -> list[str]:
    warnings = (f"Warning: {text}" for text in run.data_warnings)
    return [*warnings, *result(run), *cautions(run), *findings(run)]


def result(run: Contents) -> list[str]:
    """What was done, and how well it came out."""
    if not (run.is_evaluation or run.has_model):
        return ["No model has been trained."]
    if run.metrics.empty:
        return ["No round has been evaluated yet."]
    return [_what_was_done(run), *_how_well(run)]


def cautions(run: Contents) -> list[str]:
    """What a reader must know before trusting the result."""
    found = []
    if run.has_model and not run.is_evaluation:
        if absent := participation.absentees(run.status):
            missed = (
                "did not train in the last round"
                if run.status.unrecorded_rounds
                else "never trained"
            )
            found.append(f"{listed(absent)} {missed}.")
        if dropped := participation.dropouts(run.status):
            found.append(f"{listed(dropped)} dropped out before round {run.status.round}.")
    if not run.is_conclusive:
        return found
    found += describe_baseline_warnings(run)
    for column, gap in list(run.evidence.subgroup_gaps.items())[:GAPS_NAMED]:
        found.append(gap_text(gap, f"where {column} is"))
    if site_gap := run.evidence.site_gap:
        found.append(gap_text(site_gap, "at"))
    if run.is_unfaithful:
        found.append(
            f"Its shared explanation agrees with it on only {run.last['agreement']:.0%} of "
            "held-out rows, so do not rely on that explanation."
        )
    found += run.departures
    if run.study.epsilon and run.study.explain and not run.is_evaluation:
        found.append(
            "Privacy noise drowned its explanation: that needs more rows, or a larger epsilon."
            if run.explanation is None
            else "Its explanation carries privacy noise, which at small sites can mislead."
        )
    return found


def findings(run: Contents) -> list[str]:
    if not run.is_conclusive:
        return []
    found = []
    if (random := run.against_random) is not None and not random.empty:
        same = random.iloc[-1]
        found.append(
            f"With {counted(same['labels'], 'label')} chosen at random, it would be "
            f"right on {same['random']:.1%}."
        )
    if verdicts := run.evidence.compare_with_local_models(run.group_metric):
        found.append(joining_text(verdicts, run.group_metric))
    shared = run.explanation
    if shared and not run.is_unfaithful and not run.schema.features.grid and shared.leading:
        found.append(f"It relies most on: {', '.join(shared.leading)}.")
    return found


def gap_text(gap: Gap, where: str) -> str:
    score, low, high = TITLES[gap.low_score.name], gap.low_score, gap.high_score
    return (
        f"{score} is {low.brief} {where} {gap.lower}, and "
        f"{high.brief} {where} {gap.higher}. That gap is unlikely to be chance."
    )


def joining_text(verdicts: dict[str, str], metric: str) -> str:
    counts, parts = Counter(verdicts.values()), []
    for outcome, word in {"better": "higher", "worse": "lower"}.items():
        clear = counts[f"clearly {outcome}"]
        if sites := clear + counts[outcome]:
            sureness = f"{clear} beyond chance" if clear else "within chance"
            parts.append(f"{word} at {counted(sites, 'site')} ({sureness})")
    if counts["the same"]:
        parts.append(f"the same at {counted(counts['the same'], 'site')}")
    name = get_metric_name(metric)
    return f"Against what each site gets alone, the shared model's {name} is {listed(parts)}."


def _what_was_done(run: Contents) -> str:
    label = run.schema.label
    if run.is_evaluation:
        return f"Nothing was trained: a finished model that predicts {label} was only scored."
    trained, invited = len(participation.trainers(run.status)), len(run.status.sites)
    sites = f"{trained} of " * (trained < invited) + counted(invited, "site")
    spent = f"{counted(run.last['labels'], 'label')} in {counted(run.last['round'], 'round')}"
    if run.status.state != "finished":
        return f"When its model of {label} was last scored, it had had {spent}."
    return f"{sites} trained a model to predict {label}, with {spent}."


def _how_well(run: Contents) -> Iterator[str]:
    overall, noun = run.evidence.overall, "row" if run.is_evaluation else "held-out row"
    if not (accuracy := overall.get("accuracy")):
        yield f"Its accuracy is not known: {run.withheld or 'too few rows are held out'}."
    if run.is_too_small:
        yield "This study is too small to measure its model, so it draws no conclusion."
        if accuracy:
            span = f", and its accuracy could be anything from {accuracy.interval}"
            yield f"It has {counted(accuracy.rows, noun)}{span * bool(accuracy.interval)}."
    elif accuracy:
        yield from describe_performance(run)
