import numpy as np
import pandas as pd
import pytest
from PIL import Image

from client_app.data.own_data import OwnData
from client_app.simulation.sites import portable, readable_site_data, simulated_sites
from common.errors import UserError
from common.modalities import load_dataset
from common.modalities.table.profile import common_values
from common.modalities.text.words import word_counts
from tests.support import patients, shared_data, small_study, squares

STUDY = small_study()
WHO = np.arange(480) // 8
NAMES = np.array([f"{a}ra {b}lund" for a in "ABCDEFGHIJ" for b in "KLMNOP"])


@pytest.fixture
def simulated(tmp_path):
    def site_data(*sources, test=None, **changes):
        return readable_site_data(simulated_sites(STUDY.changed(changes), tmp_path, sources, test))

    return site_data


@pytest.fixture(params=["simulated", "real"])
def sides(request, tmp_path, simulated):
    """The places in the file of the training rows, and of the held-out rows."""

    def split(rows, **changes):
        if isinstance(file := rows, pd.DataFrame):
            rows.to_csv(file := tmp_path / "rows.csv", index=False)
        if request.param == "real":
            sites = [OwnData(file).site_data(STUDY.changed(changes))]
        else:
            sites = simulated(file, **changes)
        return [
            np.concatenate([getattr(site, side).places for site in sites])
            for side in ("training", "held_out")
        ]

    return split


def assert_apart(who, training, held_out):
    assert 0 < len(held_out) < len(training)
    assert not set(who[training]) & set(who[held_out])


@pytest.mark.parametrize("changes", [{}, {"id": "visit"}, {"group": "visit"}], ids=str)
def test_copies_stay_on_one_side(sides, changes):
    assert_apart(WHO, *sides(patients(60).iloc[WHO].assign(visit=range(480)), **changes))


@pytest.mark.parametrize(
    ("columns", "changes"),
    [
        ({"patient_id": WHO}, {}),
        ({"patient_id": WHO}, {"ignore": "patient_id"}),
        ({"hospital number": 7_000 + WHO * 37 % 101, "born": 1930 + WHO * 13 % 60}, {}),
        ({"x": NAMES[WHO]}, {}),
        ({"x": [f"MRN{n * 7919:06}" for n in WHO]}, {}),
        ({"note": [f"Seen again, MRN{n * 7919:06}" for n in WHO]}, {"text": "note"}),
    ],
    ids=["named", "ignored", "by its traits", "names", "record numbers", "in a text"],
)
def test_a_repeated_person_is_found_and_stays_on_one_side(sides, columns, changes):
    assert_apart(WHO, *sides(patients(480).assign(**columns), **changes))


def test_no_name_is_common_enough_to_leave():
    rows = patients(480).assign(who=NAMES[WHO], note=[f"{name} has a cough" for name in NAMES[WHO]])
    data = load_dataset(rows, small_study(text="note"))
    assert data.kinds["who"] == "identifier"
    assert len(set(data.people)) == 60
    assert not common_values(data["who"], data.people, 5)
    words = word_counts(data)
    assert set(words.words[words.counts.sum(axis=0) > 0]) - {"a"} == {"has", "cough"}


@pytest.mark.parametrize("declared", ["numeric", "categorical"])
def test_a_declared_column_is_never_guessed_at(declared):
    data = load_dataset(
        patients(480).assign(patient_id=WHO), small_study(**{declared: "patient_id"})
    )
    assert data.kinds["patient_id"] == {"numeric": "number", "categorical": "category"}[declared]
    assert len(set(data.people)) == 480


def test_places_and_coarse_rows_are_not_people():
    random = np.random.default_rng(0)
    coarse = pd.DataFrame(random.integers(3, size=(480, 3)), columns=["a", "b", "outcome"])
    hospitals = patients(480).assign(hospital_id=WHO % 15, beds=WHO % 15 * 37 % 101)
    for rows in (coarse, hospitals):
        assert len(set(load_dataset(rows, STUDY).people)) == 480


def test_flags_that_go_together_are_not_copies_and_a_copied_row_among_them_is():
    random = np.random.default_rng(0)
    flags = random.normal(size=(3_000, 1)) + 0.4 * random.normal(size=(3_000, 17)) > 0
    flags[:40] = np.arange(17) % 2
    rows = pd.DataFrame(flags.astype(int), columns=[*"abcdefghijklmnop", "outcome"])
    data = load_dataset(rows, STUDY)
    assert len(set(data.people[data.order.argsort()][:40])) == 1
    assert pd.Series(data.people).value_counts().iloc[1] < 20


def test_what_was_pasted_many_times_in_a_coarse_file_is_still_copies():
    rows = pd.read_csv(shared_data("adult/adult.csv.gz"), nrows=400).select_dtypes(exclude="number")
    data = load_dataset(pd.concat([rows] * 10), small_study(label="income"))
    assert len(set(data.people)) < 1_000
    data = load_dataset(pd.concat([rows, *[rows[:1]] * 50]), small_study(label="income"))
    assert pd.Series(data.people).value_counts().max() == 51


@pytest.mark.parametrize(
    ("file", "label"),
    [
        ("german_credit/german_credit.csv", "class"),
        ("mimic2/full_cohort_data.csv", "day_28_flg"),
        ("tables/support2.csv.gz", "label"),
        ("vdem/vdem.csv", "year"),
    ],
)
def test_real_tables_raise_no_false_alarm(file, label):
    assert not load_dataset(shared_data(file), small_study(label=label)).person_columns


def test_adults_own_test_part_is_scored_whole(simulated):
    rows = pd.read_csv(shared_data("adult/adult.csv.gz"))
    sites = simulated(rows[:32_561], test=rows[32_561:], label="income")
    assert sum(len(site.held_out) for site in sites) == 16_281
    assert sum(len(site.training) for site in sites) > 32_500


@pytest.mark.parametrize(("group", "name"), [(None, "{0}/{1}"), ("^(.+?)_", "{0}_{1}")])
def test_images_of_one_person_stay_on_one_side(sides, tmp_path, group, name):
    for number, (pixels, side) in enumerate(zip(*squares(160, 8), strict=True)):
        file = tmp_path / "images" / side / f"{name.format(f'p{number // 4}', number)}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(file)
    data = load_dataset(tmp_path / "images", small_study(label=None, group=group))
    who = data.frame["file"].str.extract(r"/(p\d+)")[0].to_numpy()
    assert_apart(who, *sides(tmp_path / "images", label=None, group=group))


def test_a_test_file_that_overlaps_is_refused(simulated):
    rows, new = patients(400), patients(100, seed=1)
    for test in (rows, rows[:50], pd.concat([new, rows[:20]])):
        with pytest.raises(UserError, match="overlaps the training data"):
            simulated(rows, test=test)
    with pytest.raises(UserError, match=r"overlaps the training data.* identified by 'patient'"):
        simulated(rows.assign(patient=WHO[:400]), test=new.assign(patient=WHO[:100]))


def test_a_stray_copy_in_the_test_file_is_not_trained_on(simulated):
    rows = patients(400)
    sites = simulated(rows, test=pd.concat([patients(100, seed=1), rows[:1]]))
    assert sum(len(site.held_out) for site in sites) == 101
    assert {place for site in sites for place in site.training.places} == set(range(1, 400))
    assert all(site.dealt for site in sites)


def test_held_out_rows_follow_each_sites_own_classes(simulated):
    for site in simulated(patients(2_000), split="dirichlet:0.3", initial="100%", budget=0):
        trained, held_out = (side.labels.value_counts() for side in (site.training, site.held_out))
        assert held_out.sub(trained / 4, fill_value=0).abs().max() <= 1.5
        assert not site.dealt


def test_a_row_knows_its_place_in_another_process_too(tmp_path):
    rows = patients(200)
    for site in readable_site_data(portable(simulated_sites(STUDY, tmp_path, [rows]))):
        assert site.held_out["age"].tolist() == rows["age"][site.held_out.places].tolist()
