"""The sites' effects, merged as their attributions are; and the sites whose labels differ."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from common.aggregators import aggregator_named
from common.aggregators.protocol import Updates
from common.modalities.table.effects import MOST_PAIRS, Effects
from common.modalities.table.levels import GROUPS, Levels
from common.record import Array
from common.study import Study
from server_app.explain.prior import divergences

NOTABLE = 0.05  # nats of local drift, from which a site is named


class Departure(NamedTuple):
    drift: float
    column: int  # on which it differs most
    how: str


def merge_effects(sites: Sequence[Effects], levels: Levels, study: Study) -> Effects:
    """Aggregate each curve and each pair over the sites that sent it.

    One that no majority sent is left out, so a minority of sites cannot introduce an effect.
    """
    aggregate = aggregator_named(study.prior).aggregate

    def aggregate_arrays(arrays: Sequence[Array]) -> Array:
        vectors = np.reshape(arrays, (len(arrays), -1))
        updates = Updates(vectors, np.ones(len(arrays)), study.trim)
        return aggregate(updates).reshape(arrays[0].shape)

    is_sent = np.array([site.get_known_mask(levels) for site in sites])
    is_missing = 2 * is_sent.sum(axis=0) <= len(sites)
    main = np.zeros_like(sites[0].main)
    for is_sender in np.unique(is_sent[:, ~is_missing], axis=1).T:
        selected = (is_sent == is_sender[:, None, None]).all(axis=0)[:, levels.column]
        main[selected] = aggregate_arrays([s.main[selected] for s in compress(sites, is_sender)])

    sent_pairs = defaultdict(list)
    for site in sites:
        for index, pair in enumerate(site.pairs):
            sent_pairs[pair].append(site.joint[:, index])
    pairs = sorted(pair for pair, tables in sent_pairs.items() if 2 * len(tables) > len(sites))
    joint = np.zeros((len(main), len(pairs), GROUPS, GROUPS))
    for index, pair in enumerate(pairs):
        joint[:, index] = aggregate_arrays(sent_pairs[pair])
    sizes = Effects(main=main, pairs=pairs, joint=joint).pair_sizes(levels).sum(axis=0)
    kept = np.argsort(-sizes, kind="stable")[: min(MOST_PAIRS, np.count_nonzero(sizes))]
    pairs = [pairs[index] for index in kept]
    return Effects(main=main, pairs=pairs, joint=joint[:, kept], is_missing=is_missing)


def departures(relations: Mapping[str, Array]) -> dict[str, Departure]:
    """Each site's JSD from the sites' median, in which a reversed column is another feature."""
    found, every = {}, np.array(list(relations.values()))
    for site, own in relations.items():
        classes = np.flatnonzero(own.any(axis=1))
        if not len(classes):
            continue
        usual = np.array([np.median(every[every[:, c].any(axis=1), c], axis=0) for c in classes])
        here, there = (np.hstack([each.clip(0), (-each).clip(0)]) for each in (own[classes], usual))
        parts = divergences(here, there).mean(axis=0).reshape(2, -1).sum(axis=0)
        mine, theirs = (each[:, parts.argmax()] for each in (own[classes], usual))
        how = "more" if np.abs(mine).sum() > np.abs(theirs).sum() else "less"
        if (mine * theirs).sum() < 0:
            how = "in another direction"
        found[site] = Departure(max(float(parts.sum()), 0), int(parts.argmax()), how)
    return found
