import pytest

from common.errors import UserError
from common.files import csv_text
from common.study import Study
from common.study.files import parse_assignment, read_study


def test_a_study_survives_its_file_and_finds_data_beside_it(tmp_path):
    study = Study().changed({"label": "y", "label_map": {2: 1}, "initial": "5%", "data": "a.csv"})
    (tmp_path / "study.toml").write_text(study.to_toml())
    assert read_study(tmp_path / "study.toml") == study.changed({"data": tmp_path / "a.csv"})


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("budgte=3", "no setting 'budgte'. Did you mean 'budget'"),
        ("rounds=0", "'rounds' cannot be 0"),
        ("beta=nan", "'beta' cannot be nan"),
        ("split=dirichlet:0", "ALPHA above 0"),
        ("initial=150%", "up to 100%"),
        ("aggregation=best", "trimmed-mean or module:name"),
        ("rounds", "needs KEY=VALUE"),
    ],
)
def test_a_bad_setting_is_named(assignment, message):
    with pytest.raises(UserError, match=message):
        Study().changed(dict([parse_assignment(assignment)]))


def test_no_cell_of_a_written_csv_is_a_formula():
    line = csv_text([["=1+1", "@x", "-2+3", "-1.5", "<=50K", "-", 0.1234567, None]])
    assert line == "'=1+1,'@x,'-2+3,-1.5,<=50K,-,0.123457,\n"
