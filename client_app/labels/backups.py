"""Going on from an earlier store, with the privacy budget that has been spent since."""

import shutil
import time
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from pydantic import ValidationError

from client_app.labels.store import SPENT, Store, UnusableStoreError
from client_app.labels.witness import Witness, witness_file
from common.errors import UserError
from common.formats.store import STORE

_PARTS = ["", "-wal", "-journal", "-shm"]  # SQLite would apply a stale one to the restored file


class Restored(NamedTuple):
    labels: int
    labels_before: int | None  # None, if the folder has no witness
    replaced: Path | None


def knows_budget(folder: Path) -> bool:
    try:
        return Witness.of(folder / STORE) != Witness()
    except ValidationError:
        return False


def restore(folder: Path, backup: Path | None, spent_at_least: float = 0) -> Restored:
    """Without a backup, go on from the store that is there if it is whole, or else from nothing."""
    path, witness = folder / STORE, Witness()
    with suppress(ValidationError):
        witness = Witness.of(path)
    with TemporaryDirectory(dir=folder, prefix=".restoring-") as scratch:
        present = _whole_copy(path, Path(scratch, "present", STORE))
        staged = _whole_copy(backup, Path(scratch, "backup", STORE)) if backup else present
        if backup and not staged:
            raise UserError(f"{backup} is empty, damaged or not a store. Try an earlier backup.")
        witnesses = [witness, *(Witness.of(each) for each in (present, staged) if each)]
        staged = staged or Path(scratch, "empty", STORE)
        with closing(Store(staged)) as store:
            for account, run, cost in sorted(cost for each in witnesses for cost in each.costs):
                store.note(run, account, repr(cost).encode())  # the largest comes last
            known = sum(map(float, store.notes_named(SPENT)))
            if spent_at_least > known:
                store.note(
                    f"restored at {time.time()}", SPENT, repr(spent_at_least - known).encode()
                )
        after, replaced = Witness.of(staged), _set_aside(path)
        staged.replace(path)
    witness_file(path).parent.mkdir(mode=0o700, exist_ok=True)
    after.keep(path)
    return Restored(after.labels, None if witness == Witness() else witness.labels, replaced)


def _whole_copy(source: Path, copy: Path) -> Path | None:
    if not source.is_file() or not source.stat().st_size:
        return None
    copy.parent.mkdir()
    copy.touch(mode=0o600)
    for part in _PARTS:
        with suppress(FileNotFoundError):
            shutil.copyfile(f"{source}{part}", f"{copy}{part}")
    try:
        Store(copy).close()
    except UnusableStoreError:
        return None
    return copy


def _set_aside(path: Path) -> Path | None:
    aside = path.with_stem(f"replaced-{time.strftime('%Y%m%d-%H%M%S')}")
    while aside.exists():
        aside = aside.with_stem(f"{aside.stem}+")
    for part in _PARTS:
        with suppress(FileNotFoundError):
            Path(f"{path}{part}").rename(f"{aside}{part}")
    return aside if aside.exists() else None
