"""The coordinator's part in one secure sum: relaying between neighbours, and unmasking."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np

from common.protocol import masks
from common.protocol.replies import Keys
from common.protocol.ring import Ring
from common.protocol.stages import Attestation, Confirm, Mask, ShareKeys, SignedKeys, Unmask
from common.protocol.statistics.vectors import adds_up
from common.record import Array
from common.study.privacy import SECURE_FROM


class NeighbourGraph:
    """Arguments name sites. A request is `None` for a site that has no part in that stage."""

    def __init__(self, number: int, keys: Mapping[str, SignedKeys | None]) -> None:
        self.number = number
        self._sites = {each.identity: site for site, each in keys.items() if each}
        self.keys = {
            s: each for s, each in keys.items() if each and self._sites[each.identity] == s
        }
        self._ring = Ring(self._sites)
        self._sealed: dict[str, dict[str, str]] = {}

    @property
    def sharers(self) -> set[str]:
        return set(self._sealed)

    def get_identities(self, sites: Iterable[str]) -> list[str]:
        return sorted(self.keys[site].identity for site in sites)

    def get_sites(self, identities: Iterable[str]) -> list[str]:
        return [self._sites[identity] for identity in identities if identity in self._sites]

    def get_min_sites(self, sites: Iterable[str]) -> int:
        """The lowest `Sum.min_sites` that all of `sites` accept."""
        return max([SECURE_FROM, *(self.keys[site].min_sites for site in sites)])

    def can_unmask(self, sites: Collection[str]) -> bool:
        """Whether `sites` would accept, and could unmask, a sum over exactly themselves."""
        identities = set(self.get_identities(sites))
        return len(sites) >= self.get_min_sites(sites) and self._ring.can_unmask(identities)

    def has_majorities(self, sites: Collection[str]) -> bool:
        return self._ring.has_majorities(set(self.get_identities(sites)))

    def build_share_keys(self, site: str) -> ShareKeys | None:
        if site not in self.keys or len(self.keys) < self.get_min_sites(self.keys):
            return None
        neighbours = [self.keys[other] for other in self._get_neighbours(site)]
        return ShareKeys(number=self.number, members=self._ring.members, neighbours=neighbours)

    def take_shares(self, sealed: Mapping[str, dict[str, str]]) -> None:
        self._sealed = {
            site: shares
            for site, shares in sealed.items()
            if site in self.keys
            and sorted([*shares, self.keys[site].identity])
            == self._ring.get_neighbours(self.keys[site].identity)
        }

    def build_mask(self, site: str, participants: Collection[str]) -> Mask | None:
        if site not in participants:
            return None
        sealed = {
            self.keys[other].identity: self._sealed[other][self.keys[site].identity]
            for other in self._get_neighbours(site)
            if other in participants and other != site
        }
        return Mask(number=self.number, sealed=sealed)

    def build_confirm(self, dropped: Collection[str]) -> Confirm:
        return Confirm(number=self.number, dropped=self.get_identities(dropped))

    def build_unmask(
        self,
        site: str,
        attestations: Mapping[str, Attestation],
        dropped: Collection[str],
        confirmations: Mapping[str, str],
    ) -> Unmask | None:
        """`attestations` are those of all survivors, and `confirmations` are of `dropped`."""
        if site not in attestations:
            return None
        contributing = [each for each in attestations.values() if each.contributes]
        adjacent = [attestations[s] for s in self._get_neighbours(site) if s in attestations]
        return Unmask(
            number=self.number,
            attestations=contributing[:SECURE_FROM] or adjacent,
            dropped=self.get_identities(dropped),
            confirmations={self.keys[s].identity: each for s, each in confirmations.items()},
        )

    def unmask_total(
        self,
        masked: Mapping[str, Array],
        dropped: Collection[str],
        request_digest: str,
        replies: Mapping[str, Keys],
    ) -> Array | None:
        """The sum of what the sites masked. `None` if shares are missing or its checksum fails."""
        total = sum(masked.values(), np.zeros_like(masked[min(masked)]))
        try:
            for site in masked:
                total -= masks.mask(self._combine_shares(site, replies), len(total))
            for site in dropped:
                secret = self._combine_shares(site, replies)
                for other in masked.keys() & self._get_neighbours(site):
                    public = bytes.fromhex(self.keys[other].masking)
                    total += masks.pairwise_mask(secret, public, request_digest, len(total))
        except ValueError:  # from shares that do not fit
            return None
        return total if adds_up(total, len(masked)) else None

    def _combine_shares(self, site: str, replies: Mapping[str, Keys]) -> bytes:
        identity, holders = self.keys[site].identity, self._get_neighbours(site)
        shares = [
            (index, bytes.fromhex(replies[holder].revealed[identity]))
            for index, holder in enumerate(holders)
            if holder in replies and identity in replies[holder].revealed
        ]
        if len(shares) < (threshold := masks.shares_needed(len(holders))):
            raise ValueError("too few shares")
        return masks.combine(dict(shares[:threshold]))

    def _get_neighbours(self, site: str) -> list[str]:
        """In the order of the shares."""
        return self.get_sites(self._ring.get_neighbours(self.keys[site].identity))
