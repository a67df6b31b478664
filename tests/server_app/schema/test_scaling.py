import numpy as np
import pandas as pd
import pytest

import fedlantern
from common.errors import UserError
from tests.support import patients


@pytest.fixture(scope="module")
def surveyed(tmp_path_factory):
    random, rows = np.random.default_rng(0), patients(3_000)
    rows = rows.assign(
        wild=random.normal(5, 1, 3_000),
        ph=random.normal(7.4, 0.03, 3_000).round(3),
        tiny=random.lognormal(-14, 1, 3_000),
        below=random.normal(-40, 2, 3_000),
        gain=random.lognormal(9, 0.3, 3_000) * (random.random(3_000) < 0.1),
        smoker=(random.random(3_000) < 0.3).astype(int),
        seen=pd.Timestamp("2026-03-01") + pd.to_timedelta(random.integers(0, 90, 3_000), "D"),
    )
    rows.loc[:40, "wild"], rows.loc[0, "seen"] = 3.3e7 + np.arange(41), pd.Timestamp("1826-03-01")
    rows.loc[::10, "ph"] = np.nan
    out = tmp_path_factory.mktemp("run")
    schema = fedlantern.simulate(rows, "outcome", out=out, rounds=1, explain=False).schema
    return rows, schema, {column.name: column for column in schema.columns}


@pytest.mark.parametrize("name", ["age", "wild", "ph", "tiny", "below", "seen"])
def test_a_number_is_scaled_by_the_federations_quartiles(surveyed, name):
    rows, _, columns = surveyed
    values = (rows[name] - pd.Timestamp(0)).dt.days if name == "seen" else rows[name]
    low, median, high = values.quantile([0.25, 0.5, 0.75])
    assert columns[name].scale == pytest.approx((high - low) / 1.349, rel=0.1)
    assert columns[name].mean == pytest.approx(median, abs=0.1 * columns[name].scale)
    assert values.dropna().between(*columns[name].usual).mean() > 0.96
    assert columns[name].marks_missing == (name == "ph")


def test_flags_and_mostly_zero_columns_have_a_scale_too(surveyed):
    rows, schema, columns = surveyed
    assert [name for name, own in columns.items() if getattr(own, "is_flag", False)] == ["smoker"]
    assert columns["smoker"].mean == pytest.approx(0.3, abs=0.03)
    assert (columns["gain"].mean, columns["gain"].scale) == (0, pytest.approx(2_600, rel=0.2))
    inputs = np.arcsinh(rows["gain"] / columns["gain"].scale)
    at = schema.features.first_input[schema.features.names.index("gain")]
    assert (schema.centres[at], schema.spreads[at]) == pytest.approx(
        (inputs.mean(), inputs.std()), abs=0.04
    )


def test_another_unit_stops_the_study_until_it_is_declared(tmp_path):
    sites = [patients(300, seed) for seed in range(3)]
    sites[2]["age"] *= 12

    def accuracy(name, **recode):
        settings = {"rounds": 2, "explain": False, "recode": recode and {"site-3": recode}}
        run = fedlantern.simulate(sites, "outcome", out=tmp_path / name, **settings)
        return run.metrics["accuracy"].iloc[-1]

    with pytest.raises(UserError, match=r"'age' is about 6\d\d at site-3 but 5\d.* near 0\.08"):
        accuracy("undeclared")
    with pytest.raises(UserError, match="as if in another unit"):
        accuracy("the wrong way round", age=12)
    assert accuracy("declared", age=1 / 12) > max(0.88, accuracy("really differs", age=1))


def test_sites_whose_people_differ_are_not_taken_for_other_units(tmp_path):
    sites = [patients(300, seed) for seed in range(3)]
    sites[2]["age"] += 25
    sites[1]["exercise"] = np.random.default_rng(0).exponential(2, 300)
    assert len(fedlantern.simulate(sites, "outcome", out=tmp_path, rounds=1).metrics) == 1


@pytest.mark.parametrize("codes", [{"ill": 2, "well": 1}, {"ill": "yes", "well": "no"}])
def test_other_codes_for_the_label_stop_the_study(tmp_path, codes):
    sites = [patients(200, seed) for seed in range(3)]
    for rows, own in zip(sites, [{"ill": 1, "well": 0}] * 2 + [codes], strict=True):
        rows["outcome"] = rows["outcome"].map(own)
    with pytest.raises(UserError, match=r"In 'outcome', site-1 uses .* and site-3 uses"):
        fedlantern.simulate(sites, "outcome", out=tmp_path / "stopped")
    recode = {"site-3": {"outcome": {str(codes["ill"]): "1", str(codes["well"]): "0"}}}
    run = fedlantern.simulate(sites, "outcome", out=tmp_path / "run", rounds=2, recode=recode)
    assert run.metrics["accuracy"].iloc[-1] > 0.85


def test_many_labels_teach_a_spike_among_the_few_values_that_are_not_zero(tmp_path):
    random = np.random.default_rng(0)
    gain = random.choice([0, *range(3_000, 3_400, 50)], 14_000, p=[0.84, *[0.02] * 8])
    rows = pd.DataFrame({"gain": gain, "noise": random.normal(size=len(gain)), "y": gain == 3_100})
    settings = {"initial": "100%", "budget": 0, "rounds": 4, "sites": 2, "explain": False}
    run = fedlantern.simulate(rows, "y", out=tmp_path, **settings)
    assert run.metrics["average_precision"].iloc[-1] > 0.95
