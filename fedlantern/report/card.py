"""The model card (Mitchell et al. 2019), with the items of TRIPOD+AI that a run can know."""

from collections.abc import Iterator
from pathlib import Path

from common.modalities import modality_of
from fedlantern.report import participation
from fedlantern.report.contents import Contents
from fedlantern.report.words import counted, listed

NAMES_SHOWN = 100


def entries(run: Contents) -> dict[str, str]:
    schema, status = run.schema, run.status
    classes = listed([f"“{name}”" for name in schema.classes], NAMES_SHOWN)
    versions = ", ".join(f"{name} {version}" for name, version in status.versions.items())
    exists = run.has_model or run.is_evaluation
    found = {
        "Purpose": run.study.purpose or "Not stated. The setting “purpose” puts it here.",
        "Predicts": f"{schema.label}, as one of {len(schema.classes)} classes: {classes}.",
        "Decision": decision(run) if exists else "",
        "Reads": " ".join(_inputs(run)),
        "Left out": " ".join(_left_out(run)) or "No column.",
        "Model": _model(run) if exists else "None has been trained.",
        "Data": _data(run),
        "Labels": "" if run.is_evaluation else _labels(run),
        "Scored on": _held_out(run),
        "Versions": f"At the coordinator: {versions}." if versions else "Not recorded.",
    }
    return {title: text for title, text in found.items() if text}


def decision(run: Contents) -> str:
    if run.positive is None or run.schema.threshold is None:
        return "It predicts the likeliest class."
    text = f"It predicts “{run.positive}” from a probability of {run.schema.threshold:.3g} up."
    if run.study.aim and not run.is_evaluation:
        score, level = run.study.aim
        text += (
            f" That threshold was chosen for a {score.replace('_', ' ')} of {level} on half of the "
            "held-out people, and is scored on the other half."
        )
    return text


def limits(run: Contents) -> Iterator[str]:
    if not (run.has_model or run.is_evaluation):
        yield "There is no model to use."
        return
    if run.status.state != "finished":
        yield "The study has not finished, so this is not its final model."
    if run.is_too_small:
        yield "Too few rows were scored to tell how good the model is."
    if run.is_evaluation:
        yield "The scores are an external validation only if none of these people was trained on."
    elif not run.study.test:
        yield (
            "It was scored on rows from the sources that it was trained on. Elsewhere, or later, "
            "it may do worse: “fedlantern evaluate” measures that."
        )
    if not run.evidence.subgroups:
        yield "There are no scores by subgroup, so it may serve some people far worse."
    if run.study.budget and run.study.strategy != "random" and not run.is_evaluation:
        yield "The labelled rows are not a random sample, which can skew its probabilities."
    if run.study.target and not run.is_evaluation:
        yield "It could stop at a target on the same held-out rows, which flatters its score."
    yield "Labels are taken as true. It will repeat their mistakes and their biases."
    if run.explanation:
        yield "Its explanation describes the model, and says nothing of causes."


def _inputs(run: Contents) -> Iterator[str]:
    schema = run.schema
    if schema.image:
        yield f"{'Grey' if schema.image.channels == 1 else 'Colour'} images."
    if schema.vocabulary:
        yield f"The text in {listed(schema.vocabulary.columns)}."
    if names := [column.name for column in schema.columns]:
        yield f"{counted(len(names), 'column')}: {listed(names, NAMES_SHOWN)}."
    if gappy := [column.name for column in schema.columns if column.marks_missing]:
        yield f"That a value is missing is itself an input, for {listed(gappy, NAMES_SHOWN)}."


def _left_out(run: Contents) -> Iterator[str]:
    study = run.study
    reasons = dict.fromkeys(study.ignore, "the study ignores it")
    roles = {"names rows": study.id, "names people": study.group, "names sites": study.split_column}
    roles["dates the hold-out"] = study.date_column
    reasons |= {name: f"it {role}" for role, name in roles.items() if name}
    for name, why in (reasons | run.schema.left_out).items():
        yield f"{name}: {why}."


def _model(run: Contents) -> str:
    study, schema = run.study, run.schema
    networks = {"concepts": "A network of logical concepts", "linear": "A sparse linear model"}
    is_ensemble = schema.has_only_columns and schema.table_network == "ensemble"
    kind = networks.get(study.network, "An ensemble" if is_ensemble else "A neural network")
    kind = f"The study's own, {study.model}" if study.model else kind
    if schema.encoder and (default := modality_of(schema).encoder):
        kind += f", with the frozen encoder {study.encoder or default.name}"
    if run.is_evaluation:
        return f"{kind}. It was trained in {run.evaluated}."
    if study.start_from:
        kind += f". It began as the model of {Path(study.start_from).name}"
    elif study.model:
        kind += ". Training began from the weights that it was built with"
    return f"{kind}. The sites' weights were merged by their {study.aggregation.replace('-', ' ')}."


def _data(run: Contents) -> str:
    rows = [run.status.sites[site].rows for site in participation.trainers(run.status)]
    if run.is_evaluation or not rows:
        return ""
    sites = counted(len(rows), "simulated site" if run.status.simulation else "site")
    known = sum(filter(None, rows))
    return (
        f"{counted(known, 'row')}, labelled or not, at {sites}." if all(rows) else f"From {sites}."
    )


def _labels(run: Contents) -> str:
    study, labels = run.study, sum(own.trained_on for own in run.status.sites.values())
    source = "came with the data" if run.status.simulation else "were given at the sites"
    chosen = f" The strategy {study.strategy} chose which rows to ask about." * bool(study.budget)
    return f"{counted(labels, 'label')} trained it. They {source}.{chosen}" if labels else ""


def _held_out(run: Contents) -> str:
    if not (accuracy := run.evidence.overall.get("accuracy")):
        return ""
    rows = counted(accuracy.rows, "labelled row")
    if run.is_evaluation:
        return f"{rows}."
    if run.study.hold_out:
        return f"{rows} from a later time than any that were trained on ({run.study.hold_out})."
    return f"{rows} {'of a test file' if run.study.test else 'that no site trained on'}."
