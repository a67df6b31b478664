"""The noise on training statistics, and the attacks that exact statistics allow."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from client_app.labels.store import Store
from client_app.privacy.ledger import Ledger
from client_app.privacy.training_noise import TrainingNoise
from client_app.simulation.sites import simulated_sites
from common.data.labels import UNLABELLED
from common.protocol.replies import Update
from common.protocol.requests import Train
from common.protocol.statistics.probe import ProbeSums, VectorProducts
from common.protocol.statistics.protocol import Sources
from common.protocol.statistics.training import BLENDS, BlendLosses, ClassesFound
from common.study import Study
from tests.support import patients, run_sites, small_study, tampered

ROW_COUNT, WIDTH = 60, 128


class SyntheticSite:
    """Random vectors and losses, behind the real noise and a real store."""

    def __init__(self, directory, simulated=True, seed=0):
        generator, notes, study = np.random.default_rng(0), {}, Study(seed=seed)
        vectors = generator.normal(size=(ROW_COUNT, WIDTH))
        self.vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        self.losses = generator.normal(size=(len(BLENDS), ROW_COUNT, 2))
        self.targets = np.full(ROW_COUNT, UNLABELLED)
        data = pd.DataFrame(index=range(ROW_COUNT))
        data.keys = np.arange(ROW_COUNT)
        side = SimpleNamespace(
            targets=self.targets,
            schema=SimpleNamespace(encoder=None),
            vectors=lambda rows: WIDTH**0.5 * self.vectors[rows],
            probe_logits=lambda rows: np.zeros((len(rows), 2)),
            blend_losses=lambda rows, blends: self.losses[:, rows, self.targets[rows]],
        )
        self.trained = SimpleNamespace(labels=5, learned=np.arange(0))
        self.sources = Sources(
            data, study, notes.__setitem__, notes.get, (side, side), self.trained
        )
        ledger = Ledger(Store(directory / "store.sqlite", simulated=True), "run", study, None)
        self.noise = TrainingNoise(ledger, simulated)

    def release(self, statistic, fraction=1):
        return self.noise.release(statistic, self.sources, fraction)


def create_probe_sums(step):
    return ProbeSums(step=step, width=WIDTH, classes=2)


def test_only_a_simulated_sites_noise_follows_from_the_seed(tmp_path):
    def release(name, simulated, seed):
        return SyntheticSite(tmp_path / name, simulated, seed).release(create_probe_sums(1)).values

    np.testing.assert_array_equal(release("a", True, 0), release("b", True, 0))
    assert (release("c", True, 0) != release("d", True, 1)).all()
    assert (release("e", False, 0) != release("f", False, 0)).all()


def test_a_repeated_request_gets_the_same_answer_even_after_a_new_label(tmp_path):
    site = SyntheticSite(tmp_path, simulated=False)
    first = site.release(create_probe_sums(1), 0.25)
    site.targets[0] = 1
    site.release(create_probe_sums(2), 0.25)
    for fraction in (0.25, 0.1):
        np.testing.assert_array_equal(
            site.release(create_probe_sums(1), fraction).values, first.values
        )


def test_a_repeat_for_fewer_sites_adds_noise_to_the_first_answer(tmp_path):
    site, statistic = SyntheticSite(tmp_path), VectorProducts(width=WIDTH)
    exact, first, second = (
        statistic.part(site.sources),
        *(site.release(statistic, f) for f in (0.25, 1)),
    )
    assert first.variance == pytest.approx(VectorProducts.NOISE_MULTIPLIER**2 / 4)
    assert np.var(first.values - exact) == pytest.approx(first.variance, rel=0.1)
    assert np.var(second.values - exact) == pytest.approx(second.variance, rel=0.1)
    assert np.var(second.values - first.values) == pytest.approx(0.75 * second.variance, rel=0.1)


def test_later_probe_sums_do_not_average_away_the_noise_on_a_label(tmp_path):
    site = SyntheticSite(tmp_path)
    site.targets[:30] = np.arange(30) % 2
    answers = [site.release(create_probe_sums(step)) for step in range(1, 21)]
    errors = np.array([each.values for each in answers]) - create_probe_sums(1).part(site.sources)
    assert np.var(errors.mean(axis=0)) > answers[0].variance
    assert np.var(np.diff(errors, axis=0)) == pytest.approx(answers[0].variance, rel=0.1)


def test_an_increment_of_the_probe_sums_does_not_show_which_rows_are_new(tmp_path):
    site, labels = SyntheticSite(tmp_path), np.arange(ROW_COUNT) % 2
    site.targets[:20] = labels[:20]
    before = site.release(create_probe_sums(1)).values, create_probe_sums(1).part(site.sources)
    site.targets[20:40] = labels[20:40]
    after = site.release(create_probe_sums(2)).values, create_probe_sums(2).part(site.sources)

    def count_errors(increment):
        contrasts = np.linalg.lstsq(site.vectors[20:].T, np.diff(increment[:, :-1], axis=0)[0])[0]
        guesses = np.select([contrasts > 0.5, contrasts < -0.5], [1, 0], UNLABELLED)
        return (guesses != site.targets[20:]).sum()

    assert count_errors(after[1] - before[1]) == 0
    assert count_errors(after[0] - before[0]) > 12


def test_the_covariance_of_few_rows_has_no_null_space_that_shows_who_is_absent(tmp_path):
    site, statistic = SyntheticSite(tmp_path), VectorProducts(width=WIDTH)
    absent = np.random.default_rng(1).normal(size=(ROW_COUNT, WIDTH)) / WIDTH**0.5

    def is_separated(total):
        null_space = np.linalg.eigh(statistic.unpack_matrix(total))[1][:, :-ROW_COUNT]
        inside, outside = (np.linalg.norm(x @ null_space, axis=1) for x in (site.vectors, absent))
        return inside.max() < outside.min()

    assert is_separated(statistic.part(site.sources))
    assert not is_separated(site.release(statistic).values)


def test_blend_losses_are_no_subset_sum_that_gives_the_new_labels(tmp_path):
    site, labels = SyntheticSite(tmp_path), np.random.default_rng(2).integers(2, size=10)
    site.release(BlendLosses(step=1))
    site.trained.learned, site.targets[:10] = np.arange(10), labels
    statistic = BlendLosses(step=2)
    exact, noisy = statistic.part(site.sources), site.release(statistic).values
    assert noisy[-1] == 10
    labellings, sums = np.array([*product((0, 1), repeat=10)]), []
    for site.targets[:10] in labellings:
        sums.append(statistic.part(site.sources))

    def count_consistent_labellings(total, deviation):
        errors = np.square((np.array(sums) - total) / deviation).sum(axis=1)
        return (errors < errors.min() + 6).sum()

    assert count_consistent_labellings(exact, 1e-6) == 1
    deviation = BlendLosses.MAX_ROW_NORM * BlendLosses.NOISE_MULTIPLIER
    assert np.std(noisy - exact) > deviation / 2
    assert count_consistent_labellings(noisy, deviation) > 100


def test_noise_rarely_finds_a_class_that_has_no_label(tmp_path):
    site = SyntheticSite(tmp_path)
    site.targets[:20] = 0
    totals = [site.release(ClassesFound(step=step, classes=200)) for step in range(10)]
    assert not np.array_equal(totals[0].values, totals[0].values.round())
    found = [ClassesFound.select_classes(total) for total in totals]
    assert all(0 in classes and len(classes) <= 4 for classes in found)


def record_updates(study, directory, rows):
    """Run a study, and return each request to train with its reply."""
    pairs = []

    def record(request, reply):
        if isinstance(request, Train) and request.plan and isinstance(reply, Update):
            pairs.append((request, reply))

    sites = simulated_sites(study, directory, [rows])
    run_sites([tampered(site.handle, record) for site in sites], study, directory)
    return sites, pairs


def test_the_squared_gradient_does_not_depend_on_the_labels(tmp_path):
    study = small_study(sites=1, rounds=1, exchanges=1, explain=False)
    [site], [(request, _)] = record_updates(study, tmp_path, patients(200))
    participant = site.participant(request.run)

    def train():
        return participant.trainer.last_training(request, participant.trainer.update(request), 15)

    before, targets = train(), participant.training.targets
    labelled = np.flatnonzero(targets != UNLABELLED)
    participant.training.given = np.where(np.arange(len(targets)) < len(labelled), 0, UNLABELLED)
    participant.training.update(*[labelled[:0]] * 4)
    after = train()
    np.testing.assert_array_equal(before.squares, after.squares)
    assert not np.array_equal(before.end.parameters, after.end.parameters)
