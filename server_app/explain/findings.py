"""From the sites' explanations of a round's model to the next prior, and their figures."""

from collections.abc import Iterator, Mapping
from statistics import fmean

import numpy as np

from common.files import csv_text, write_atomically
from common.formats.checkpoint import Checkpoint
from common.formats.run_folder import DIFFERENCES, Figures
from common.modalities.table.levels import levels_of
from common.protocol import wire
from common.protocol.artifact import expand
from common.protocol.curves import as_effects
from common.protocol.replies import Explanation, Update
from common.record import Array
from server_app.explain import prior
from server_app.explain.effects import NOTABLE, departures, merge_effects
from server_app.output.run_folder import RunFolder

DIFFERENCES_KEPT = 3  # for each site and class


def merge_explanations(
    state: Checkpoint, updates: Mapping[str, Update], folder: RunFolder
) -> dict[str, Figures]:
    """Step 5 of xFedAlign. Returns each site's figures."""
    findings = {site: each.findings for site, each in updates.items() if each.findings}
    explanations = {site: own.explanation for site, own in findings.items() if own.explanation}
    if not explanations:
        return {}
    shape = len(state.agreed.classes), len(state.agreed.features.names)
    own = {site: expand(each.artifact, shape) for site, each in explanations.items()}
    state.prior = shared = prior.merge(list(own.values()), state.prior, state.study)
    state.prior_round = state.round
    by_site: dict[str, Figures] = {
        site: {
            "edi": prior.drift(own[site], shared),
            "agreement": each.agreement,
            "top_overlap": prior.overlap(own[site], shared),
            "artifact_bytes": len(wire.encode(each.artifact)),
            **(each.faithfulness.model_dump() if each.faithfulness else {}),
        }
        for site, each in explanations.items()
    }
    _take_effects(state, explanations, by_site)
    # Alignment hides how sites differ, so their unaligned explanations are the ones to compare.
    if unaligned := {s: each.unaligned for s, each in explanations.items() if each.unaligned}:
        own = {site: expand(each.artifact, shape) for site, each in unaligned.items()}
        shared = prior.merge(list(own.values()), None, state.study)
        for site, each in unaligned.items():
            by_site[site]["unaligned_edi"] = prior.drift(prior.shares(own[site]), shared)
            by_site[site]["unaligned_agreement"] = each.agreement
    write_atomically(
        folder.path / DIFFERENCES, csv_text(_differences(state, own, shared)), sync=False
    )
    return by_site


def _take_effects(
    state: Checkpoint, explanations: Mapping[str, Explanation], by_site: dict[str, Figures]
) -> None:
    schema, classes = state.agreed, len(state.agreed.classes)
    if not (curves := {site: own.curves for site, own in explanations.items() if own.curves}):
        return
    levels, shape = levels_of(schema), (classes, len(schema.columns))
    effects = [as_effects(each, classes, levels) for each in curves.values()]
    state.effects = merge_effects(effects, levels, state.study)
    for site, each in curves.items():
        by_site[site]["artifact_bytes"] = len(
            wire.encode(explanations[site].artifact) + wire.encode(each)
        )
    relations = {
        s: expand(e.own_relation, shape) for s, e in explanations.items() if e.own_relation
    }
    for site, (drift, column, how) in departures(relations).items():
        by_site[site]["local_edi"] = drift
        if drift >= NOTABLE:
            by_site[site] |= {"differs_on": schema.columns[column].name, "differs_how": how}


def _differences(
    state: Checkpoint, attributions: Mapping[str, Array], shared: Array
) -> Iterator[list[object]]:
    yield ["site", "class", "feature", "weight", "usual_weight", "divergence"]
    names, usual = state.agreed.features.names, prior.shares(shared)
    for site, own in attributions.items():
        for number in np.flatnonzero(own.any(axis=1)):
            used = np.flatnonzero((own[number] != 0) | (usual[number] != 0))
            here, there = prior.shares(own[number, used]), usual[number, used]
            parts = prior.divergences(here, there)
            for at in np.argsort(-parts, kind="stable")[:DIFFERENCES_KEPT]:
                feature = [site, state.agreed.classes[number], names[used[at]]]
                yield [*feature, here[at], there[at], parts[at]]


def means_of(sites: list[Figures]) -> Figures:
    names = dict.fromkeys(name for site in sites for name in site)
    known = {
        name: [v for site in sites if isinstance(v := site.get(name), float | int)]
        for name in names
    }
    return {name: fmean(values) for name, values in known.items() if values}
