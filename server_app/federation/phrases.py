"""What a site's refusal means, and what a request has it do, in words."""

from common.errors import RefusalCode
from common.protocol.requests import Count, Deliver, Join, Open, Poll, Secure, Train

MEANINGS: dict[RefusalCode, str] = {
    "unreadable-data": "it cannot read its data under these settings",
    "too-few-rows": "it has too few rows",
    "missing-column": "it lacks the column '{column}'",
    "wrong-kind": "its column '{column}' holds another kind of value",
    "unknown-class": "it has a label that is not one of the study's classes",
    "not-allowed": "its operator does not allow the setting '{column}'",
    "not-installed": "it lacks the library for the setting '{column}'",
    "no-encoder": "it cannot fetch or load the encoder (`fedlantern fetch` helps without internet)",
    "other-encoder": "its encoder has other weights than most sites'",
    "barred-column": "its operator does not allow the column '{column}' (add it to `ignore`)",
    "unknown-code": "it runs only its own version of Fedlantern, or code that it has approved",
    "needs-python-3.14": "it needs Python 3.14 for the setting '{column}'",
    "no-roster": "it has no roster of the sites' keys (`fedlantern roster` prints one)",
    "not-joined": "it has lost its place in the run",
    "unsafe-sum": "a secure sum failed its checks",
    "diverged": "its training diverged (try a lower `learning-rate`)",
    "bad-strategy": "the strategy did not return the rows that were asked for",
    "storage": "it cannot write to its disk",
    "internal": "it failed",
}
TASKS: dict[type, str] = {
    Open: "read the data",
    Count: "count",
    Join: "encode the rows",
    Train: "train",
    Secure: "finish a masked sum",
    Poll: "tell of new labels",
    Deliver: "take the final model",
}
