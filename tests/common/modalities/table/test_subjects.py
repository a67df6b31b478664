"""Subject ids are found among repeat visits, and no other column is taken for one."""

import numpy as np
import pandas as pd
import pytest

from client_app.simulation.sites import readable_site_data, simulated_sites
from common.modalities import load_dataset
from tests.support import shared_data, small_study

ID_FORMATS = {
    "serial": lambda random, count: np.arange(count) + 1,
    "site blocks": lambda random, count: np.arange(count) % 3 * 10_000 + np.arange(count) // 3,
    "five digits": lambda random, count: 10_000 + random.choice(90_000, count, replace=False),
    "eight digits": lambda random, count: 10**7 + random.choice(9 * 10**7, count, replace=False),
    "short strings": lambda random, count: np.array([f"{n:x}q" for n in random.permutation(count)]),
}


def generate_visits(subject_count, mean_visits, id_format="serial", seed=0):
    """Column `v0` is the subject id, `v1` to `v3` describe the subject, and the rest the visit."""
    random = np.random.default_rng(seed)
    subjects = np.repeat(np.arange(subject_count), random.geometric(1 / mean_visits, subject_count))
    row_count = len(subjects)
    return pd.DataFrame(
        {
            "v0": ID_FORMATS[id_format](random, subject_count)[subjects],
            "v1": random.integers(20, 90, subject_count)[subjects]
            + random.integers(2, size=row_count),
            "v2": random.choice(["f", "m"], subject_count)[subjects],
            "v3": random.normal(170, 10, subject_count).round()[subjects],
            "v4": random.normal(5, 1, row_count).round(2),
            "v5": random.poisson(40, row_count),
            "outcome": random.choice(["ill", "well"], row_count),
        }
    )


def find_subject_columns(rows, **settings):
    return load_dataset(rows, small_study(**settings)).person_columns


@pytest.mark.parametrize("id_format", ID_FORMATS)
@pytest.mark.parametrize(("subject_count", "mean_visits"), [(400, 1.1), (60, 6), (50, 100)])
def test_a_subject_id_with_an_opaque_header_is_found(id_format, subject_count, mean_visits):
    assert find_subject_columns(generate_visits(subject_count, mean_visits, id_format)) == ["v0"]


def test_a_long_record_number_needs_no_constant_attribute():
    rows = generate_visits(100, 4, "eight digits").drop(columns=["v1", "v2", "v3"])
    assert find_subject_columns(rows) == ["v0"]


@pytest.mark.parametrize("role", ["ignore", "numeric", "categorical", "subgroups"])
def test_a_declared_column_is_not_inferred_to_be_a_subject_id(role):
    assert "v0" not in find_subject_columns(generate_visits(60, 6, "eight digits"), **{role: "v0"})


def test_nothing_is_inferred_beside_a_declared_group():
    rows = generate_visits(60, 6).rename(columns={"v0": "patient_id"})
    assert find_subject_columns(rows.assign(stay=rows.index // 2), group="stay") == ["stay"]


@pytest.mark.parametrize("settings", [{}, {"ignore": "v0"}, {"columns": "v4"}], ids=str)
@pytest.mark.parametrize("date_format", ["%Y-%m-%d", "%Y%m%d", "%d%b%Y"])
def test_a_date_is_not_a_subject_id(date_format, settings):
    rows = generate_visits(300, 3).drop(columns=["v1", "v2", "v3"])
    dates = pd.Timestamp("2023-01-01") + pd.to_timedelta(rows["v0"], "D")
    rows = rows.assign(v0=dates.dt.strftime(date_format), v1=dates.dt.day_name())
    assert find_subject_columns(rows, **settings) == []


@pytest.mark.parametrize("header", ["v0", "address", "number_of_user"])
def test_a_count_with_derived_columns_is_not_a_subject_id(header):
    random = np.random.default_rng(0)
    counts = random.negative_binomial(2, 0.03, 2_000)
    rows = generate_visits(2_000, 1).assign(v0=counts, v1=counts % 7, v2=counts > 0, v3=counts * 3)
    assert find_subject_columns(rows.rename(columns={"v0": header})) == []


@pytest.mark.parametrize(
    ("file", "label", "row_count"),
    [
        ("tables/churn.csv.gz", "label", 5_000),
        ("tables/kc1.csv.gz", "label", 2_109),
        ("tables/page_blocks.csv.gz", "label", 5_472),
        ("adult/adult.csv.gz", "income", 4_000),
        ("adult/adult.csv.gz", "income", 16_000),
    ],
)
def test_a_real_table_and_its_test_file_share_no_subject(tmp_path, file, label, row_count):
    rows = pd.read_csv(shared_data(file), nrows=row_count).sample(frac=1, random_state=0)
    test_count = row_count // 5
    sites = simulated_sites(
        small_study(label=label), tmp_path, [rows[test_count:]], rows[:test_count]
    )
    site_data = readable_site_data(sites)
    assert sum(len(site.held_out) for site in site_data) == test_count
    assert not any(
        site.training.person_columns + site.held_out.person_columns for site in site_data
    )


@pytest.mark.parametrize("row_count", [200, 2_520])
def test_eicu_patients_are_found_and_hospitals_are_not(row_count):
    rows = pd.read_csv(shared_data("multicentre/eicu_demo.csv.gz"), nrows=row_count)
    assert find_subject_columns(rows, label="hospitaldischargestatus") == ["uniquepid"]
    assert (
        find_subject_columns(rows.drop(columns="uniquepid"), label="hospitaldischargestatus") == []
    )
