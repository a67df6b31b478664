"""A line for every message that leaves the site: when, what it holds, and how many bytes."""

import gzip
import hashlib
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from common.files import write_atomically
from common.protocol.account import declared
from common.protocol.replies import Findings, Part, Refusal, Reply
from common.protocol.requests import Adding, Request
from common.record import Record

SENT_LOG, ARCHIVE, ARCHIVED_FROM_BYTES = "sent.log", "sent", 2**22


def log_sent(folder: Path, reply: Reply, size: int, request: Request | None) -> None:
    when = datetime.now(UTC).isoformat(timespec="seconds")
    held = f"code {reply.code}" if isinstance(reply, Refusal) else ", ".join(_fields(reply))
    asked = request.sum if isinstance(request, Adding) else None
    if asked and isinstance(reply, Part) and reply.vector is not None:
        names = ", ".join(each.name for each in asked.statistics)
        held = held.replace("vector", f"{'masked' if asked.mask else 'bare'} part of ({names})")
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / SENT_LOG).open("a", encoding="utf-8") as file:
        file.write(f"{when}  {reply.type:11}  {size:>11,} bytes  {held}\n")
        is_full = file.tell() >= ARCHIVED_FROM_BYTES
    if is_full:
        _archive(folder / SENT_LOG)


def _archive(log: Path) -> None:
    """Named after how it starts, so that a second try replaces what a kill left of the first."""
    lines = log.read_bytes()
    since = lines[: len("2000-01-01T00:00:00")].decode().replace(":", "")
    log.with_name(ARCHIVE).mkdir(exist_ok=True)
    start = hashlib.sha256(lines[:ARCHIVED_FROM_BYTES]).hexdigest()[:8]
    write_atomically(log.with_name(ARCHIVE) / f"{since}-{start}.log.gz", gzip.compress(lines))
    log.write_bytes(b"")


def _fields(record: Record) -> Iterator[str]:
    for name in declared(type(record)):
        value = getattr(record, name)
        if isinstance(value, Findings):
            yield from _fields(value)
        elif value is not None and (not isinstance(value, list | dict | int) or value):
            yield name
