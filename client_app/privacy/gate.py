"""The only way out of a site. It applies what is declared in `common.protocol`."""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import NormalDist
from typing import Any

import numpy as np

from client_app.labels.store import Store
from client_app.privacy.label_accountant import LabelAccountant
from client_app.privacy.label_noise import release_label_statistic
from client_app.privacy.ledger import NAMES_SHARE, THRESHOLD_DELTA, Ledger, noise
from client_app.privacy.masking import Masker
from client_app.privacy.training_noise import TrainingNoise
from common.data.dataset import Dataset
from common.data.people import FOR_OWN_FIGURE, enough
from common.errors import SiteError
from common.protocol.account import declared, permits
from common.protocol.replies import Part
from common.protocol.requests import Sum
from common.protocol.statistics import AnyStatistic
from common.protocol.statistics.bounded import BoundedStatistic
from common.protocol.statistics.held_out import HeldOutStatistic, LabelStatistic
from common.protocol.statistics.protocol import Sources, Spending, compute_exact_part
from common.protocol.statistics.vectors import Amount, to_vector
from common.record import Array, Disclosure, Record
from common.study import Study


class _WithheldError(Exception):
    def __init__(self, *, for_budget: bool = False) -> None:
        self.for_budget = for_budget


@dataclass(frozen=True)
class Gate:
    store: Store
    ledger: Ledger
    masker: Masker | None  # None while masks are off
    simulated: bool
    accountant: LabelAccountant | None = None  # once the site has joined

    @property
    def _study(self) -> Study:
        return self.ledger.study

    @property
    def protects_labels(self) -> bool:
        return self._study.protects_labels(simulated=self.simulated)

    def names(self, people: Mapping[str, Mapping[str, int]]) -> dict[str, list[str]]:
        """Of each list of names, with the people who have each, those that may be sent."""
        least = self._study.min_count
        if not self._study.dp_sgd:
            return {key: [n for n in own if own[n] >= least] for key, own in people.items()}
        # Gaussian thresholding: a name that only the replaced row has passes once in 1 / delta.
        cost, lists = self.ledger.cost(NAMES_SHARE), max(len(people), 1)
        sigma, chance = math.sqrt(lists / cost), THRESHOLD_DELTA * self._study.delta / lists
        least = max(least, math.ceil(1 - sigma * NormalDist().inv_cdf(chance)))

        def passing(own: Mapping[str, int]) -> list[str]:
            counts = np.array(list(own.values())) + sigma * noise((len(own),))
            return sorted(name for name, count in zip(own, counts, strict=True) if count >= least)

        def draw() -> bytes:
            return json.dumps({key: passing(own) for key, own in people.items()}).encode()

        asked = _digest(json.dumps([people, cost, least]).encode())
        released = self.ledger.apart(f"names {asked.hex()}").release("names", 0, cost, draw)
        return json.loads(released) if released else {key: [] for key in people}

    def sources(self, data: Dataset) -> Sources:
        """What the statistics of a site that has not joined yet are computed from."""
        run, store = self.ledger.run, self.store
        return Sources(data, self._study, partial(store.note, run), partial(store.recall, run))

    def _release_bounded(
        self, statistic: BoundedStatistic, sources: Sources, request: Sum
    ) -> Amount:
        """A simulation splits the noise even without masks, to predict a deployment's accuracy."""
        is_split = self.masker or self.simulated
        fraction = request.noise_fraction if is_split else 1
        return TrainingNoise(self.ledger, self.simulated).release(statistic, sources, fraction)

    def part(self, request: Sum | None, sources: Sources) -> Part:
        """The site's part of the sum. It has no vector if any statistic must be withheld."""
        if request is None:
            return Part()
        vector, budget_spent = None, False
        try:
            if request.mask or not self.masker:
                amounts = [self._guarded(each, sources, request) for each in request.statistics]
                vector = to_vector(amounts)
        except _WithheldError as withheld:
            budget_spent = withheld.for_budget
        except OverflowError:
            raise SiteError(
                "diverged", "Training changed a weight too much to be summed."
            ) from None
        if not self.masker:
            return Part(vector=vector, budget_spent=budget_spent)
        attestation, has_trained = None, sources.trained is not None
        with self.store.transaction():
            if request.mask and vector is not None:
                vector, attestation = self.masker.mask(request, vector, has_trained=has_trained)
            keys = None if request.make_keys is None else self.masker.make_keys(request.make_keys)
        return Part(vector=vector, attestation=attestation, keys=keys, budget_spent=budget_spent)

    def release_site_vector(
        self, statistics: Sequence[AnyStatistic], sources: Sources
    ) -> Array | None:
        """Return counts for the site's own metrics, unmasked and so with the full noise."""
        amounts = []
        for statistic in statistics:
            if not (isinstance(statistic, HeldOutStatistic) and statistic.may_leave_by_site):
                return None
            rows = sources.load_snapshot(statistic.snapshot)
            if not enough(rows.subject_ids, FOR_OWN_FIGURE * self._study.min_count):
                return None
            request = Sum(step=f"site {rows.revision} {rows.digest}", statistics=[])
            try:
                amounts.append(self._guarded(statistic, sources, request))
            except _WithheldError:
                return None
        return to_vector(amounts) if amounts else None

    def _guarded(self, statistic: AnyStatistic, sources: Sources, request: Sum) -> Amount:
        disclosure = statistic.disclosure
        if not permits(self._study, disclosure):
            raise _WithheldError
        if isinstance(statistic, LabelStatistic) and self.protects_labels:
            return self._release_labels(statistic, sources, request)
        if isinstance(statistic, BoundedStatistic):
            return self._release_bounded(statistic, sources, request)
        values = compute_exact_part(statistic, sources)
        if self._study.dp_sgd and disclosure.under_dp_sgd == "with noise":
            spending = statistic.spending(request.step, self._study.rounds)
            return self._private(statistic, values, spending) if spending else Amount(values)
        return Amount(values)

    def _release_labels(self, statistic: LabelStatistic, sources: Sources, request: Sum) -> Amount:
        if not self.accountant:
            raise _WithheldError
        amount = release_label_statistic(
            statistic,
            sources,
            self.accountant,
            context=repr([request.step, request.participants]),
            noise_fraction=request.noise_fraction if self.masker else 1,
            seed=self._study.seed if self.simulated else None,
        )
        if amount is None:
            raise _WithheldError(for_budget=True)
        return amount

    def _private(self, statistic: AnyStatistic, values: Array, spending: Spending) -> Amount:
        ledger = self.ledger
        variance = statistic.sensitivity**2 / (cost := ledger.cost(spending.share))

        def draw() -> bytes:
            return np.asarray(values + math.sqrt(variance) * noise(values.shape)).tobytes()

        if (released := ledger.release(f"sum {spending.release}", 0, cost, draw)) is None:
            raise _WithheldError(for_budget=True)
        return Amount(np.frombuffer(released).reshape(values.shape), variance)


def cleared[R: Record](reply: R, study: Study) -> R:
    """The reply without the fields that may not leave in this study."""
    changes: dict[str, Any] = {}
    for name, declaration in declared(type(reply)).items():
        value = getattr(reply, name)
        if isinstance(declaration, Disclosure):
            if not permits(study, declaration):
                changes[name] = type(reply).model_fields[name].default
        elif isinstance(value, list):
            changes[name] = [cleared(each, study) for each in value]
        elif value is not None:
            changes[name] = cleared(value, study)
    return reply.model_copy(update=changes)


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()
