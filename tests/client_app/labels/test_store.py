import sqlite3

import pytest

from client_app.labels.store import Store
from common.errors import UserError


def test_labels_outlive_the_process_and_belong_to_their_task(tmp_path):
    store = Store(tmp_path / "store.sqlite")
    store.ask("task", "run", 1, {-7: "doubt", 8: "doubt"})
    store.record("task", {-7: "ill"}, "Ada")
    store.close()

    store = Store(tmp_path / "store.sqlite")
    assert store.labels("task")[-7][:3] == (-7, "ill", "Ada")
    assert [query.row for query in store.queries("task")] == [-7, 8]
    assert store.labels("another task") == {}


def test_a_failed_transaction_leaves_nothing(tmp_path):
    store = Store(tmp_path / "store.sqlite")

    def half_way():
        with store.transaction():
            store.record("task", {1: "ill"}, "Ada")
            raise KeyError

    with pytest.raises(KeyError):
        half_way()
    assert store.labels("task") == {}


def test_a_newer_format_is_refused(tmp_path):
    sqlite3.connect(tmp_path / "store.sqlite").execute(
        "PRAGMA user_version = 99"
    ).connection.close()
    with pytest.raises(UserError, match="newer Fedlantern"):
        Store(tmp_path / "store.sqlite")
