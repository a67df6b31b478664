"""How many labels each site is asked for, and what the coordinator must know to say so."""

import math
from collections.abc import Mapping

from common.formats.checkpoint import Checkpoint
from common.protocol.replies import Part, Status
from common.protocol.requests import Ask
from common.protocol.statistics import AnyStatistic
from common.protocol.statistics.training import ClassesFound, Margins
from common.record import Array
from common.strategies.protocol import Strategy
from server_app.federation.exchanges import Piggyback
from server_app.federation.summing import Summed
from server_app.query.budget import share_budget


class Allocation:
    def __init__(self, state: Checkpoint, strategy: Strategy) -> None:
        self._state, self._strategy = state, strategy
        self._shortlist: Array | None = None  # until the sites have made their claims to it
        self.paced = False  # whether the run has had to wait for people

    def asks(self, statuses: Mapping[str, Status]) -> dict[str, Ask]:
        state, study = self._state, self._state.study
        # A site with open queries is only topped up, so that labels go where people are at work.
        room = {
            site: min(own.room, max(0, study.budget - own.waiting)) if own.waiting else own.room
            for site, own in statuses.items()
        }
        left = max(0, (study.max_labels or math.inf) - state.labels_spent)
        claims = state.claims if state.trained else {}
        quotas = share_budget(study.budget, room, claims, left, everyone=self.paced)
        found = len(state.classes_found)
        ask = Ask(
            quota=0,
            model_is_trained=state.trained,
            classes_found=found,
            classes_scarce=len(state.agreed.classes) - found,
            labels=sum(own.trainable for own in statuses.values()),
        )
        return {site: ask.model_copy(update={"quota": n}) for site, n in quotas.items() if n}

    def survey(self, left: int, of: int) -> list[AnyStatistic]:
        """What the next round's queries rest on, for an exchange that has `left` after it.

        Margins come one before the last, so that the claims to the shortlist can ride on that.
        """
        shares = self._state.study.budget and self._strategy.shortlist and left == min(1, of - 1)
        classes = self.missing_classes(self._state.step + 1)
        return [*[Margins()] * bool(shares), *classes * (left == 0)]

    def missing_classes(self, step: int = 0) -> list[AnyStatistic]:
        classes, found = len(self._state.agreed.classes), len(self._state.classes_found)
        looking = self._state.study.budget and self._strategy.seeks_classes and found < classes
        return [ClassesFound(step=step, classes=classes)] if looking else []

    @property
    def piggyback(self) -> Piggyback:
        return Piggyback(shortlist=self._shortlist)

    def take[R: Part](self, summed: Summed[R]) -> None:
        state, totals = self._state, summed.totals
        if self._shortlist is not None:
            state.claims = {s: r.claim for s, r in summed.replies.items() if r.claim is not None}
            self._shortlist = None
        if Margins in totals and self._strategy.shortlist:
            labels = state.study.budget * len(summed.sites)
            self._shortlist = self._strategy.shortlist(totals[Margins].values, labels)
        if ClassesFound in totals:
            state.classes_found = ClassesFound.select_classes(totals[ClassesFound])
