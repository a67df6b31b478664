import json
import shutil

import pytest

from common.errors import UserError
from fedlantern.api.provenance import (
    PROVENANCE,
    hash_sources,
    require_same_provenance,
    write_provenance,
)
from tests.support import ROOT, in_process, small_study


def read_tree(directory):
    return {file: file.read_bytes() for file in directory.rglob("*") if file.is_file()}


@pytest.mark.parametrize("options", [[], ["--resume"], ["--betas", "10"]], ids=str)
def test_compare_refuses_a_released_run_and_changes_nothing(tmp_path, options):
    shutil.unpack_archive(ROOT / "tests/released/db4bb95-table.tar.gz", tmp_path)
    shutil.copytree(tmp_path / "run", tmp_path / "all/random/seed-0")
    before = read_tree(tmp_path)
    arguments = ["compare", "data.csv", "--label", "outcome", "--out", "all", *options]
    status, _, error = in_process(tmp_path, *arguments)
    assert status == 2
    assert "seed-0 holds results from another version" in error
    assert read_tree(tmp_path) == before


@pytest.mark.parametrize("key", ["source hash", "torch version", "encoder"])
def test_a_run_with_other_provenance_is_refused(tmp_path, key):
    run_directory = tmp_path / "logo/seed-3"
    write_provenance(run_directory, small_study())
    (run_directory / "checkpoint.bin").touch()
    require_same_provenance(tmp_path, small_study())
    file = run_directory / PROVENANCE
    file.write_text(json.dumps(json.loads(file.read_text()) | {key: "other"}))
    with pytest.raises(UserError, match=f"its {key} is other, not"):
        require_same_provenance(tmp_path, small_study())


def test_the_source_hash_follows_the_code_and_not_its_location(tmp_path):
    sources = {"original": b"RATE = 1\n", "windows": b"RATE = 1\r\n", "changed": b"RATE = 2\n"}
    for name, source in sources.items():
        (tmp_path / name / "common/learning").mkdir(parents=True)
        (tmp_path / name / "common/learning/recipe.py").write_bytes(source)
    original, windows, changed = (hash_sources(tmp_path / name) for name in sources)
    assert original == windows != changed
