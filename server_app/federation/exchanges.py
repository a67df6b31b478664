"""The requests of a round: to train, to count, and to say how the labelling goes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from common.errors import RunFailedError
from common.formats.checkpoint import Checkpoint
from common.learning.recipe import Plan
from common.models import recipe_for
from common.protocol.replies import Counted, Status, Update
from common.protocol.requests import Ask, Count, Poll, Review, Train
from common.protocol.statistics import AnyStatistic
from common.protocol.statistics.snapshot import SnapshotRequest
from common.protocol.statistics.training import WeightChange
from common.protocol.statistics.vectors import Totals
from common.record import Array
from server_app.federation.membership import Federation
from server_app.federation.screening import screen_site_vector, screen_status, screen_update
from server_app.federation.summing import Question, Summation, Summed
from server_app.output.run_folder import RunFolder


@dataclass(frozen=True)
class Piggyback:
    """Questions that ride on the next exchange, and get one of their own only if none comes."""

    statistics: Sequence[AnyStatistic] = ()
    among: frozenset[str] | None = None  # if the totals may only be over exactly these sites
    snapshot: SnapshotRequest | None = None
    site_statistics: Sequence[AnyStatistic] = ()
    shortlist: Array | None = None
    allows_dropouts: bool = True  # in `Exchanges.count`; see `Question`
    step: str | None = None  # in `Exchanges.count`, replaces the step name that has the run's id

    def __or__(self, other: Piggyback) -> Piggyback:
        return Piggyback(
            [*self.statistics, *other.statistics],
            self.among or other.among,
            self.snapshot or other.snapshot,
            [*self.site_statistics, *other.site_statistics],
            other.shortlist if self.shortlist is None else self.shortlist,
            self.allows_dropouts and other.allows_dropouts,
            self.step or other.step,
        )

    def __bool__(self) -> bool:
        return bool(self.statistics or self.site_statistics) or self.shortlist is not None


class Exchanges:
    def __init__(
        self, state: Checkpoint, federation: Federation, summation: Summation, folder: RunFolder
    ) -> None:
        self._state, self._federation = state, federation
        self._summation, self._folder = summation, folder
        self.recipe = recipe_for(state.study, state.agreed)
        self.saved_step = state.step  # of the last checkpoint

    def train(
        self, asks: Mapping[str, Ask], reviews: Mapping[str, Review], piggyback: Piggyback
    ) -> Summed[Update]:
        state, study = self._state, self._state.study
        labels = self.labels(asks)
        sites, classes = max(len(self._federation.members), 1), len(state.agreed.classes)
        plan = self.recipe.plan(
            study, state.round + 1, labels, sites, classes, state.inherited_labels
        )
        plan = plan.model_copy(
            update={"rare_classes": state.rare_classes, "reserve": state.reserve}
        )
        if study.secure_aggregation:
            piggyback |= Piggyback([WeightChange(size=len(state.weights.joined))])
        summed = self._send(f"exchange {state.step + 1}", plan, asks, reviews, piggyback)
        updates = summed.replies.values()
        if (
            study.dp_sgd
            and any(u.budget_spent for u in updates)
            and not any(u.trained_on for u in updates)
        ):
            raise RunFailedError("The sites have spent their privacy budgets, so none can train.")
        return summed

    def labels(self, asks: Mapping[str, Ask]) -> int:
        """Those that can be trained on, if these queries are answered at once."""
        known = sum(status.trainable for status in self.statuses().values())
        return known + sum(ask.quota for ask in asks.values())

    def review(self, reviews: Mapping[str, Review], piggyback: Piggyback) -> Summed[Update]:
        return self._send(f"review {self._state.round}", None, {}, reviews, piggyback)

    def count(self, piggyback: Piggyback) -> Summed[Counted]:
        state, wanted = self._state, piggyback.statistics
        needs_weights = piggyback.snapshot or any(each.of_model for each in wanted)
        request = Count(
            run=state.run,
            weights=state.weights if needs_weights else None,
            decision=state.agreed.decision,
            snapshot=piggyback.snapshot,
            site_statistics=list(piggyback.site_statistics),
            shortlist=piggyback.shortlist,
        )
        subjects = " and ".join(each.subject for each in wanted)
        step = piggyback.step or f"{state.run} {subjects} {state.round}"
        question = Question(step, wanted, piggyback.among, piggyback.allows_dropouts)
        return self._summation.exchange(
            question,
            lambda site: request,
            Counted,
            lambda site, reply: screen_site_vector(reply, request),
        )

    def total(self, statistic: AnyStatistic) -> Totals:
        return self.count(Piggyback([statistic])).totals

    def poll(self) -> dict[str, Status]:
        members = self._federation.members
        statuses = self._federation.gather(
            lambda site: Poll(run=self._state.run),
            Status,
            lambda site, status: screen_status(status, members[site].rows),
        )
        self.note(statuses)
        return self.statuses()

    def statuses(self) -> dict[str, Status]:
        """The last known, of the sites that are present."""
        present = self._federation.present()
        return {site: self._state.statuses.get(site, present[site].status) for site in present}

    def note(self, statuses: dict[str, Status]) -> None:
        self._state.statuses |= statuses
        self._folder.show_sites(min(self._state.round + 1, self._state.study.rounds), statuses)

    @property
    def rows(self) -> dict[str, int]:
        return {site: own.rows for site, own in sorted(self._federation.members.items())}

    def _send(
        self,
        step: str,
        plan: Plan | None,
        asks: Mapping[str, Ask],
        reviews: Mapping[str, Review],
        piggyback: Piggyback,
    ) -> Summed[Update]:
        state, members = self._state, self._federation.members
        for_all = Train(
            run=state.run,
            round=state.round + 1,
            step=state.step + 1,
            saved_step=self.saved_step,
            weights=state.weights,
            last_average=state.last_average if plan else None,
            squares=state.squares if plan else None,
            plan=plan,
            decision=state.agreed.decision,
            snapshot=piggyback.snapshot,
            site_statistics=list(piggyback.site_statistics),
            shortlist=piggyback.shortlist,
        )

        def request_for(site: str) -> Train:
            review = reviews[site] if reviews else None
            own = {
                "ask": asks.get(site),
                "review": review,
                "in_last_average": site in state.averaged,
            }
            return for_all.model_copy(update=own)

        def screen(site: str, update: Update) -> None:
            screen_update(update, request_for(site), state.agreed, members[site].rows)
            screen_site_vector(update, for_all)

        summed = self._summation.exchange(
            Question(f"{state.run} {step}", piggyback.statistics), request_for, Update, screen
        )
        self._federation.attendance.note_parts(
            summed.sites if piggyback.statistics else summed.replies
        )
        for site in (site for site, update in summed.replies.items() if update.budget_spent):
            self._folder.notify(f"{site} has spent its privacy budget, and sends no more under it.")
        return summed
