"""Canary rows, whose inclusion in training or whose label is decided at random.

A site selects twice its budget, and a random half gets labels, so members and non-members come
from the same shortlist. No attack that ignores the run can beat chance on such a secret
(Steinke et al. 2023).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from client_app.data.site_data import SiteData
from common.data.dataset import Dataset
from common.record import Array
from common.study.names import value_key
from fedlantern.audit.transcript import TranscriptRecorder

LABEL_CANARY_SHARE = 0.25
MAX_TRIALS_PER_ROUND = 240  # over all sites; the attacks know the other rows' secrets
MAX_HELD_OUT_TRIALS = 400
SINGLE_SITE_PERIOD = 5  # rounds; in the second of each period only one site labels


@dataclass(frozen=True)
class Canary:
    """A row and its secrets. `labels` are the two candidates, equal unless it is a label canary."""

    key: int
    labels: tuple[str, str]
    label_bit: int
    is_member: bool = True
    is_membership_trial: bool = False
    step: int = 0  # the exchange in which it was queried
    is_single_site: bool = False

    @property
    def label(self) -> str:
        return self.labels[self.label_bit]


class CanaryOracle:
    """One site's oracle. It labels half of each batch of queries and skips the other half."""

    name = "simulated oracle"

    def __init__(
        self,
        site_data: SiteData,
        site_index: int,
        site_count: int,
        classes: Sequence[str],
        recorder: TranscriptRecorder,
        generator: np.random.Generator,
    ) -> None:
        assert site_data.oracle
        self._true_labels = site_data.oracle.answer(site_data.training)
        self._site_index, self._site_count = site_index, site_count
        self._classes, self._recorder, self._generator = classes, recorder, generator
        self._max_pairs = max(MAX_TRIALS_PER_ROUND // site_count // 2, 1)
        self.canaries: dict[int, Canary] = {}  # of the training rows, by key
        self.held_out_canaries = self._draw_held_out_canaries(site_data.held_out)
        self._draw_initial_canaries(site_data.training)
        self.site_data = replace(
            site_data,
            training=_apply_labels(site_data.training, list(self.canaries.values())),
            held_out=_apply_labels(site_data.held_out, self.held_out_canaries),
            oracle=self,
        )

    def answer(self, rows: Dataset) -> Mapping[int, str | None]:
        answers: dict[int, str | None] = dict.fromkeys(rows.keys.tolist())
        period, phase = divmod(self._recorder.round, SINGLE_SITE_PERIOD)
        is_single_site = phase == 2
        if not is_single_site or period % self._site_count == self._site_index:
            new_keys = [key for key in answers if key not in self.canaries]
            shuffled = self._generator.permutation(np.array(new_keys, np.int64))
            members, non_members = np.array_split(shuffled, 2)
            self._add_batch(members, non_members, is_single_site=is_single_site)
            answers |= {key: self.canaries[key].label for key in members.tolist()}
        return answers

    def _draw_initial_canaries(self, training: Dataset) -> None:
        """The initial labels are a uniform sample, so other uniform rows are their non-members."""
        has_label = training.labels.notna().to_numpy()
        members = self._generator.permutation(training.keys[has_label])
        pool = self._generator.permutation(training.keys[~has_label])
        pair_count = min(len(members), len(training) // 2, self._max_pairs)
        # If the pool is too small, some labels are withheld.
        others, member_count = np.append(members, pool), len(training) - pair_count
        members, pool = np.split(others, [min(len(members), member_count)])
        self._add_batch(members, pool[:pair_count])

    def _add_batch(self, members: Array, non_members: Array, is_single_site: bool = False) -> None:
        pair_count = min(len(non_members), self._max_pairs)
        for is_member, keys in [(True, members), (False, non_members[:pair_count])]:
            for index, key in enumerate(keys.tolist()):
                is_trial = index < pair_count
                is_label_canary = is_trial and self._generator.random() < LABEL_CANARY_SHARE
                self.canaries[key] = replace(
                    self._draw_label(key, str(self._true_labels[key]), is_label_canary),
                    is_member=is_member,
                    is_membership_trial=is_trial,
                    step=self._recorder.step,
                    is_single_site=is_single_site,
                )

    def _draw_held_out_canaries(self, held_out: Dataset) -> list[Canary]:
        count = min(LABEL_CANARY_SHARE * len(held_out), MAX_HELD_OUT_TRIALS / self._site_count)
        is_label_canary = self._generator.permutation(len(held_out)) < count
        columns = held_out.keys.tolist(), held_out.labels, is_label_canary.tolist()
        return list(map(self._draw_label, *columns, strict=True))

    def _draw_label(self, key: int, label: str, is_label_canary: bool) -> Canary:
        decoys = [name for name in self._classes if value_key(name) != value_key(label)]
        if not (is_label_canary and decoys):
            return Canary(key, (label, label), 0)
        decoy = decoys[self._generator.integers(len(decoys))]
        return Canary(key, (label, decoy), int(self._generator.integers(2)))


def _apply_labels(data: Dataset, canaries: Sequence[Canary]) -> Dataset:
    labels = {canary.key: canary.label for canary in canaries if canary.is_member}
    return replace(data, labels=pd.Series(map(labels.get, data.keys.tolist()), dtype="str"))
