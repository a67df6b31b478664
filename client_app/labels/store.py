"""A site's durable state, in SQLite. Rows appear here only as their keys."""

import sqlite3
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import ValidationError

from client_app.labels.witness import Witness, witness_file
from common.errors import SiteError, UserError
from common.formats.store import STORE_FORMAT, STORE_TABLES

ALL_RUNS = ""  # the run of a note that applies to every run
SPENT = "spent"  # It begins the name of each of the ledger's accounts.
_TIMES: dict[Literal["history", "queries"], str] = {"history": "at", "queries": "asked_at"}


class Label(NamedTuple):
    row: int
    label: str | None
    who: str
    at: float


class Opinions(NamedTuple):
    """Two people's answers to a row, the second given without sight of the first."""

    first: Label
    second: Label


class Query(NamedTuple):
    row: int
    round: int
    reason: str
    run: str


class UnusableStoreError(SiteError):
    def __init__(self, path: Path, why: str) -> None:
        text = (
            f"{path} {why}. Put the newest copy back. Or stop the site and run `fedlantern labels "
            f"restore {path.parent} BACKUP` (leave BACKUP out if there is none), which keeps the "
            "privacy budget spent."
        )
        super().__init__("storage", text)


class Store:
    """Safe to share between threads, and to open from several processes.

    It has no write-ahead log, so between writes the one file holds everything.
    """

    def __init__(self, path: Path, *, simulated: bool = False) -> None:
        """A `simulated` site's store survives a crash, but need not survive a power cut."""
        self._path, self._witnessed = path, not simulated
        self._lock = threading.RLock()
        self.state = witness_file(path).parent  # for what must not lie in the store
        path.parent.mkdir(parents=True, exist_ok=True)
        if self._witnessed:
            self.state.mkdir(mode=0o700, exist_ok=True)
            if self._was_used() and not (path.exists() and path.stat().st_size):
                raise UnusableStoreError(path, f"is missing or empty, but {self._what_it_held()}")
        path.touch(mode=0o600)
        self._db = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def _prepare(self) -> None:
        [(found, tables)] = self._rows(
            "SELECT user_version, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
        )
        if found > STORE_FORMAT:
            raise UserError(f"{self._path} was written by a newer Fedlantern (format {found}).")
        self._rows(f"PRAGMA synchronous = {'EXTRA' if self._witnessed else 'OFF'}")
        if self._witnessed:
            self._rows("PRAGMA cache_spill = OFF")  # or a large write reaches the file half done
            if self._rows("PRAGMA integrity_check(1)") != [("ok",)]:
                raise UnusableStoreError(self._path, "is damaged")
            if not found and (tables or self._was_used()):
                raise UnusableStoreError(self._path, "holds no store")
            self._rows("PRAGMA journal_mode = DELETE")  # takes in format 1's write-ahead log
        if found < STORE_FORMAT:
            self._db.executescript(STORE_TABLES)
        if self._witnessed:
            self._update_witness()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._lock:
            if self._db.in_transaction:
                yield
                return
            changes = self._db.total_changes
            with self._write_lock():
                if self._witnessed:
                    self._require_up_to_date()
                yield
            if self._witnessed and self._db.total_changes != changes:
                self._update_witness()

    @contextmanager
    def _write_lock(self) -> Iterator[None]:
        self._rows("BEGIN IMMEDIATE")
        with self._db:
            yield

    def _witness(self) -> Witness:
        try:
            return Witness.of(self._path)
        except ValidationError:
            why = f"cannot be checked, since {witness_file(self._path)} is damaged"
            raise UnusableStoreError(self._path, why) from None

    def _was_used(self) -> bool:
        """A folder from before there were witnesses has only its log to tell."""
        if witness_file(self._path).exists():
            return self._witness() != Witness()
        sent = self._path.with_name("sent.log")
        return sent.exists() and b"  joined  " in sent.read_bytes()

    def _what_it_held(self) -> str:
        if (witness := self._witness()) == Witness():
            return "this site has been in a study"
        budget = " and a spent privacy budget" if witness.spent else ""
        return f"this site had {witness.labels} labels{budget}"

    def _require_up_to_date(self) -> Witness:
        witness, spent = self._witness(), self._spent()
        if any(
            cost > spent.get(name, {}).get(run, 0) for name, run, cost in witness.costs
        ) or not all(
            self._rows(f"SELECT {_TIMES[table]} FROM {table} WHERE rowid = ?", number) == [(at,)]
            for table, (number, at) in witness.last.items()
        ):
            why = f"is an older copy, or another site's: it holds {self._all_labels()} labels"
            raise UnusableStoreError(self._path, f"{why}, and {self._what_it_held()}")
        return witness

    def _update_witness(self) -> None:
        with self._write_lock():
            before = self._require_up_to_date()
            last = {
                table: entry
                for table, at in _TIMES.items()
                for entry in self._rows(f"SELECT rowid, {at} FROM {table} ORDER BY 1 DESC LIMIT 1")
            }
            if (
                now := Witness(last=last, labels=self._all_labels(), spent=self._spent())
            ) != before:
                now.keep(self._path)

    def _spent(self) -> dict[str, dict[str, float]]:
        spent = defaultdict[str, dict[str, float]](dict)
        sql = "SELECT name, run, content FROM notes WHERE name GLOB ?"
        for name, run, cost in self._rows(sql, f"{SPENT}*"):
            spent[name][run] = float(cost)
        return spent

    def _all_labels(self) -> int:
        return int(self._rows("SELECT count(*) FROM labels")[0][0])

    def close(self) -> None:
        self._db.close()

    def back_up(self, file: Path) -> None:
        file.touch(mode=0o600, exist_ok=False)
        with self._lock, closing(sqlite3.connect(file)) as copy:
            self._db.backup(copy)

    def _rows(self, sql: str, *values: object) -> list[Any]:
        with self._lock:
            try:
                return self._db.execute(sql, values).fetchall()
            except sqlite3.DatabaseError as error:
                if type(error) is sqlite3.DatabaseError:  # its subclasses are about other things
                    raise UnusableStoreError(self._path, f"is damaged ({error})") from None
                raise

    def tasks(self) -> list[str]:
        """The one labelled last comes first."""
        sql = """SELECT task FROM (SELECT task, max(at) AS at FROM labels GROUP BY task
                 UNION SELECT DISTINCT task, 0 FROM queries) GROUP BY task ORDER BY max(at) DESC"""
        return [task for (task,) in self._rows(sql)]

    def rows(self, task: str) -> list[int]:
        """Those with a query or a label, in order."""
        sql = """SELECT row FROM labels WHERE task = ?
                 UNION SELECT row FROM queries WHERE task = ? ORDER BY 1"""
        return [row for (row,) in self._rows(sql, task, task)]

    def ask(self, task: str, run: str, round_: int, reasons: Mapping[int, str]) -> None:
        new = [(task, row, run, round_, reason, time.time()) for row, reason in reasons.items()]
        with self.transaction():
            self._db.executemany("INSERT OR IGNORE INTO queries VALUES (?, ?, ?, ?, ?, ?)", new)

    def has_asked(self, run: str, round_: int) -> bool:
        sql = "SELECT 1 FROM queries WHERE run = ? AND round = ? LIMIT 1"
        return bool(self._rows(sql, run, round_))

    def asked_in_other_runs(self, task: str, run: str) -> bool:
        sql = "SELECT 1 FROM queries WHERE task = ? AND run != ? LIMIT 1"
        return bool(self._rows(sql, task, run))

    def asked_since(self, moment: float) -> int:
        return int(self._rows("SELECT count(*) FROM queries WHERE asked_at > ?", moment)[0][0])

    def queries(self, task: str) -> list[Query]:
        """Every query of the task, open or answered, oldest first."""
        sql = "SELECT row, round, reason, run FROM queries WHERE task = ? ORDER BY rowid"
        return list(map(Query._make, self._rows(sql, task)))

    def open_queries(self, task: str) -> list[Query]:
        sql = """SELECT row, round, reason, run FROM queries LEFT JOIN labels USING (task, row)
                 WHERE task = ? AND who IS NULL ORDER BY queries.rowid"""
        return list(map(Query._make, self._rows(sql, task)))

    def label_count(self, task: str) -> int:
        return int(self._rows("SELECT count(*) FROM labels WHERE task = ?", task)[0][0])

    def label(self, task: str, row: int) -> Label | None:
        sql = "SELECT row, label, who, at FROM labels WHERE task = ? AND row = ?"
        return next(map(Label._make, self._rows(sql, task, row)), None)

    def labels(self, task: str) -> dict[int, Label]:
        sql = "SELECT row, label, who, at FROM labels WHERE task = ? ORDER BY at"
        return {found[0]: Label._make(found) for found in self._rows(sql, task)}

    def record(
        self, task: str, labels: Mapping[int, str | None], who: str, *, overwrite: bool = True
    ) -> None:
        with self.transaction():
            rows = [row for row in labels if overwrite or self.label(task, row) is None]
            new = [(task, row, labels[row], who, time.time()) for row in rows]
            self._db.executemany("INSERT OR REPLACE INTO labels VALUES (?, ?, ?, ?, ?)", new)
            self._db.executemany("INSERT INTO history VALUES (NULL, ?, ?, 'label', ?, ?, ?)", new)

    def withdraw(self, task: str, row: int, who: str) -> None:
        with self.transaction():
            self._rows("DELETE FROM labels WHERE task = ? AND row = ?", task, row)
            self._log(task, row, "withdraw", None, who)

    def restore(self, task: str, label: Label, who: str) -> None:
        """`who` puts an earlier label back, with its own name and time."""
        with self.transaction():
            self._rows("INSERT OR REPLACE INTO labels VALUES (?, ?, ?, ?, ?)", task, *label)
            self._log(task, label.row, "restore", label.label, who)

    def opinions(self, task: str) -> dict[int, Opinions]:
        found = self._rows("SELECT * FROM second_opinions WHERE task = ?", task)
        return {
            row: Opinions(Label(row, *both[:3]), Label(row, *both[3:])) for _, row, *both in found
        }

    def record_second(self, task: str, first: Label, label: str | None, who: str) -> float:
        """Returns when."""
        with self.transaction():
            sql = "INSERT INTO second_opinions VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
            self._rows(sql, task, *first, label, who, at := time.time())
            self._log(task, first.row, "second", label, who)
        return at

    def withdraw_second(self, task: str, row: int, who: str) -> None:
        with self.transaction():
            self._rows("DELETE FROM second_opinions WHERE task = ? AND row = ?", task, row)
            self._log(task, row, "withdraw second", None, who)

    def _log(self, task: str, row: int, action: str, label: str | None, who: str) -> None:
        sql = "INSERT INTO history VALUES (NULL, ?, ?, ?, ?, ?, ?)"
        self._rows(sql, task, row, action, label, who, time.time())

    def move(self, task: str, new_task: str, new_keys: Mapping[int, int]) -> None:
        """Give rows another task or other keys. What is already there stays."""
        with self.transaction():
            for old, new in new_keys.items():
                if (label := self.label(task, old)) and self._place(new_task, new, label):
                    self._rows("DELETE FROM labels WHERE task = ? AND row = ?", task, old)
                for table in "queries", "second_opinions":
                    sql = f"UPDATE OR IGNORE {table} SET task = ?, row = ?"
                    self._rows(f"{sql} WHERE task = ? AND row = ?", new_task, new, task, old)
                if new != old:
                    self._rows("UPDATE former_keys SET row = ? WHERE row = ?", new, old)
                    self._rows("INSERT OR REPLACE INTO former_keys VALUES (?, ?)", old, new)

    def copy_label(self, task: str, new_task: str, row: int, new_class: str) -> None:
        with self.transaction():
            if label := self.label(task, row):
                self._place(new_task, row, label._replace(label=new_class))

    def _place(self, task: str, row: int, label: Label) -> bool:
        """Unless the row has a label there, or has had one withdrawn since."""
        sql = "SELECT 1 FROM history WHERE action = 'withdraw' AND task = ? AND row = ? AND at > ?"
        if self.label(task, row) or self._rows(sql, task, row, label.at):
            return False
        self._rows("INSERT INTO labels VALUES (?, ?, ?, ?, ?)", task, row, *label[1:])
        self._log(task, row, "carry", label.label, label.who)
        return True

    def present_key(self, former: int) -> int:
        found = self._rows("SELECT row FROM former_keys WHERE former = ?", former)
        return int(found[0][0]) if found else former

    def version(self) -> tuple[int, int]:
        """Changes whenever a query is made or a label changes."""
        sql = "SELECT (SELECT max(id) FROM history), (SELECT max(rowid) FROM queries)"
        changes, queries = self._rows(sql)[0]
        return changes or 0, queries or 0

    def note(self, run: str, name: str, content: bytes, step: int = 0) -> None:
        with self.transaction() if name.startswith(SPENT) else nullcontext():
            sql = "INSERT OR REPLACE INTO notes VALUES (?, ?, ?, ?)"
            self._rows(sql, run, name, step, content)

    def recall(self, run: str, name: str, step: int = 0) -> bytes | None:
        sql = "SELECT content FROM notes WHERE run = ? AND name = ? AND step = ?"
        found = self._rows(sql, run, name, step)
        return found[0][0] if found else None

    def notes_named(self, name: str) -> list[bytes]:
        return [found[0] for found in self._rows("SELECT content FROM notes WHERE name = ?", name)]

    def latest_run(self, name: str) -> str | None:
        found = self._rows("SELECT run FROM notes WHERE name = ? ORDER BY rowid DESC LIMIT 1", name)
        return found[0][0] if found else None

    def forget(self, run: str, name: str, *, before: int, except_step: int = -1) -> None:
        sql = "DELETE FROM notes WHERE run = ? AND name = ? AND step < ? AND step != ?"
        self._rows(sql, run, name, before, except_step)
