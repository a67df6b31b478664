from client_app.privacy.identity import describe_roster
from tests.support import in_process, patients, small_study


def test_the_coordinator_and_each_site_print_the_same_roster_fingerprint(tmp_path):
    in_process(tmp_path, "provision", "--sites", "a,b,c", "--host", "localhost", "--out", ".")
    _, roster, fingerprint = in_process(tmp_path, "roster", "server")
    assert roster == (tmp_path / "a/roster.txt").read_text()
    assert fingerprint.startswith("Roster of 3 sites, fingerprint: ")

    (tmp_path / "a/roster.txt").write_text("\r\n".join(reversed(roster.splitlines())), "utf-8-sig")
    assert in_process(tmp_path, "status", "a")[1] == fingerprint

    patients(100).to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "study.toml").write_text(small_study().to_toml())
    options = "--study", "study.toml", "--policy", "b/policy.toml"
    assert in_process(tmp_path, "check", "data.csv", *options)[1].endswith(fingerprint)


def test_sites_whose_common_roster_has_substituted_keys_print_different_fingerprints(tmp_path):
    for out in ("real", "fake"):
        in_process(tmp_path, "provision", "--sites", "a,b", "--host", "localhost", "--out", out)
    for name in "ab":
        (tmp_path / "fake" / name / "roster.txt").replace(tmp_path / "real" / name / "roster.txt")
    assert describe_roster(tmp_path / "real/a") != describe_roster(tmp_path / "real/b")
