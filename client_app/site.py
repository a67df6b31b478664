"""A site: one object that answers the coordinator, whatever carries the messages.

What needs PyTorch is imported where it is used, so that `check` and `labels` start without it.
"""

import hashlib
import logging
import sqlite3
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from client_app.data.site_data import DataSource, SiteData
from client_app.labels.store import Store
from client_app.privacy.gate import Gate, cleared
from client_app.privacy.identity import Identity, Unsigned, is_alone
from client_app.privacy.ledger import Ledger, require_accountant
from client_app.privacy.masking import Masker
from client_app.privacy.policy import Policy
from client_app.privacy.sent_log import log_sent
from common.data.people import enough
from common.errors import SiteError, UserError
from common.formats.notes import ENDED, JOIN, read_join
from common.formats.store import STORE
from common.limits import MAX_CLASSES
from common.modalities import modality_of
from common.modalities.pretrained import encoder_name, width_and_hash
from common.modalities.profile import Profile
from common.modalities.schema import Schema
from common.protocol import wire
from common.protocol.replies import Counted, Receipt, Refusal, Reply
from common.protocol.requests import Count, End, Join, Open, Request, Secure, Train
from common.study import Study

if TYPE_CHECKING:
    from client_app.participant import Participant
    from common.modalities.embedding import Embedder

log = logging.getLogger("fedlantern.site")

LAST_SECURE = "last-secure"  # a note in the store


class Site:
    def __init__(self, name: str, source: DataSource, folder: Path, policy: Policy) -> None:
        self.name, self.source, self.folder, self.policy = name, source, folder, policy
        self.simulated = source.federation_size is not None
        self._participant: Participant | None = None

    @cached_property
    def store(self) -> Store:
        return Store(self.folder / STORE, simulated=self.simulated)

    def handle(self, payload: bytes) -> bytes:
        """Never raises: Flower would send an exception's text, and the cells in it, onward."""
        try:
            request = wire.decode(payload, wire.REQUEST)
            return self._send(self._reply_once(request, payload), request)
        except UserError as error:
            log.error("%s: %s", self.name, error)
            known = error if isinstance(error, SiteError) else SiteError("unreadable-data", "")
            refusal = Refusal(code=known.code, column=known.column, site=self.name)
        except (OSError, sqlite3.OperationalError) as error:
            log.error("%s cannot use its folder %s: %s.", self.name, self.folder, error)
            refusal = Refusal(code="storage", site=self.name)
        except Exception:
            log.exception("%s failed.", self.name)
            refusal = Refusal(code="internal", site=self.name)
        # A refusal alone may leave unlogged, since it may be about the disk.
        with suppress(OSError):
            return self._send(refusal)
        return wire.encode(refusal)

    def _send(self, reply: Reply, request: Request | None = None) -> bytes:
        payload = wire.encode(reply)
        log_sent(self.folder, reply, len(payload), request)
        return payload

    def _reply_once(self, request: Request, payload: bytes) -> Reply:
        """A stage of a masked sum cannot be done twice, so a repeat gets the first answer."""
        is_masked = isinstance(request, Train | Count) and request.sum and request.sum.make_keys
        if isinstance(request, Open) or not (is_masked or isinstance(request, Secure)):
            return self._reply(request)
        digest = hashlib.sha256(payload).digest()
        if (last := self.store.recall(request.run, LAST_SECURE) or b"").startswith(digest):
            return wire.decode(last.removeprefix(digest), wire.REPLY)
        with self.store.transaction() if isinstance(request, Secure) else nullcontext():
            reply = self._reply(request)
            self.store.note(request.run, LAST_SECURE, digest + wire.encode(reply))
        return reply

    def _reply(self, request: Request) -> Reply:
        match request:
            case Open(study=study, sites=sites):
                study = study if self.simulated else study.over_real_sites(sites)
                return self.describe(study, self._gate("", study))
            case Count(study=Study() as study):
                rows = self._consented(study).training
                gate = self._gate(request.run, study, request)
                sources = replace(gate.sources(rows), embedder=partial(self.embedder, study))
                return cleared(Counted(**vars(gate.part(request.sum, sources))), study)
            case Join():
                self._participant = self._join(request)
                join = wire.encode(request)
                is_new = self.store.recall(request.run, JOIN) != join
                if is_new and request.study.has_masks(simulated=self.simulated):
                    self._masker(request.run).record_roster()
                self.store.note(request.run, JOIN, join)
                self.store.forget(request.run, ENDED, before=1)
                return self._participant.get_join_status()
            case End():
                self.store.note(request.run, ENDED, request.state.encode())
                return Receipt()
            case Secure():
                return self._masker(request.run).answer(request)
            case _:
                from client_app.round import answer

                own = self.participant(request.run)
                gate = self._gate(request.run, own.study, request)
                return cleared(answer(request, own, gate, self.folder, self.name), own.study)

    def _gate(self, run: str, study: Study, request: Request | None = None) -> Gate:
        masker = self._masker(run) if study.has_masks(simulated=self.simulated) else None
        if masker and isinstance(request, Train | Count):
            masker = masker.bind_request(request)
        ledger = Ledger(self.store, run, study, self.policy.allowance)
        return Gate(self.store, ledger, masker, self.simulated)

    def _masker(self, run: str) -> Masker:
        identity = Unsigned(self.name) if self.simulated else Identity.read(self.folder)
        return Masker(self.store, run, identity, self.policy.min_sites)

    def describe(self, study: Study, gate: Gate | None = None) -> Profile:
        """Without a `gate`, only to show what would be sent."""
        site_data = self._consented(study)
        rows = site_data.training
        if not enough(rows.people, study.min_count):
            people = len(set(rows.people))
            text = (
                f"Only {people} rows or groups are left to train on; {study.min_count} are needed."
            )
            raise SiteError("too-few-rows", text)
        gate = gate or Gate(self.store, Ledger(self.store, "", study, None), None, self.simulated)
        encoder = encoder_name(study, rows.modality)
        width, weights = width_and_hash(encoder, modality_of(rows)) if encoder else (None, None)
        names_classes = self.simulated or not study.dp_sgd
        described = Profile(
            site=self.name,
            federation_size=self.source.federation_size,
            rows=len(rows),
            classes=site_data.classes[:MAX_CLASSES] if names_classes else [],
            embedding_width=width,
            encoder_hash=weights,
            giveaways=site_data.giveaways,
            **modality_of(rows).profile.describe(rows, study, gate.names),
        )
        return cleared(described.without_units() if site_data.drawn else described, study)

    def participant(self, run: str) -> Participant:
        """The site's parts in the run, made anew after a restart or when its file has changed."""
        own = self._participant
        if own and own.ledger.run == run and own.site_data is self.source.site_data(own.study):
            return own
        if (join := self.joined(run)) is None:
            raise SiteError("not-joined", "Has not joined this run yet.")
        self._participant = self._join(join)
        return self._participant

    def joined(self, run: str) -> Join | None:
        saved = self.store.recall(run, JOIN)
        return read_join(saved) if saved else None

    def _join(self, join: Join) -> Participant:
        from client_app.participant import Participant

        site_data, embedder = self._consented(join.study), self.embedder(join.study, join.agreed)
        self.policy.require_columns_allowed(join.agreed.column_names)
        return Participant.joining(join, site_data, self.store, embedder, self.policy)

    def _consented(self, study: Study) -> SiteData:
        self.policy.require_consent(study, has_peers=not (self.simulated or is_alone(self.folder)))
        if study.epsilon:
            require_accountant()
        if study.dp_sgd:
            from client_app.training.dp_sgd import require_opacus

            require_opacus()
        site_data = self.source.site_data(study)
        self.policy.require_columns_spelt_right(site_data.training.names)
        self.policy.require_columns_allowed([study.label or "", *site_data.training.kinds])
        return site_data

    def embedder(self, study: Study, schema: Schema) -> Embedder | None:
        from common.learning.devices import choose_device
        from common.modalities.embedding import embedder_for

        cache = Path(study.cache) if study.cache and self.simulated else self.folder
        return embedder_for(study, schema, choose_device(study.device), cache)
