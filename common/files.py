"""Writing files so that a crash or a full disk leaves the old one whole."""

import csv
import io
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

_FORMULA = re.compile(r"(?![+-]?\d*\.?\d+(e[+-]?\d+)?$)\s*[=+\-@].", re.DOTALL)


def write_atomically(path: Path, content: bytes | memoryview | str, *, sync: bool = True) -> None:
    """Without `sync` a power cut may empty the file, so that is for what a run writes anew."""
    unfinished = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        with unfinished.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def as_plain_text(cell: str) -> str:
    """The cell, with an apostrophe before it if a spreadsheet would run it as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def from_plain_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    def cell(value: object) -> object:
        if isinstance(value, str):
            return as_plain_text(value)
        return f"{value:.6g}" if isinstance(value, float) else value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(cell, row) for row in rows)
    return text.getvalue()
