"""Each attack succeeds on a run without its protection, so the audit is able to fail."""

import numpy as np
import pandas as pd
import pytest

from common.data.labels import UNLABELLED
from common.protocol.statistics import STATISTICS
from common.protocol.statistics.probe import ProbeSums
from common.protocol.statistics.training import BlendLosses
from fedlantern.audit.attacks import ATTACKS
from fedlantern.audit.game import Secret
from fedlantern.audit.scoring import score_evidence
from fedlantern.audit.simulation import simulate_with_canaries
from tests.support import encoder_files, patients, small_study

# A new statistic belongs either here or in an attack's `statistics`.
LABEL_FREE_STATISTICS = {
    "CategoryCounts",
    "InputMoments",
    "Magnitudes",
    "Margins",
    "PredictedCounts",
    "Refinement",
    "RowCounts",
    "RuleAgreement",
    "RuleCoverage",
    "ScoreHistogram",
    "SurrogateGradient",
    "VectorMoments",
    "VectorProducts",
    "WordFrequencies",
}


def simulate_without_noise(simulate, directory):
    with pytest.MonkeyPatch.context() as patch:
        for statistic in (BlendLosses, ProbeSums):
            patch.setattr(statistic, "NOISE_MULTIPLIER", 0)
        return simulate(directory)


def simulate_table(directory):
    """Without masks, and with a column of rare categories."""
    table = patients(800)
    table["clinic"] = [f"clinic {chr(97 + n % 26)}{chr(97 + n % 78 // 26)}" for n in range(800)]
    study = small_study(sites=2, rounds=4, budget=8, secure_aggregation=False, min_count=1)
    return simulate_with_canaries(study, directory, [table])


def simulate_text(directory):
    encoder_files("sentence-transformers/all-MiniLM-L6-v2")
    generator, outcomes = np.random.default_rng(0), np.resize(["ill", "well"], 300)
    words = ["".join(letters) for letters in generator.choice([*"bdgkmoau"], (600, 6))]
    notes = [" ".join([each, *generator.choice(words, 8)]) for each in outcomes]
    study = small_study(text=["note"], sites=2, initial="8", min_count=2, explain=False)
    table = pd.DataFrame({"note": notes, "outcome": outcomes})
    return simulate_with_canaries(study, directory, [table])


@pytest.fixture(scope="module")
def table_run(tmp_path_factory):
    return simulate_without_noise(simulate_table, tmp_path_factory.mktemp("table"))


@pytest.fixture(scope="module")
def text_run(tmp_path_factory):
    return simulate_without_noise(simulate_text, tmp_path_factory.mktemp("text"))


def run_attack(run, name, secret, target="transcript"):
    context, games = run
    [attack] = [each for each in ATTACKS if (each.name, each.target) == (name, target)]
    [(challenge, bits)] = [game for game in games if game.challenge.secret is secret]
    return score_evidence(attack.run(context, challenge), challenge.is_trial, bits)


def test_every_statistic_that_uses_labels_has_an_attack():
    attacked = tuple(statistic for attack in ATTACKS for statistic in attack.statistics)
    others = {each.__name__ for each in STATISTICS if not issubclass(each, attacked)}
    assert others == LABEL_FREE_STATISTICS


def test_sites_train_on_exactly_the_members_and_the_attacker_holds_no_label(table_run):
    context, [membership, label, _] = table_run
    targets = membership.challenge.select_targets(membership.bits)
    assert (targets == label.challenge.select_targets(label.bits)).all()
    assert membership.bits[membership.challenge.is_trial].mean() == 0.5
    last = [each for each in context.observations if any(each.label_counts.values())][-1]
    assert sum(last.label_counts.values()) == (targets != UNLABELLED).sum()
    assert len(set(context.sites[context.is_single_site])) == 1
    for rows in [context.candidates, *context.held_out.values()]:
        assert rows.data.labels.isna().all()


def test_exact_held_out_counts_give_labels_away(table_run):
    score = run_attack(table_run, "held-out-counts", Secret.HELD_OUT_LABEL)
    assert score.certain > score.rows / 2
    assert score.falsely_certain == 0


@pytest.mark.parametrize("secret", [Secret.MEMBERSHIP, Secret.LABEL])
def test_exact_blend_losses_give_new_rows_away(table_run, secret):
    score = run_attack(table_run, "blend-losses", secret)
    assert score.certain > score.rows / 2
    assert score.falsely_certain == 0


@pytest.mark.parametrize("secret", [Secret.MEMBERSHIP, Secret.LABEL])
def test_exact_probe_sums_give_every_row_away(text_run, secret):
    score = run_attack(text_run, "probe-sums", secret)
    assert score.certain == score.rows > 0


def test_exact_weight_changes_give_new_words_away(text_run):
    score = run_attack(text_run, "new-inputs", Secret.MEMBERSHIP)
    assert score.advantage > 0.7
    assert score.certain > 0 == score.falsely_certain


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("gradients", "transcript"),
        ("loss-trajectory", "transcript"),
        ("likelihood-ratio", "model"),
    ],
)
def test_rare_categories_give_members_away(table_run, name, target):
    score = run_attack(table_run, name, Secret.MEMBERSHIP, target)
    assert score.advantage > 0.25


@pytest.mark.parametrize(
    ("simulate", "name"), [(simulate_table, "blend-losses"), (simulate_text, "probe-sums")]
)
def test_with_noise_no_row_is_certain(tmp_path, simulate, name):
    run = simulate(tmp_path)
    for secret in (Secret.MEMBERSHIP, Secret.LABEL):
        score = run_attack(run, name, secret)
        assert score.rows > 0 == score.certain == score.falsely_certain
