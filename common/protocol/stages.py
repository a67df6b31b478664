"""The stages of a secure sum: keys, shares, the masked vector, confirmation, and unmasking.

`number` increases with each sum of a run. A site's identity is the fingerprint of its key.
"""

from typing import Annotated

from pydantic import Field

from common.limits import MAX_SITES
from common.record import Record

Hex = Annotated[str, Field(pattern="^([0-9a-f]{2})*$", max_length=1_024)]
Identities = Annotated[list[Hex], Field(max_length=MAX_SITES)]


class SignedKeys(Record):
    identity: Hex
    sealing: Hex  # the public key under which the site's neighbours send it shares
    masking: Hex  # the one from which its pairwise masks follow
    min_sites: int = Field(ge=1)  # the lowest `Sum.min_sites` that the site accepts
    signature: Hex


class ShareKeys(Record):
    number: int
    members: Identities  # of the ring, from which the site derives its neighbours
    neighbours: list[SignedKeys] = Field(max_length=MAX_SITES)  # the site itself among them


class Mask(Record):
    number: int
    sealed: dict[Hex, Hex]  # the participating neighbours' shares of their secrets


class Attestation(Record):
    """A site's signed statement about the part that it masked."""

    identity: Hex
    request_digest: Hex  # of the common request, to which its pairwise masks are bound
    contributes: bool  # False if the sum is over trained sites, and this one added zeros
    signature: Hex


class Confirm(Record):
    """The consistency check: a site signs one list of drop-outs in each sum."""

    number: int
    dropped: Identities  # the participants whose parts are missing


class Unmask(Record):
    number: int
    # Of two sites that contribute, or else of all surviving neighbours, of which none does.
    attestations: list[Attestation] = Field(max_length=MAX_SITES)
    dropped: Identities = []
    confirmations: dict[Hex, Hex] = Field({}, max_length=MAX_SITES)  # signatures of `dropped`
