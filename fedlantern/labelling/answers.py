"""Storing and undoing the page's answers, each only if its row is as the labeller last saw it."""

from client_app.labels.store import Label
from fedlantern.labelling.queue import find_offered_rows
from fedlantern.labelling.second_opinions import needs_another
from fedlantern.labelling.task import Task


class ConflictError(Exception):
    """The row is no longer as the labeller last saw it."""


def answer(task: Task, row: int, label: str | None, who: str, seen: float | None) -> float:
    """Store a label, or `None` for "can't tell", and return when.

    `seen` is the time of the label that the labeller means to replace, if any.
    """
    store = task.site.store
    with store.transaction():
        _require_unchanged(task, row, seen)
        store.record(task.key, {row: label}, who)
        stored = store.label(task.key, row)
    assert stored
    return stored.at


def undo(task: Task, row: int, who: str, seen: float, before: Label | None) -> None:
    """`before` is the label that the answer replaced."""
    store = task.site.store
    with store.transaction():
        _require_unchanged(task, row, seen)
        _require_own_answer(task, row, who, is_second=False)
        if before:
            store.restore(task.key, before, who)
        elif row in store.opinions(task.key):
            raise ConflictError("A colleague has labelled that row too. Correct it in History.")
        else:
            store.withdraw(task.key, row, who)
            _require_offered(task, row, who)


def answer_second(task: Task, row: int, label: str | None, who: str) -> float:
    store = task.site.store
    with store.transaction():
        _require_no_label_in_file(task, row)
        first = store.label(task.key, row)
        if not (first and needs_another(first, who)) or row in store.opinions(task.key):
            raise ConflictError("That row no longer needed your answer, so it was not saved.")
        return store.record_second(task.key, first, label, who)


def undo_second(task: Task, row: int, who: str, seen: float) -> None:
    store = task.site.store
    with store.transaction():
        opinions = store.opinions(task.key).get(row)
        if not opinions or opinions.second.at != seen:
            raise ConflictError("That answer has been undone already.")
        _require_unchanged(task, row, opinions.first.at)
        _require_own_answer(task, row, who, is_second=True)
        store.withdraw_second(task.key, row, who)
        _require_offered(task, row, who)


def find_own_answer(task: Task, row: int, who: str, *, is_second: bool) -> Label | None:
    """The stored label of `row`, or its second opinion, if `who` gave it."""
    if is_second:
        opinions = task.site.store.opinions(task.key).get(row)
        stored = opinions.second if opinions else None
    else:
        stored = task.site.store.label(task.key, row)
    return stored if stored and stored.who == who else None


def _require_own_answer(task: Task, row: int, who: str, *, is_second: bool) -> None:
    if not find_own_answer(task, row, who, is_second=is_second):
        raise ConflictError("That answer was given under another name. Correct it in History.")


def _require_offered(task: Task, row: int, who: str) -> None:
    """Rolls back the withdrawal of an answer that could not be given again."""
    if row not in find_offered_rows(task, who):
        raise ConflictError(
            "The study no longer asks for that row, so your answer was kept. Correct it in History."
        )


def _require_no_label_in_file(task: Task, row: int) -> None:
    if not task.without_label_in_file([row]):
        raise ConflictError("That row has changed in the site’s file, so nothing was saved.")


def _require_unchanged(task: Task, row: int, seen: float | None) -> None:
    _require_no_label_in_file(task, row)
    stored = task.site.store.label(task.key, row)
    if (stored and stored.at) != seen:
        now = (
            f"{stored.who} answered “{stored.label or 'can’t tell'}”"
            if stored
            else "Its label was withdrawn"
        )
        raise ConflictError(f"{now} in the meantime. Yours was not saved; see History.")
