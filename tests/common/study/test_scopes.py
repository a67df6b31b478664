"""A setting that does not apply is an error. Study files that the product wrote still work."""

import pytest

import fedlantern
from client_app.data.own_data import OwnData
from client_app.simulation.sites import sites_for_nodes
from client_app.site import Site
from common.errors import UserError
from common.study import Study
from common.study.files import read_study
from common.study.scopes import Scope, find_inapplicable_settings
from tests.support import UNMASKED, in_process, patients, run_sites, small_study, write_squares

QUICK = {"rounds": 1, "exchanges": 1, "explain": False, "hidden": [4]}
NO_SERVER = "The server is not running"  # the check that follows the settings'


@pytest.fixture
def federation(tmp_path):
    in_process(tmp_path, "provision", "--host=127.0.0.1", "--sites=A,B,C", "--out=.", "--demo")
    return tmp_path


def get_deployment_error(directory, *options, study="server/study.toml"):
    status, _, error = in_process(
        directory, "run", "server", f"--study={study}", "--out=run", *options
    )
    assert status
    assert not (directory / "run").exists()
    return error


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("test-share=0.5", "'test-share' applies only to simulations"),
        ("split=column:ward", "'split' applies only to simulations"),
        ("data=rows.csv", "'data' applies only to simulations"),
        ("sites=2", "'sites' is 2, but server has 3 provisioned sites"),
        ("sites=3", NO_SERVER),
        ("lull=5", NO_SERVER),
    ],
)
def test_a_deployment_checks_its_settings_first(federation, assignment, expected):
    assert expected in get_deployment_error(federation, "--set", assignment)


def test_a_deployment_accepts_the_output_of_init(federation, patients_csv):
    study = in_process(federation, "init", patients_csv, "--label=outcome")[1]
    (federation / "study.toml").write_text(study)
    assert NO_SERVER in get_deployment_error(federation, study="study.toml")


def test_a_file_that_lists_every_default_applies_everywhere(tmp_path):
    (tmp_path / "study.toml").write_text(Study().to_toml())
    assert not find_inapplicable_settings(read_study(tmp_path / "study.toml"), *Scope)


def test_real_sites_without_a_provisioned_server_refuse_simulation_settings(patients_csv, tmp_path):
    site = Site("A", OwnData(patients_csv), tmp_path / "A", UNMASKED)
    with pytest.raises(UserError, match="'test-share', 'initial' apply only to simulations"):
        run_sites([site.handle], small_study(initial=3, test_share=0.5), tmp_path / "run")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"label_twice": 0.2}, "'label-twice' applies only to training over real sites"),
        ({"timeout": 5, "lull": 1}, "'lull' applies only to .*; 'timeout' applies only to"),
        ({"image_size": 16}, "'image-size' applies only to images"),
    ],
)
def test_a_simulation_refuses_settings_without_effect(tmp_path, settings, expected):
    with pytest.raises(UserError, match=expected):
        fedlantern.simulate(patients(200), "outcome", out=tmp_path, sites=1, **settings)
    assert not (tmp_path / "checkpoint.bin").exists()


def test_a_directory_of_images_has_no_columns(tmp_path):
    write_squares(tmp_path / "images", 4)
    with pytest.raises(UserError, match="'ignore' applies only to tables and image manifests"):
        fedlantern.simulate(tmp_path / "images", out=tmp_path / "run", ignore=["age"])


def test_flwr_run_refuses_deployment_settings(tmp_path):
    study = small_study(lull=1, timeout=5)
    (tmp_path / "study.toml").write_text(study.to_toml())
    [site] = sites_for_nodes(str(tmp_path / "study.toml"), tmp_path / "run", nodes=1)
    with pytest.raises(UserError, match=r"here: 'lull' applies only to [^;]*$"):
        site.source.site_data(study)


def test_a_finished_run_is_repeated_resumed_and_evaluated(patients_csv, tmp_path, caplog):
    run = tmp_path / "run"
    fedlantern.simulate(patients_csv, "outcome", out=run, sites=1, initial=30, **QUICK)
    fedlantern.simulate(study=run / "study.toml", out=tmp_path / "again")

    resumed = fedlantern.simulate(study=run / "study.toml", out=run, resume=True, rounds=2, lull=1)
    assert len(resumed.metrics) == 2
    assert "'lull' applies only to" in caplog.text

    fedlantern.evaluate(run, patients(100, seed=1), out=tmp_path / "scores")
    with pytest.raises(UserError, match="'rounds' applies only to training"):
        fedlantern.evaluate(run, patients(100, seed=1), out=tmp_path / "refused", rounds=3)
