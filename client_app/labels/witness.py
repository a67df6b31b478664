"""How far a real site's store had come, kept outside it so that a lost or older store shows.

It is written after the store, so a crash leaves it behind and never ahead.
"""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from common.files import write_atomically


class Witness(BaseModel):
    format: Literal[1] = 1
    # The number and time of a table's last entry. The time tells another store's entry from it.
    last: dict[Literal["history", "queries"], tuple[int, float]] = {}
    labels: int = 0
    spent: dict[str, dict[str, float]] = {}  # of the privacy budget, by account and run

    @classmethod
    def of(cls, store: Path) -> Witness:
        file = witness_file(store)
        return cls.model_validate_json(file.read_bytes()) if file.exists() else cls()

    @property
    def costs(self) -> list[tuple[str, str, float]]:
        return [(name, *each) for name, runs in self.spent.items() for each in runs.items()]

    def keep(self, store: Path) -> None:
        write_atomically(witness_file(store), self.model_dump_json())


def witness_file(store: Path) -> Path:
    return store.parent / "state" / f"{store.stem}.json"
