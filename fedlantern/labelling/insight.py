"""What the page tells about the model: its view of one row, and how it does at this site."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from client_app.evaluate.site_metrics import last_review
from client_app.explain.attribution import explained, strongest
from client_app.labels.store import Query
from common.data.dataset import Table
from common.formats.model_file import read_model
from common.formats.model_folder import directions_of, read_description
from common.formats.notes import KeptReview
from common.learning.classifier import Classifier
from common.learning.inference import predict_probabilities
from common.modalities.image.display import LARGEST_SIDE_SHOWN, data_url
from common.modalities.image.heat_map import before_grid, over_mean_image, over_picture
from common.modalities.schema import Schema
from common.modalities.table.levels import levels_of
from common.models import build_model
from common.protocol.artifact import expand
from common.protocol.curves import as_effects
from common.strategies.protocol import Reason
from fedlantern.labelling.second_opinions import agreement, is_blind
from fedlantern.labelling.task import Json, Task

FEATURES_SHOWN = 10

_REASONS: dict[Reason, str] = {
    "doubt": "The shared model is unsure of this row, so its label teaches more than most.",
    "disagreement": "This site's own model and the shared one differ most on rows like this.",
    "unusual": "It is an unusual row, and the study is still looking for examples of some class.",
    "variety": "It differs from the other chosen rows, which helps a model get started.",
    "typical": "Many other rows are like it, so its label helps a model get started.",
    "random": "It was drawn at random.",
    "audit": "It was drawn at random to measure accuracy. The model will never be trained on it.",
}


def suggestion(task: Task, key: int) -> Json:
    """Why the row was chosen and, unless it is withheld, the class that `predict` gives it."""
    store, study = task.site.store, task.join.study
    query = next((each for each in store.queries(task.key) if each.row == key), None)
    why = {"reason": _describe_reason(query, task.join.run) if query else ""}
    kept, row = last_review(store, task.join.run), task.row(key)
    if (query and query.reason == "audit") or key in task.site_data.held_out.keys:
        return why | {"withheld": "No suggestion is shown, since that would flatter the score."}
    if is_blind(task, key):
        return why | {"withheld": "This row is labelled twice, so no suggestion is shown."}
    if kept is None or row is None:
        return why | {"withheld": "There is no model to ask yet."}
    model, schema = _load_model(task, kept)
    encoded, found = explained(model, row, schema, task.site.embedder(study, schema), kept.prior)
    probabilities = predict_probabilities(model, encoded.inputs)
    [predicted] = schema.decision(probabilities)
    if schema.features.grid:
        drawn = over_picture(row["image"].iloc[0], found.toarray()[0], schema, LARGEST_SIDE_SHOWN)
        why["map"] = data_url(drawn)
    cells = Table(pd.DataFrame([task.show(key, with_image=False).fields]), [])
    return why | {
        "suggestion": schema.classes[predicted],
        "probability": float(probabilities[0, predicted]),
        "threshold": schema.threshold,
        "features": next(
            strongest(found[:, before_grid(schema)], schema.features.names, cells, schema)
        ),
        "towards": schema.classes[
            predicted if schema.positive_class is None else schema.positive_class
        ],
    }


def _describe_reason(query: Query, run: str) -> str:
    if query.run != run and query.reason != "audit":  # Its reason was about another model.
        return "An earlier study chose this row, and it was not answered then."
    return dict[str, str](_REASONS.items()).get(query.reason, "")


def _load_model(task: Task, kept: KeptReview) -> tuple[Classifier, Schema]:
    """The delivered model, with its final threshold. Until there is one, the last round's."""
    study, directory = task.join.study, task.site.folder / "model"
    if task.ending == "finished" and not study.evaluate:
        _, schema = read_description(directory)
        return read_model(directory, study, schema), schema
    schema = task.join.agreed.with_spreads(kept.centres, kept.spreads)
    schema = schema.model_copy(update={"positive": kept.positive})
    model = build_model(study, schema)
    model.load(kept.weights)
    return model, schema


def site_state(task: Task) -> Json:
    store = task.site.store
    stored = [label.label for label in store.labels(task.key).values()]
    state: Json = {
        "rows": sum(map(len, task.sides)),
        "inFile": int(sum(side.labels.notna().sum() for side in task.sides)),
        "byClass": [(name, stored.count(name)) for name in task.classes],
        "skipped": stored.count(None),
        "waiting": 0 if task.ending else len(task.open_queries()),
        "rounds": task.join.study.rounds,
        "agreement": agreement(task),
        "explanations": [],
    }
    if (kept := last_review(store, task.join.run)) is None:
        return state
    state |= {"round": kept.round, **(kept.score.model_dump() if kept.score else {})}
    state["alone"] = kept.score_alone and kept.score_alone.accuracy
    schema = task.join.agreed.with_spreads(kept.centres, kept.spreads)
    return state | {
        "sharedRound": kept.prior_round,
        "explanations": list(_comparisons(kept, schema)),
    }


def _comparisons(kept: KeptReview, schema: Schema) -> Iterator[Json]:
    """For each class, the site's explanation and, once there is one, the shared one."""
    if not kept.artifact:
        return
    names, classes = schema.features.names, schema.classes
    own_effects = as_effects(kept.curves, len(classes), levels_of(schema)) if kept.curves else None
    own = expand(kept.artifact, (len(classes), len(names)))
    sides = [(own, directions_of(own, own_effects, schema))]
    if kept.prior is not None:
        sides.append((kept.prior, directions_of(kept.prior, kept.effects, schema)))
    for number, name in enumerate(classes):
        if len(classes) == 2 and name != (kept.positive or classes[1]):
            continue
        signed = [weights[number] for weights, _ in sides]
        sizes = np.abs(signed).max(axis=0)[before_grid(schema)]
        top = np.argsort(-sizes)[: min(FEATURES_SHOWN, np.count_nonzero(sizes))]
        yield {
            "name": name,
            "features": [
                (names[at], [(float(abs(w[number, at])), int(d[number, at])) for w, d in sides])
                for at in top
            ],
            "maps": [data_url(over_mean_image(s, schema)) for s in signed if schema.features.grid],
        }
