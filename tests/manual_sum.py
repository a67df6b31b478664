"""A secure sum that a test drives stage by stage, so that it can deviate from the protocol."""

import time
from dataclasses import replace

import numpy as np

from client_app.labels.store import Store
from client_app.privacy.identity import Identity
from client_app.privacy.masking import Masker
from common.protocol.replies import Counted
from common.protocol.requests import Count, Secure, Sum
from common.protocol.statistics.vectors import Amount, to_vector
from server_app.federation.neighbours import NeighbourGraph
from tests.support import pin_each_other


class StubSite:
    """A real masker, key and roster, with a fixed part in place of data. A refusal is raised."""

    def __init__(self, directory):
        self.masker = Masker(
            Store(directory / "store", simulated=True), "", Identity.read(directory)
        )
        self.vector = to_vector([Amount(np.ones(1))])

    def __call__(self, request):
        masker = replace(self.masker, run=request.run)
        if isinstance(request, Secure):
            return masker.answer(request)
        masker = masker.bind_request(request)
        vector, attestation = masker.mask(request.sum, self.vector, has_trained=False)
        return Counted(vector=vector, attestation=attestation)


def create_stub_sites(directory, site_count):
    """Sites that have pinned each other, named a, b, c and so on in the order of the ring."""
    directories = [directory / str(index) for index in range(site_count)]
    pin_each_other(*directories)
    sites = sorted(map(StubSite, directories), key=lambda site: site.masker.identity.fingerprint)
    return {chr(ord("a") + index): site for index, site in enumerate(sites)}


class ManualSum:
    """`sites` maps each name to a function from a request to its reply."""

    def __init__(self, sites, request=None, step=None):
        number = time.time_ns()
        self.sites, self.request = sites, request or Count(run="run")
        self.step, self.parts = step or str(number), {}
        keys = {name: self.send_stage(name, make_keys=number).keys for name in sites}
        self.graph = NeighbourGraph(number, keys)
        self.participants = list(sites)

    def send_stage(self, name, **stage):
        return self.sites[name](Secure(run=self.request.run, **stage))

    def share_keys(self):
        requests = {name: self.graph.build_share_keys(name) for name in self.sites}
        replies = {name: self.send_stage(name, share_keys=each) for name, each in requests.items()}
        self.graph.take_shares({name: reply.sealed for name, reply in replies.items()})
        return self

    def request_part(self, name, sum_changes=None, **request_changes):
        request = Sum(
            step=self.step,
            statistics=self.request.sum.statistics if self.request.sum else [],
            participants=self.graph.get_identities(self.participants),
            min_sites=self.graph.get_min_sites(self.participants),
            mask=self.graph.build_mask(name, self.participants),
        ).model_copy(update=sum_changes)
        self.parts[name] = self.sites[name](
            self.request.model_copy(update={"sum": request, **request_changes})
        )
        return self.parts[name]

    def request_parts(self, names=None, sum_changes=None):
        for name in names or self.participants:
            self.request_part(name, sum_changes)
        return self

    def confirm_dropouts(self, names, dropped):
        confirm = self.graph.build_confirm(dropped)
        return {name: self.send_stage(name, confirm=confirm).confirmation for name in names}

    def request_shares(self, name, dropped=(), confirmations=None, **changes):
        attestations = {n: part.attestation for n, part in self.parts.items() if n not in dropped}
        unmask = self.graph.build_unmask(name, attestations, dropped, confirmations or {})
        return self.send_stage(name, unmask=unmask.model_copy(update=changes))

    def unmask_total(self, replies, dropped=()):
        masked = {name: part.vector for name, part in self.parts.items() if name not in dropped}
        digest = self.parts[min(masked)].attestation.request_digest
        return self.graph.unmask_total(masked, dropped, digest, replies)

    def compute_total(self, survivors=None):
        """Follows the protocol. Returns the unmasked vector, or `None`."""
        survivors = list(survivors or self.participants)
        dropped = set(self.participants).difference(survivors)
        self.share_keys().request_parts(survivors)
        confirmations = self.confirm_dropouts(survivors, dropped) if dropped else {}
        replies = {name: self.request_shares(name, dropped, confirmations) for name in survivors}
        return self.unmask_total(replies, dropped)
