import io
import subprocess
import sys

import pandas as pd
import pytest

from tests.support import cli, in_process, patients, shared_data


def test_simulate_then_predict(patients_csv, tmp_path):
    out = tmp_path / "run"
    result = cli("simulate", patients_csv, "--label", "outcome", "--rounds", 4, "--out", out)
    assert "round  4/4" in result.stderr
    assert "200 labels in 4 rounds" in result.stdout

    prior = pd.read_csv(out / "prior.csv").query("`class` == 'ill'").set_index("feature")
    assert (prior.index[0], prior.index[-1]) == ("age", "shoe size")
    assert prior["direction"].fillna(0)[["age", "exercise", "ward"]].tolist() == [1, -1, 0]

    new = patients(200, seed=5)
    new.drop(columns="outcome").to_csv(tmp_path / "new.csv", index=False)
    predicted = pd.read_csv(io.StringIO(cli("predict", out, tmp_path / "new.csv").stdout))
    assert list(predicted.columns) == ["prediction", "p_ill", "p_well", "row", "warning"]
    assert (predicted["prediction"] == new["outcome"]).mean() > 0.93


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.csv --label outcome", "absent.csv does not exist"),
        ("patients.csv --label outcom", "Did you mean 'outcome'"),
        ("patients.csv", "--label"),
        ("one.csv --label outcome", "only one class"),
        ("patients.csv --label outcome --sites 1000", "too few rows for 1,000 sites"),
        ("patients.csv --label outcome --set round=3", "Did you mean 'rounds'"),
        ("patients.csv --label outcome --study absent.toml", "absent.toml"),
        ("patients.csv --label outcome --set device=cuda:9", "cuda:9"),
        ("patients.csv --label outcome --ignore agee", "Did you mean 'age'"),
        ("patients.csv --label age", "is continuous"),
    ],
)
def test_a_mistake_gets_one_message_and_writes_nothing(patients_csv, tmp_path, arguments, message):
    patients(50).assign(outcome="ill").to_csv(tmp_path / "one.csv", index=False)
    before = files_in(tmp_path)
    status, out, error = in_process(tmp_path, "simulate", *arguments.split(), "--out", "run")
    assert (status, out, error.count("\n")) == (2, "", 1)
    assert message in error
    assert files_in(tmp_path) == before


def test_another_run_is_never_overwritten_but_can_be_extended(patients_csv, tmp_path):
    def simulate(data, *more):
        return in_process(tmp_path, "simulate", data, "--label", "outcome", "--out", "run", *more)

    assert simulate("patients.csv", "--rounds", 2)[0] == 0
    patients(600, seed=1).to_csv(tmp_path / "other.csv", index=False)
    before = (tmp_path / "run/checkpoint.bin").read_bytes()
    for arguments, message in [
        (["patients.csv"], "holds another run. Add --resume"),
        (["patients.csv", "--resume", "--seed", 1], "its 'seed' is 0, not 1"),
        (["other.csv", "--resume"], "made from other data"),
    ]:
        status, _, error = simulate(*arguments)
        assert status == 2
        assert message in error
    assert (tmp_path / "run/checkpoint.bin").read_bytes() == before

    assert simulate("patients.csv", "--rounds", 3, "--resume")[0] == 0
    assert pd.read_csv(tmp_path / "run/metrics.csv")["labels"].tolist() == [80, 120, 160]


def test_a_failed_run_exits_1(patients_csv, tmp_path):
    arguments = ["patients.csv", "--label", "outcome", "--set", "learning-rate=1e9"]
    status, _, error = in_process(tmp_path, "simulate", *arguments, "--out", "run")
    assert status == 1
    assert "needs 3 of its 4 sites" in error


def test_help_imports_nothing_heavy():
    code = (
        "import sys, fedlantern.cli; print({'torch', 'pandas', 'flwr', 'numpy'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("split", ["iid", "dirichlet:0.3"])
def test_adult(tmp_path, split):
    options = f"--label income --sites 10 --initial 10 --budget 10 --rounds 20 --split {split}"
    in_process(
        tmp_path, "simulate", shared_data("adult/adult.csv.gz"), *options.split(), "--out", "run"
    )
    last = pd.read_csv(tmp_path / "run/metrics.csv").iloc[-1]
    assert last["labels"] == 2100
    assert last["accuracy"] >= 0.845
    top = pd.read_csv(tmp_path / "run/prior.csv").query("`class` == '>50K'")[:6]
    assert {"capital-gain", "marital-status"} <= set(top["feature"])
