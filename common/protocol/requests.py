"""From the coordinator to a site."""

from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, Field

from common.learning.recipe import Plan
from common.learning.weights import Weights
from common.modalities.schema import Decision, Schema
from common.modalities.table.effects import Effects
from common.protocol.stages import Confirm, Identities, Mask, ShareKeys, Unmask
from common.protocol.statistics import Wanted
from common.protocol.statistics.snapshot import SnapshotRequest
from common.record import Array, Record
from common.study import Study

# Sites get the weights to start from, and never where the coordinator keeps them.
SentStudy = Annotated[
    Study, AfterValidator(lambda own: own.model_copy(update={"start_from": None}))
]


class Open(Record):
    """Describe your data."""

    type: Literal["open"] = "open"
    sites: int = Field(1, ge=1)  # in the federation
    study: SentStudy


class Join(Record):
    """Encode your data under the agreed schema."""

    type: Literal["join"] = "join"
    run: str
    study: SentStudy
    agreed: Schema


class Ask(Record):
    quota: int
    model_is_trained: bool
    classes_found: int  # those that have a few labels
    classes_scarce: int  # the others
    labels: int = 0  # in the federation


class Review(Record):
    prior: Array | None  # [classes, features], signed
    centres: Array  # [inputs]
    spreads: Array  # [inputs]
    alignment: float
    pooled: Array | None = None  # the federation's surrogate: [classes, inputs and then the bias]
    chance: float = Field(1, ge=0, le=1)  # that a row takes part in a private artifact
    thorough: bool = False  # whether to add the unaligned explanation, and test the aligned one
    draft_rules: bool = False
    # For the site's page:
    positive: str | None = None  # as in the schema
    effects: Effects | None = None
    prior_round: int | None = None


class Secure(Record):
    """The stages that come without a vector."""

    type: Literal["secure"] = "secure"
    run: str
    make_keys: int | None = None
    share_keys: ShareKeys | None = None
    confirm: Confirm | None = None
    unmask: Unmask | None = None


class Sum(Record):
    """A request for a site's part of a sum."""

    step: str  # In no run is a step unmasked over a second, different set of sites.
    statistics: list[Wanted]
    # The identities that are asked to contribute; empty without secure aggregation.
    participants: Identities = []
    min_sites: int = Field(1, ge=1)  # the fewest parts over which the sum may be unmasked
    mask: Mask | None = None
    make_keys: int | None = None  # for the next sum

    @property
    def noise_fraction(self) -> float:
        """The fraction of a total's noise variance that each site adds under secure aggregation.

        Any `min_sites - 1` parts hold the full variance, so it also protects against a site that
        subtracts the noise that it added itself.
        """
        return 1 / max(self.min_sites - 1, 1)


class Adding(Record):
    """What rides on a request, so that it needs no exchange of its own."""

    # Every other field is bound into the masks, so it must be equal at all sites.
    PER_SITE_FIELDS: ClassVar[tuple[str, ...]] = ("ask", "review", "in_last_average")

    sum: Sum | None = None
    decision: Decision = Decision()
    snapshot: SnapshotRequest | None = None  # of the request's weights, made before `sum`
    site_statistics: list[Wanted] = []  # for the site's own metrics, so outside `sum`
    shortlist: Array | None = None  # the share of each bin of the last margins that is on it


class Train(Adding):
    """One exchange. A round's first one also asks for labels and reviews the last round's model."""

    type: Literal["train"] = "train"
    run: str
    round: int
    step: int  # counts exchanges through the run
    saved_step: int  # a resumed run never goes back further than this
    weights: Weights
    last_average: Array | None = None  # for drift correction; absent when all sites must reset it
    in_last_average: bool = True  # otherwise this site resets its drift correction
    squares: Array | None = None  # the federation's running mean of squared gradients
    plan: Plan | None = None
    ask: Ask | None = None
    review: Review | None = None


class Count(Adding):
    """Only add to a sum."""

    type: Literal["count"] = "count"
    run: str
    study: SentStudy | None = None  # before there is a schema to join under
    weights: Weights | None = None


LONGEST_PAUSE = 300  # seconds between two polls, while a study waits


class Poll(Record):
    """How is the labelling going?"""

    type: Literal["poll"] = "poll"
    run: str


class Deliver(Record):
    """Keep the finished model."""

    type: Literal["deliver"] = "deliver"
    run: str
    weights: Weights
    agreed: Schema
    prior: Array | None
    effects: Effects | None = None
    prior_round: int | None = None


class End(Record):
    """The run has been cut short. The reason stays with the coordinator: it may name sites."""

    type: Literal["end"] = "end"
    run: str
    state: Literal["stopped", "failed"]


Request = Open | Join | Train | Count | Secure | Poll | Deliver | End
