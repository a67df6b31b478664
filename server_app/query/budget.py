"""Sharing a round's labels between the sites."""

import math
from collections.abc import Mapping

import numpy as np

from common.record import Array


def share_budget(
    budget: int,
    room: Mapping[str, int],
    claims: Mapping[str, float],
    at_most: float = math.inf,
    *,
    everyone: bool = False,
) -> dict[str, int]:
    """`budget` labels a site on average, `at_most` in all, and no more than its `room` for any.

    Labels go to the sites that hold the federation's most doubtful rows, by their `claims` to
    the shortlist. A site without one gets an even share. With `everyone`, each gets at least one
    label, so that a round never hangs on a single labeller.
    """
    usual = sum(claims.values()) / len(claims) if claims else 1.0
    claims = {site: claims.get(site, usual) for site in room}
    total, caps = int(min(budget * len(room), at_most)), np.array(list(room.values()), int)
    first = _apportion(total, np.ones(len(room)), caps.clip(max=int(everyone)))
    shares = first + _apportion(total - first.sum(), np.array(list(claims.values())), caps - first)
    return dict(zip(room, shares.tolist(), strict=True))


def _apportion(total: int, claims: Array, caps: Array) -> Array:
    """Whole shares in proportion to `claims`; what a full site cannot take goes to the others."""
    shares = np.zeros(len(claims), int)
    while left := min(total, caps.sum()) - shares.sum():
        weights = (claims + 1e-9) * (shares < caps)
        exact = left * weights / weights.sum()
        whole = exact.astype(int)
        whole[np.argsort(whole - exact, kind="stable")[: left - whole.sum()]] += 1
        shares = np.minimum(shares + whole, caps)
    return shares
