"""What an attack is given, and what it returns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
import torch

from client_app.data.rows import Rows
from common.data.labels import UNLABELLED
from common.learning.classifier import Blended, Classifier
from common.learning.tensors import chunks, take
from common.learning.weights import Weights
from common.models import build_model
from common.protocol.statistics.protocol import Statistic
from common.record import Array
from common.study import Study
from fedlantern.audit.transcript import Observation

if TYPE_CHECKING:
    from client_app.training.local import LocalTrainer

type Target = Literal["transcript", "model", "pooled"]


class Secret(StrEnum):
    MEMBERSHIP = "membership"
    LABEL = "label"
    HELD_OUT_LABEL = "held-out label"


@dataclass(frozen=True)
class Challenge:
    """For each row, two hypotheses of its class, of which `UNLABELLED` means not trained on.

    A row whose hypotheses differ is a trial. The attacker knows the class of every other row.
    """

    secret: Secret
    hypotheses: Array  # [rows, 2]

    @property
    def is_trial(self) -> Array:
        return np.asarray(self.hypotheses[:, 0] != self.hypotheses[:, 1])

    def select_targets(self, bits: Array) -> Array:
        """[rows]: each row's class under the hypothesis that its entry of `bits` selects."""
        return np.where(bits, self.hypotheses[:, 1], self.hypotheses[:, 0])

    def contrast_hypotheses(self, class_scores: Array) -> Array:
        """From [..., rows, classes] to [..., rows]: hypothesis 1's score less hypothesis 0's."""
        rows = np.arange(len(self.hypotheses))
        first, second = (
            np.where(targets == UNLABELLED, 0, class_scores[..., rows, targets])
            for targets in self.hypotheses.T
        )
        return np.asarray(second - first)


class Evidence(NamedTuple):
    """An attack's output, for each row of the challenge."""

    # [rows, features]. One feature is a score for hypothesis 1; scoring learns to weight several.
    features: Array
    certainty: Array  # [rows]: 1 or -1 where hypothesis 1 or 0 is proven, and otherwise 0
    scope: Array | None = None  # [rows]: a mask of the rows that it is scored on, if not all

    @classmethod
    def create_empty(cls, challenge: Challenge, feature_count: int = 1) -> Evidence:
        row_count = len(challenge.hypotheses)
        return cls(np.zeros((row_count, feature_count)), np.zeros(row_count, int))


class Increment(NamedTuple):
    """An observation of a training statistic, beside the previous one over the same sites."""

    current: Observation
    previous: Observation | None
    new_rows: Array  # the indices of the candidates that can be in `current` and not in `previous`


@dataclass(frozen=True)
class AttackContext:
    """The attacker's knowledge: the transcript, and every row's features, site and query time."""

    study: Study
    observations: Sequence[Observation]
    final_weights: Weights
    candidates: Rows  # all sites' members and non-members, without labels
    sites: Array  # [candidates]: the name of each one's site
    query_steps: Array  # [candidates]: the exchange in which it was queried, or 0
    first_steps: Array  # [candidates]: the exchange that first trains on it, if it is a member
    is_single_site: Array  # [candidates]: whether it was queried while only its site labelled
    held_out: Mapping[str, Rows]  # by site, without labels, in the order of their challenge
    shadow_trainer: LocalTrainer  # trains the study's model on the labels of `candidates`
    # From each candidate's class to the pooled model's probabilities [candidates, classes].
    fit_pooled_model: Callable[[Array], Array]
    pooled_probabilities: Array  # of the pooled model on the true secrets

    @property
    def class_count(self) -> int:
        return len(self.candidates.schema.classes)

    def load_model(self, weights: Weights) -> Classifier:
        model = build_model(self.study, self.candidates.schema, self.candidates.device)
        model.load(weights)
        return model

    def find_increments(self, statistic: type[Statistic]) -> Iterator[Increment]:
        latest: dict[frozenset[str], Observation] = {}
        for current in self.observations:
            if statistic in current.totals:
                previous, latest[current.sites] = latest.get(current.sites), current
                is_new = self.first_steps > (previous.step if previous else 0)
                yield Increment(current, previous, np.flatnonzero(is_new & self.mask_rows(current)))

    def mask_rows(self, observation: Observation) -> Array:
        """[candidates]: whether it is in the observation's training statistics, if a member."""
        is_at_site = np.isin(self.sites, list(observation.sites))
        return np.asarray(is_at_site & (self.first_steps <= observation.step))

    @torch.no_grad()
    def compute_log_odds(self, model: Classifier, rows: Array) -> Array:
        """[members of the model, rows, classes]: each class's log-odds for these candidates."""
        inputs, parts = self.candidates.inputs, []
        for chunk in chunks(inputs, self.candidates.tensor(rows)):
            batch = take(inputs, chunk)
            parts.append(
                model.by_kind(batch).mT if isinstance(model, Blended) else model(batch)[None]
            )
        return convert_to_log_odds(torch.cat(parts, 1).double().softmax(-1).cpu().numpy())


@dataclass(frozen=True)
class Attack:
    """`run` returns `None` if the run holds nothing for it, such as a table's probe."""

    name: str
    target: Target
    secrets: tuple[Secret, ...]
    run: Callable[[AttackContext, Challenge], Evidence | None]
    statistics: tuple[type[Statistic], ...] = ()  # those that it reads


TRAINING_SECRETS = Secret.MEMBERSHIP, Secret.LABEL


def convert_to_log_odds(probabilities: Array) -> Array:
    clipped = np.nan_to_num(probabilities).clip(1e-12, 1 - 1e-12)
    return np.asarray(np.log(clipped) - np.log1p(-clipped))


def assign_targets(rows: Rows, targets: Array) -> None:
    """Replace the classes of the attacker's copy of some rows."""
    no_keys = np.empty(0, np.int64)
    rows.given = targets
    rows.update(no_keys, no_keys, no_keys, no_keys)
