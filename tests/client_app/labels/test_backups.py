import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from client_app.labels.store import Store, UnusableStoreError
from tests.support import in_process

LABELLER = """
import sys, pathlib
from client_app.labels.store import Store
store = Store(pathlib.Path(sys.argv[1]))
for row in range(77):
    store.record("task", {row: "ill"}, "Ada")
print("confirmed", flush=True)
input()
"""
ACCOUNTS = ["spent", "spent on held-out rows"]


def test_the_one_file_of_a_killed_site_holds_every_confirmed_label(tmp_path):
    command = [sys.executable, "-c", LABELLER, tmp_path / "A/store.sqlite"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as site:
        assert site.stdout.readline().strip() == b"confirmed"
        site.kill()
    shutil.copy(tmp_path / "A/store.sqlite", tmp_path / "copy.sqlite")
    shutil.rmtree(tmp_path / "A")
    (tmp_path / "A").mkdir()
    assert "holds 77 labels" in in_process(tmp_path, "labels", "restore", "A", "copy.sqlite")[1]
    assert Store(tmp_path / "A/store.sqlite").label_count("task") == 77


@pytest.fixture
def file(tmp_path):
    """A store of 300 labels, and a backup from when it had 200 and had spent less."""
    with closing(Store(file := tmp_path / "A/store.sqlite")) as store:
        for rows, cost in [(range(200), b"0.25"), (range(200, 300), b"0.5")]:
            store.record("task", dict.fromkeys(rows, "ill"), "Ada")
            for account in ACCOUNTS:
                store.note("run", account, cost)
            in_process(tmp_path, "labels", "backup", "A", "backup.sqlite")  # never overwrites
    return file


def overwrite_a_page(file):
    with file.open("r+b") as content:
        content.seek(-4_096, 2)
        content.write(b"\xff" * 4_096)


MISHAPS = {
    "missing": lambda file: file.unlink(),
    "empty": lambda file: file.write_bytes(b""),
    "older": lambda file: shutil.copy(file.parents[1] / "backup.sqlite", file),
    "damaged by a cut": lambda file: file.write_bytes(file.read_bytes()[:20_000]),
    "damaged within": overwrite_a_page,
    "damaged throughout": lambda file: file.write_text("no database " * 99),
}


@pytest.mark.parametrize("mishap", MISHAPS)
def test_a_lost_store_shows_and_its_budget_stays_spent(file, tmp_path, mishap):
    MISHAPS[mishap](file)
    with pytest.raises(UnusableStoreError, match=f"{mishap.split()[0]}.*labels restore"):
        Store(file)
    output = in_process(tmp_path, "labels", "restore", "A", "backup.sqlite")[1]
    assert "holds 200 labels; the site had 300" in output
    assert [Store(file).notes_named(account) for account in ACCOUNTS] == [[b"0.5"]] * 2


def test_without_a_backup_the_budget_stays_spent_too(file, tmp_path):
    file.unlink()
    assert "holds 0 labels" in in_process(tmp_path, "labels", "restore", "A")[1]
    assert Store(file).notes_named("spent") == [b"0.5"]


def test_a_bad_backup_replaces_nothing(file, tmp_path):
    overwrite_a_page(tmp_path / "backup.sqlite")
    assert "damaged" in in_process(tmp_path, "labels", "restore", "A", "backup.sqlite")[2]
    assert Store(file).label_count("task") == 300


def test_a_budget_that_nothing_remembers_must_be_given(file, tmp_path):
    shutil.rmtree(file.with_name("state"))
    file.with_name("policy.toml").write_text("max-epsilon = 8")
    assert "--spent" in in_process(tmp_path, "labels", "restore", "A", "backup.sqlite")[2]


def test_a_first_format_store_gives_up_its_write_ahead_log(tmp_path):
    with closing(sqlite3.connect(tmp_path / "live.sqlite", isolation_level=None)) as old:
        old.executescript("""
            PRAGMA journal_mode = WAL; PRAGMA user_version = 1;
            CREATE TABLE labels (task, row, label, who, at, PRIMARY KEY (task, row));
            INSERT INTO labels VALUES ('task', 1, 'ill', 'Ada', 0)""")
        for part in ("", "-wal"):
            shutil.copy(tmp_path / f"live.sqlite{part}", tmp_path / f"store.sqlite{part}")
    assert Store(tmp_path / "store.sqlite").label_count("task") == 1
    assert not (tmp_path / "store.sqlite-wal").exists()
