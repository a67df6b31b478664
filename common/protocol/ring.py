"""The neighbour graph of a secure sum (Bell et al. 2020).

It is a function of the members' identities alone, so each site derives it for itself.
"""

from collections.abc import Iterable, Set
from itertools import pairwise

from common.protocol.masks import shares_needed

REACH = 7  # neighbours on each side, so that a site's key agreements do not grow with the ring


class Ring:
    """The members in the order of their identities, each adjacent to `REACH` on either side."""

    def __init__(self, members: Iterable[str]) -> None:
        self.members = sorted(set(members))
        self._indices = {identity: index for index, identity in enumerate(self.members)}

    def get_neighbours(self, identity: str) -> list[str]:
        """The holders of a member's shares, sorted, and including the member itself."""
        index, size = self._indices[identity], len(self.members)
        offsets = range(-REACH, REACH + 1)
        return sorted({self.members[(index + offset) % size] for offset in offsets})

    def has_majorities(self, identities: Set[str]) -> bool:
        """Whether `identities` include a majority of the holders of every member's shares.

        Such a set can reconstruct each secret, and the remaining members can reconstruct none.
        """
        return bool(self.members) and all(
            len(identities & set(holders)) >= shares_needed(len(holders))
            for holders in map(self.get_neighbours, self.members)
        )

    def can_unmask(self, identities: Set[str]) -> bool:
        """Whether the total of `identities` can be unmasked, without that of any subset.

        The pairwise masks of each connected component cancel, so there must be only one.
        """
        if not (identities <= self._indices.keys() and self.has_majorities(identities)):
            return False
        indices = sorted(self._indices[identity] for identity in identities)
        adjacent = pairwise([*indices, indices[0] + len(self.members)])
        return sum(second - first > REACH for first, second in adjacent) <= 1
