"""What each site is asked about a round's model."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from common.formats.checkpoint import Checkpoint
from common.protocol.requests import Review
from server_app.explain import prior

DRAFTERS, DRAFTERS_AT_THE_END = 2, 16  # sites take turns, since more drafts would be much alike
PRIVATE_ROWS = 8_000  # of a site, in a private artifact: more would lift it further above the noise


def unaligned_reviews(state: Checkpoint) -> Mapping[str, Review]:
    """For a last prior that owes nothing to earlier models."""
    fresh = reviews(state, {}, thorough=False)[""].model_copy(update={"alignment": 0})
    return defaultdict(lambda: fresh, {"": fresh})


def reviews(state: Checkpoint, rows: Mapping[str, int], *, thorough: bool) -> Mapping[str, Review]:
    """By site, and plain for one that joins meanwhile. `thorough` is for what may be the last."""
    schema, study, sites = state.agreed, state.study, list(rows)
    plain = Review(
        prior=state.prior,
        centres=np.array(schema.centres, np.float32),
        spreads=np.array(schema.spreads, np.float32),
        alignment=prior.alignment_in(state.round, study),
        pooled=state.pooled_surrogate,
        thorough=thorough,
        positive=schema.positive,
        effects=state.effects,
        prior_round=state.prior_round,
    )
    drafters = set()
    if study.explain and schema.has_only_columns and sites and not study.dp_sgd:
        turns = range(DRAFTERS_AT_THE_END if thorough else DRAFTERS)
        drafters = {sites[(DRAFTERS * state.round + turn) % len(sites)] for turn in turns}

    def review_for(site: str) -> Review:
        chance = min(1, PRIVATE_ROWS / max(rows[site], 1))
        return plain.model_copy(update={"draft_rules": site in drafters, "chance": chance})

    return defaultdict(lambda: plain, {site: review_for(site) for site in sites})
