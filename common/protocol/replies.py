"""From a site to the coordinator. Nothing else leaves a site.

Every field has a Disclosure, or is made of fields that do. `Profile` is with the modalities.
"""

from typing import Annotated, Literal

from pydantic import Field

from common.errors import RefusalCode
from common.learning.weights import Weights
from common.limits import MAX_CLASSES, MAX_ROWS
from common.modalities.profile import Profile, RowCount
from common.modalities.table.effects import MOST_PAIRS
from common.protocol.stages import Attestation, Hex, SignedKeys
from common.record import Array, Disclosure, Guard, Record
from common.rules import Rule

Share = Annotated[float, Field(ge=0, le=1)]
_STATUS = Disclosure(
    "Each exchange",
    "How many labels and open queries the site has",
    "Says nothing of their classes.",
    under_dp_sgd="the same",
)
_WEIGHTS = Disclosure(
    "Each exchange",
    "Without masks, the weights after local training",
    "Only from the minimum count of labels, and only if the site's policy allows.",
    Guard.UNMASKED_ONLY,
    under_dp_sgd="with noise",
)
_KEYS = Disclosure(
    "Each exchange",
    "Keys for the masks, shares of their secrets, the masked vector, and signed statements of it",
    "Keys are new for each sum, and signed. Of a neighbour's two secrets, one is revealed.",
    Guard.MASKED_ONLY,
    under_dp_sgd="the same",
)
_CLAIM = Disclosure(
    "Each round",
    "How many of the federation's most doubtful rows the site holds",
    "One rounded number, which uses no label.",
)
_ARTIFACT = Disclosure(
    "Each round",
    "The artifact: each class's top features, in 8 bits",
    "Only for classes that reach the minimum count, or both of a table's two. For text and images "
    "it may hold every class, fitted to those classes' rows alone. With noise if the study has an "
    "`epsilon`.",
    under_dp_sgd="with noise",
)
_CURVES = Disclosure(
    "Each round",
    "For tables, the surrogate's largest effects, in 8 bits",
    "Uses no label. With an `epsilon`, it follows from the model and the schema alone.",
    under_dp_sgd="the same",
)
_OWN_RELATION = Disclosure(
    "At the end",
    "For tables, each column's share in the site's own labels, and whether it is reversed there",
    "From four times the minimum count of labelled people, and not with an `epsilon`. It departs "
    "from the model only in up to three columns, where chance cannot explain the labels, and by "
    "factors that are rounded to steps of 41%.",
)
_FAITHFULNESS = Disclosure(
    "Each round",
    "How well the site's explanation follows the model",
    "Uses no label, and needs the minimum count of held-out people.",
)
_DRAFTS = Disclosure(
    "Each round",
    "For tables, a rule for each class",
    "Each clause covers the minimum count, and its thresholds come from the schema.",
)
_SITE_COUNTS = Disclosure(
    "At the end",
    "For the site's metrics, its own part of the held-out row, correct, outcome and rank counts: "
    "of the model, and of one that the site trained alone",
    "From four times the minimum count. The site adds the full noise, charged to each label's "
    "evaluation budget.",
)
_EVALUATION_STATUS = Disclosure(
    "At the start",
    "How many held-out labels the site has, how many have too little evaluation budget left, and "
    "whether it only evaluates",
    "Uses no label's value.",
    under_dp_sgd="the same",
)
_REFUSAL = Disclosure(
    "On an error",
    "A fixed code, and a column or setting that the coordinator or the site's policy named",
    "The error's text stays in the site's log.",
    under_dp_sgd="the same",
)


class EvaluationStatus(Record):
    label_count: RowCount
    exhausted_count: RowCount  # of those labels, the ones that cannot pay for a whole run
    is_external: bool  # it evaluates a finished model, and has never trained one


class Status(Record):
    type: Literal["status"] = "status"
    labels: Annotated[
        RowCount, _STATUS
    ]  # those trained on, and those asked for to measure accuracy
    trainable: Annotated[RowCount, _STATUS]
    waiting: Annotated[RowCount, _STATUS]  # open queries
    room: Annotated[RowCount, _STATUS]  # the most queries that the site would take now
    paused: Annotated[bool, _STATUS] = False  # it has rows to ask about, but had its daily load
    evaluation: Annotated[EvaluationStatus | None, _EVALUATION_STATUS] = None  # when it joins


class Artifact(Record):
    """The top-k attributions, in the form of `common.protocol.artifact`."""

    scales: Array
    levels: Array


class Curves(Record):
    """A table's top effects, in the same form: the levels', and then each pair's cells'."""

    effects: Artifact
    pairs: list[tuple[int, int]] = Field(max_length=MOST_PAIRS)
    omitted: Array | None = None  # packed bits, [classes, columns]: curves over the size limit


class Faithfulness(Record):
    deletion_auc: Share
    insertion_auc: Share
    random_deletion_auc: Share
    random_insertion_auc: Share


class Explanation(Record):
    artifact: Annotated[Artifact, _ARTIFACT]
    agreement: Annotated[Share | None, _FAITHFULNESS] = None  # of the surrogate with the model
    faithfulness: Annotated[Faithfulness | None, _FAITHFULNESS] = None
    unaligned: Explanation | None = None
    curves: Annotated[Curves | None, _CURVES] = None
    own_relation: Annotated[Artifact | None, _OWN_RELATION] = None


class Findings(Record):
    explanation: Explanation | None = None
    drafts: Annotated[list[Rule], _DRAFTS] = Field([], max_length=MAX_CLASSES)


class Part(Record):
    """The answer to what is in `Adding`."""

    vector: Annotated[Array | None, _KEYS] = None
    attestation: Annotated[Attestation | None, _KEYS] = None  # with every masked vector
    keys: Annotated[SignedKeys | None, _KEYS] = None
    budget_spent: Annotated[bool, _STATUS] = False  # so something that needs noise was not sent
    site_vector: Annotated[Array | None, _SITE_COUNTS] = None  # of `site_statistics`, unmasked
    claim: Annotated[float | None, _CLAIM] = Field(None, ge=0, le=MAX_ROWS)


class Counted(Part):
    type: Literal["counted"] = "counted"


class Update(Part):
    type: Literal["update"] = "update"
    status: Status
    trained_on: Annotated[RowCount, _STATUS] = 0  # labels
    weights: Annotated[Weights | None, _WEIGHTS] = None
    findings: Findings | None = None


class Keys(Record):
    type: Literal["keys"] = "keys"
    keys: Annotated[SignedKeys | None, _KEYS] = None
    sealed: Annotated[dict[Hex, Hex], _KEYS] = {}  # shares of the site's secrets, one a neighbour
    unpinned: Annotated[list[Hex], _KEYS] = []  # members that its roster does not vouch for
    confirmation: Annotated[Hex | None, _KEYS] = None  # its signature of the drop-outs
    revealed: Annotated[dict[Hex, Hex], _KEYS] = {}  # one share for each neighbour
    summed_before: Annotated[bool, _KEYS] = False  # over other sites, so nothing is revealed


class Receipt(Record):
    type: Literal["receipt"] = "receipt"


class Refusal(Record):
    """A fixed code in place of an error's text, which stays in the site's log."""

    type: Literal["refusal"] = "refusal"
    code: Annotated[RefusalCode, _REFUSAL]
    column: Annotated[str | None, _REFUSAL] = None
    site: Annotated[str | None, _REFUSAL] = Field(None, max_length=100)


Reply = Profile | Update | Counted | Keys | Status | Receipt | Refusal
