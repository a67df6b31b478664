"""A site's half of secure aggregation: Figure 4 of Bonawitz et al. 2017, on the neighbour graph of
Bell et al. 2020. Its secrets are in the store, so that they survive a restart.

A coordinator that deviates from the protocol still gets only a total over at least `min_sites`
sites of the roster, all of which answered the same request:

- Shares are sealed under the list of members, so sites with different rings cannot interoperate.
- Pairwise masks are derived from the request's digest, so they cancel only between equal requests.
- Without drop-outs a site reveals only shares of self-mask seeds. The pairwise masks then remain
  on every proper subset of the participants, so no further round is needed.
- A share of a masking key is revealed only against signatures of the same drop-outs from a
  majority of every neighbourhood. A site accepts one list in each sum, so no second list gets
  such majorities, and no dropped site's seed can be reconstructed.
"""

import hashlib
import json
import logging
import secrets
from dataclasses import dataclass, replace
from typing import Literal, Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from pydantic import BaseModel, ConfigDict

from client_app.labels.store import ALL_RUNS, Store
from client_app.privacy.identity import ROSTER, Identity, Unsigned, hash_identities
from common.errors import SiteError
from common.formats.notes import JOIN
from common.protocol import masks, wire
from common.protocol.replies import Keys
from common.protocol.requests import Count, Secure, Sum, Train
from common.protocol.ring import Ring
from common.protocol.stages import Attestation, Confirm, ShareKeys, SignedKeys, Unmask
from common.record import Array
from common.study.privacy import SECURE_FROM

log = logging.getLogger("fedlantern.site")

_SECRETS_NOTE, _NUMBER_NOTE, _ROSTER_NOTE, _SUMMED_NOTE = "masks", "sum number", "roster", "summed"
_NONCE = bytes(12)  # each key seals one message

Stage = Literal["keys", "shared", "masked"]


class _SumState(BaseModel):
    model_config = ConfigDict(ser_json_bytes="hex", val_json_bytes="hex")

    stage: Stage = "keys"
    sealing: bytes
    masking: bytes
    seed: bytes  # of the self-mask
    min_sites: int  # the site's lower bound; from "masked" on, the sum's
    members: list[str] = []
    neighbours: dict[str, SignedKeys] = {}
    shares: dict[str, bytes] = {}  # of each neighbour's `masking` and then of its `seed`
    step: str = ""
    participants: list[str] = []
    request_digest: str = ""
    confirmed_survivors: list[str] | None = None


@dataclass(frozen=True)
class Masker:
    store: Store
    run: str
    identity: Identity | Unsigned
    min_sites: int | None = None  # the policy's; by default a majority of the roster
    request_digest: str = ""  # of the request whose part is to be masked

    def answer(self, request: Secure) -> Keys:
        with self.store.transaction():
            confirmation = self._confirm_dropouts(request.confirm) if request.confirm else None
            revealed = self._reveal_shares(request.unmask) if request.unmask else {}
            unpinned = self._find_unpinned(request.share_keys) if request.share_keys else []
            sharing = request.share_keys if not unpinned else None
            return Keys(
                confirmation=confirmation,
                revealed=revealed or {},
                summed_before=revealed is None,
                unpinned=unpinned,
                sealed=self._share_keys(sharing) if sharing else {},
                keys=None if request.make_keys is None else self.make_keys(request.make_keys),
            )

    def record_roster(self) -> None:
        """Sites that are added to the roster after this call do not raise the run's `min_sites`."""
        self.store.note(self.run, _ROSTER_NOTE, json.dumps(sorted(self.identity.peers)).encode())

    def make_keys(self, number: int) -> SignedKeys:
        """A `number` is used once, so that no signature from one sum is valid in another."""
        if (last := self.store.recall(self.run, _NUMBER_NOTE)) and number <= int(last):
            raise SiteError("not-joined", f"Refused to reuse the secure sum number {number}.")
        sealing, masking, seed = (secrets.token_bytes(masks.SECRET_BYTES) for _ in range(3))
        state = _SumState(
            sealing=sealing, masking=masking, seed=seed, min_sites=self._get_min_sites()
        )
        self.store.note(self.run, _NUMBER_NOTE, str(number).encode())
        self.store.forget(self.run, _SECRETS_NOTE, before=number - 1)
        self._save_state(number, state)
        public = masks.public_key(sealing).hex(), masks.public_key(masking).hex()
        return SignedKeys(
            identity=self.identity.fingerprint,
            sealing=public[0],
            masking=public[1],
            min_sites=state.min_sites,
            signature=self._sign_statement("keys", number, *public),
        )

    def bind_request(self, request: Train | Count) -> Self:
        """Verifies the request's sum, and returns a masker whose masks depend on the request.

        It precedes the computation of the part, since `min_sites` also scales the noise.
        """
        if not ((requested := request.sum) and requested.mask):
            return self
        state = self._load_state(requested.mask.number, "shared")
        participants = set(requested.participants)
        if requested.min_sites < state.min_sites:
            raise _build_refusal(f"min_sites is {requested.min_sites}, below {state.min_sites}")
        self._verify_survivors(state, participants, requested.min_sites)
        if requested.mask.sealed.keys() != state.neighbours.keys() & participants:
            raise _build_refusal("the shares are not those of its participating neighbours")
        if request.weights is None and any(each.of_model for each in requested.statistics):
            raise _build_refusal("it omits the weights on which its statistics depend")
        defaults = {
            name: field.default
            for name, field in type(request).model_fields.items()
            if name in request.PER_SITE_FIELDS
        }
        common_sum = requested.model_copy(update={"mask": None})
        common_request = wire.encode(request.model_copy(update=defaults | {"sum": common_sum}))
        has_study = isinstance(request, Count) and request.study is not None
        join = b"" if has_study else self.store.recall(self.run, JOIN) or b""
        digest = hashlib.sha256(hashlib.sha256(join).digest() + common_request)
        return replace(self, request_digest=digest.hexdigest())

    def mask(self, request: Sum, vector: Array, *, has_trained: bool) -> tuple[Array, Attestation]:
        """The masked `vector`. `request` is the sum that was given to `bind_request`."""
        assert request.mask
        assert self.request_digest
        number = request.mask.number
        state = self._load_state(number, "shared")
        masked = vector + masks.mask(state.seed, len(vector))
        for other, sealed in request.mask.sealed.items():
            cipher = _build_cipher(state, other, sender=other)
            try:
                state.shares[other] = cipher.decrypt(_NONCE, bytes.fromhex(sealed), None)
            except InvalidTag:
                raise _build_refusal("a share was not sealed for this ring") from None
            public = bytes.fromhex(state.neighbours[other].masking)
            masked += masks.pairwise_mask(state.masking, public, self.request_digest, len(vector))
        state.stage, state.step, state.request_digest = "masked", request.step, self.request_digest
        state.participants, state.min_sites = request.participants, request.min_sites
        self._save_state(number, state)
        contributes = has_trained or not any(each.of_trained_sites for each in request.statistics)
        return masked, Attestation(
            identity=self.identity.fingerprint,
            request_digest=self.request_digest,
            contributes=contributes,
            signature=self._sign_statement("part", number, self.request_digest, contributes),
        )

    def _get_min_sites(self) -> int:
        peers = self.identity.peers
        if recorded := self.store.recall(self.run, _ROSTER_NOTE):
            peers = peers.intersection(json.loads(recorded))
        return self.min_sites or masks.shares_needed(len(peers) + 1)

    def _find_unpinned(self, request: ShareKeys) -> list[str]:
        """The members that are not in the roster, and the neighbours that did not sign."""
        unpinned = {member for member in request.members if not self.identity.is_pinned(member)}
        unpinned |= {
            keys.identity
            for keys in request.neighbours
            if keys.identity != self.identity.fingerprint
            and not self._is_signed(
                keys.identity, keys.signature, "keys", request.number, keys.sealing, keys.masking
            )
        }
        if unpinned:
            log.warning("A site that is not in %s was kept out of a sum. Is it up to date?", ROSTER)
        return sorted(unpinned)

    def _share_keys(self, request: ShareKeys) -> dict[str, str]:
        state, ring = self._load_state(request.number, "keys"), Ring(request.members)
        sender = self.identity.fingerprint
        holders = sorted(keys.identity for keys in request.neighbours)
        if len(ring.members) < state.min_sites:
            raise _build_refusal(f"it has {len(ring.members)} sites, below {state.min_sites}")
        if sender not in ring.members or holders != ring.get_neighbours(sender):
            raise _build_refusal("the neighbours are not those that follow from its members")
        halves = (masks.split(secret, len(holders)) for secret in (state.masking, state.seed))
        shares = {holder: a + b for holder, a, b in zip(holders, *halves, strict=True)}
        state.neighbours = {k.identity: k for k in request.neighbours if k.identity != sender}
        state.stage, state.members = "shared", ring.members
        state.shares = {sender: shares.pop(sender)}
        self._save_state(request.number, state)
        return {
            other: _build_cipher(state, other, sender).encrypt(_NONCE, share, None).hex()
            for other, share in shares.items()
        }

    def _confirm_dropouts(self, request: Confirm) -> str:
        state = self._load_state(request.number, "masked")
        survivors = self._accept_dropouts(state, request.dropped)
        state.confirmed_survivors = sorted(survivors)
        self._save_state(request.number, state)
        digests = state.request_digest, hash_identities(survivors)
        return self._sign_statement("survivors", request.number, *digests)

    def _reveal_shares(self, request: Unmask) -> dict[str, str] | None:
        """`None` if the step was summed over other sites, whose part the difference would be."""
        state = self._load_state(request.number, "masked")
        survivors = self._accept_dropouts(state, request.dropped)
        if request.dropped:
            self._verify_confirmations(state, request, survivors)
        self._verify_attestations(state, request, survivors)
        self.store.forget(self.run, _SECRETS_NOTE, before=request.number + 1)
        note, digest = f"{_SUMMED_NOTE} {state.step}", hash_identities(survivors).encode()
        if self.store.recall(ALL_RUNS, note) not in (None, digest):
            return None
        self.store.note(ALL_RUNS, note, digest)
        size = masks.SECRET_BYTES
        return {
            site: (share[size:] if site in survivors else share[:size]).hex()
            for site, share in state.shares.items()
        }

    def _accept_dropouts(self, state: _SumState, dropped: list[str]) -> set[str]:
        """Returns the survivors."""
        survivors = set(state.participants).difference(dropped)
        if state.confirmed_survivors not in (None, sorted(survivors)):
            raise _build_refusal("the drop-outs differ from those that the site confirmed")
        self._verify_survivors(state, survivors, state.min_sites)
        return survivors

    def _verify_survivors(self, state: _SumState, survivors: set[str], min_sites: int) -> None:
        if len(survivors) < min_sites:
            raise _build_refusal(f"it has {len(survivors)} parts, and min_sites is {min_sites}")
        if self.identity.fingerprint not in survivors:
            raise _build_refusal("it excludes this site")
        if not Ring(state.members).can_unmask(survivors):
            raise _build_refusal("its parts are not a connected majority of its members")

    def _verify_confirmations(self, state: _SumState, request: Unmask, survivors: set[str]) -> None:
        statement = "survivors", request.number, state.request_digest, hash_identities(survivors)
        signers = {
            site
            for site, signature in request.confirmations.items()
            if site in survivors and self._is_signed(site, signature, *statement)
        }
        if not Ring(state.members).has_majorities(signers):
            raise _build_refusal(f"only {len(signers)} sites confirmed its drop-outs")

    def _verify_attestations(self, state: _SumState, request: Unmask, survivors: set[str]) -> None:
        """The holders of a contributing site's seed reveal it only if a second site contributes."""
        statement = "part", request.number, state.request_digest
        contributes = {
            each.identity: each.contributes
            for each in request.attestations
            if each.identity in survivors
            and self._is_signed(each.identity, each.signature, *statement, each.contributes)
        }
        holds_only_zeros = not any(
            contributes.get(site, True) for site in survivors.intersection(state.shares)
        )
        if sum(contributes.values()) < SECURE_FROM and not holds_only_zeros:
            raise _build_refusal(f"fewer than {SECURE_FROM} sites attest a part for this request")

    def _sign_statement(self, *fields: str | int) -> str:
        return self.identity.sign(self._encode_statement(fields)).hex()

    def _is_signed(self, signer: str, signature: str, *fields: str | int) -> bool:
        statement = self._encode_statement(fields)
        return self.identity.vouches_for(signer, statement, bytes.fromhex(signature))

    def _encode_statement(self, fields: tuple[str | int, ...]) -> bytes:
        return json.dumps(["fedlantern", self.run, *fields]).encode()

    def _load_state(self, number: int, stage: Stage) -> _SumState:
        """A stage is done once: two vectors under the same masks would give their difference."""
        saved = self.store.recall(self.run, _SECRETS_NOTE, number)
        if saved is None or (state := _SumState.model_validate_json(saved)).stage != stage:
            raise SiteError("not-joined", "Has no keys for this stage of a masked sum.")
        return state

    def _save_state(self, number: int, state: _SumState) -> None:
        self.store.note(self.run, _SECRETS_NOTE, state.model_dump_json().encode(), number)


def _build_cipher(state: _SumState, other: str, sender: str) -> ChaCha20Poly1305:
    public = bytes.fromhex(state.neighbours[other].sealing)
    purpose = f"fedlantern share of {sender} in {hash_identities(state.members)}"
    return ChaCha20Poly1305(masks.agree(state.sealing, public, purpose))


def _build_refusal(reason: str) -> SiteError:
    return SiteError("unsafe-sum", f"Refused a secure sum: {reason}.")
