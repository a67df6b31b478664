import pandas as pd
import pytest

from tests.support import in_process

AUDIT = "privacy-audit", "patients.csv", "--label", "outcome", "--out", "audit"


def test_the_command_writes_a_line_for_each_attack_and_prints_a_verdict(patients_csv, tmp_path):
    status, output, _ = in_process(tmp_path, *AUDIT, "--rounds", 2, "--set", "exchanges=2")
    assert status == 0
    assert "Verdict: " in output
    assert [each.name for each in (tmp_path / "audit").iterdir()] == ["privacy-audit.csv"]
    results = pd.read_csv(tmp_path / "audit" / "privacy-audit.csv")
    assert list(results)[:4] == ["attack", "target", "advantage", "tpr_at_1_percent_fpr"]
    assert set(results["target"]) == {"transcript", "model", "pooled"}
    assert {"held-out-counts", "single-site"} <= set(results["attack"])
    assert not results["falsely_certain"].any()


@pytest.mark.parametrize(
    ("options", "expected"),
    [(["--engine", "flower"], "--engine local"), (["--sites", 1], "needs two sites")],
)
def test_what_cannot_be_audited_is_refused(patients_csv, tmp_path, options, expected):
    status, _, error = in_process(tmp_path, *AUDIT, *options)
    assert status == 2
    assert expected in error
