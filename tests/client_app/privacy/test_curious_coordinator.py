"""A coordinator that follows the protocol, with the model, everyone's features and all replies."""

import struct
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from scipy.optimize import linprog

from client_app.evaluate.snapshots import load_snapshot
from client_app.simulation.sites import simulated_sites
from common.errors import SiteError
from common.modalities.table.histograms import MAGNITUDE_EDGES
from common.protocol import wire
from common.protocol.account import declared, entries
from common.protocol.replies import Part, Reply
from common.protocol.requests import Count, Deliver, Sum
from common.protocol.statistics import AnyStatistic
from common.protocol.statistics.held_out import LabelStatistic
from common.protocol.statistics.rules import RuleAgreement
from common.protocol.statistics.scores import CellCounts, CorrectCounts
from common.protocol.statistics.survey import Magnitudes, Refinement
from common.protocol.statistics.vectors import from_vector
from common.record import Record
from common.rules import Condition, Rule
from server_app.federation.secure_sum import SecureSum
from server_app.federation.summing import OpenSum
from tests.support import patients, run_sites, small_study, tampered

BALANCE = 1_234_567.0


class Watched:
    """A run, with each statistic that was unmasked and its total."""

    def __init__(self, folder, seed=0, rounds=3, **settings):
        rows = patients(800, seed).assign(balance=np.random.default_rng(0).normal(900, 200, 800))
        flipped = np.random.default_rng(seed).random(800) < 0.2
        rows["outcome"] = np.where((rows["outcome"] == "ill") ^ flipped, "ill", "well")
        rows.loc[3, "balance"] = BALANCE
        self.study = small_study(rounds=rounds, exchanges=1, **settings)
        self.sites = simulated_sites(self.study, folder, [rows[n::3] for n in range(3)])
        self.folder, self.totals, self.messages = folder, [], []
        handlers = [
            tampered(site.handle, lambda *pair: self.messages.append(pair)) for site in self.sites
        ]
        with pytest.MonkeyPatch.context() as patch:
            for kind in (OpenSum, SecureSum):
                patch.setattr(kind, "exchange", self._noting(kind.exchange))
            run_sites(handlers, self.study, folder)
        self.delivery = next(each for each, _ in self.messages if isinstance(each, Deliver))
        self.participants = [site.participant(self.delivery.run) for site in self.sites]

    def _noting(self, exchange):
        def noting(summation, question, *rest):
            summed = exchange(summation, question, *rest)
            self.totals += [
                (s, summed.totals[type(s)]) for s in question.statistics if summed.totals
            ]
            return summed

        return noting

    def build_equations(self):
        """Return the final label totals as `coefficients @ labels = totals`, and the labels."""
        totals = [
            (statistic, total.values.ravel())
            for statistic, total in self.totals
            if isinstance(statistic, LabelStatistic) and statistic.snapshot == "final"
        ]
        columns, labels, offsets = [], [], 0
        for site, participant in zip(self.sites, self.participants, strict=True):
            rows = load_snapshot(site.store, self.delivery.run, 2, "final")
            labels += rows.labels.tolist()
            sums = [
                np.hstack([s.compute_sums(guess, participant.held_out).ravel() for s, _ in totals])
                for unit in np.eye(len(rows.keys) + 1, len(rows.keys), dtype=int)
                for guess in [rows.model_copy(update={"labels": unit})]
            ]
            columns += [each - sums[-1] for each in sums[:-1]]
            offsets += sums[-1]
        return np.transpose(columns), np.hstack([total for _, total in totals]) - offsets, labels

    def count_certain_labels(self):
        """Return how many labels a linear program fixes, given noise of up to three deviations."""
        coefficients, totals, labels = self.build_equations()
        slack = np.hstack(
            [
                np.full(total.values.size, 3 * total.noise + 1e-4)
                for statistic, total in self.totals
                if isinstance(statistic, LabelStatistic) and statistic.snapshot == "final"
            ]
        )
        constraints = (
            np.vstack([coefficients, -coefficients]),
            np.append(slack + totals, slack - totals),
        )
        count = 0
        for unit, label in zip(np.eye(len(labels)), labels, strict=True):
            farthest = linprog(unit * (2 * label - 1), *constraints, bounds=(0, 1))
            count += abs(farthest.x @ unit - label) < 0.99
        return count


@pytest.fixture(scope="module")
def masked(tmp_path_factory):
    return Watched(tmp_path_factory.mktemp("masked"), secure_aggregation=True)


def test_a_linear_program_is_certain_of_no_label(masked):
    assert masked.count_certain_labels() == 0


def test_the_same_attack_succeeds_on_the_exact_counts_of_an_unprotected_simulation(tmp_path):
    assert Watched(tmp_path, rounds=1).count_certain_labels() > 50


def ask_without_masks(run, statistic, **fields):
    """Return the first site's answer, as if it had no secure aggregation."""
    request = Sum(step="again", statistics=[statistic], **fields)
    gate = replace(run.sites[0]._gate(run.delivery.run, run.study), masker=None)
    vector = run.participants[0].add_to_sum(Count(run="", sum=request), gate).vector
    return from_vector(vector, [statistic])[type(statistic)]


def test_an_unmasked_part_has_the_full_noise_and_a_repeat_has_the_same(masked):
    statistic = CorrectCounts(snapshot="final", budget_fraction=0.01)
    first, second = (ask_without_masks(masked, statistic, min_sites=n) for n in (1, 1_000))
    assert first == second
    assert first.variance == pytest.approx(1.157**2 / 0.01, rel=0.02)


def test_a_site_refuses_a_threshold_that_is_not_the_schemas(masked):
    with pytest.raises(SiteError, match="that the schema does not allow"):
        ask_without_masks(masked, RuleAgreement(rules=[Rule(0, ((Condition(0, ">", 61.37),),))]))


def test_only_counts_for_a_sites_metrics_leave_outside_a_sum(masked):
    gate = masked.sites[0]._gate(masked.delivery.run, masked.study)
    cells = CellCounts(snapshot="final", budget_fraction=0.01, cell_indices=np.zeros((1, 99), int))
    for statistic in cells, Magnitudes(columns=["age"]):
        request = Count(run="", site_statistics=[statistic])
        assert masked.participants[0].add_to_sum(request, gate).site_vector is None


def test_a_lone_value_is_in_no_total_and_no_file(masked):
    for statistic, total in masked.totals:
        if isinstance(statistic, Magnitudes):
            own = total.values[statistic.columns.index("balance"), :-1]
            assert MAGNITUDE_EDGES[np.flatnonzero(own).max()] < 3_000
        if isinstance(statistic, Refinement):
            assert statistic.spans.max() < 3_000
    balance = next(each for each in masked.delivery.agreed.columns if each.name == "balance")
    assert (balance.mean, balance.scale) == pytest.approx((900, 200), abs=25)
    sent = b"".join(wire.encode(reply) for _, reply in masked.messages)
    assert struct.pack("d", BALANCE) not in sent


def test_every_part_of_every_sum_is_masked(masked):
    vectors = [r.vector for _, r in masked.messages if isinstance(r, Part) and r.vector is not None]
    assert len(vectors) > 30
    # A bare value lies within 2^52 of zero, as one masked value in 2,048 does.
    assert np.mean(np.abs(np.concatenate(vectors).view(np.int64)) < 2**52) < 0.002


def test_everything_that_can_leave_is_declared():
    assert len(entries()) > len(get_args(AnyStatistic)) + len(get_args(Reply))

    class Careless(Record):
        rows: list[float]

    with pytest.raises(TypeError, match=r"Careless\.rows has no Disclosure"):
        declared(Careless)
