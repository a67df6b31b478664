"""Rows that a second person labels blind, and how well the two agree. None of it leaves the site.

The first label is the one that is trained on, until someone settles a disagreement.
"""

import numpy as np

from client_app.labels.store import Label, Opinions
from common.data.row_keys import mix
from common.record import Array
from common.study.names import value_key
from fedlantern.labelling.task import Json, Task

_SALT = np.uint64(2)  # The hold-out is drawn from the same keys.


def awaited(task: Task, who: str) -> list[int]:
    """The rows that someone else has labelled, and that still lack their second opinion."""
    store, share = task.site.store, task.join.study.label_twice
    if not share or task.ending:
        return []
    asked = np.array([q.row for q in store.queries(task.key) if q.run == task.join.run], np.int64)
    drawn = asked[_are_drawn(asked, share)].tolist()
    labels, done = store.labels(task.key), store.opinions(task.key)
    due = [row for row in drawn if row not in done and needs_another(labels.get(row), who)]
    return task.without_label_in_file(due)


def is_blind(task: Task, row: int) -> bool:
    """Neither labeller gets the model's suggestion, on which they would be apt to agree."""
    is_drawn = _are_drawn(np.array([row], np.int64), task.join.study.label_twice)[0]
    return bool(is_drawn) and row not in task.site.store.opinions(task.key)


def _are_drawn(rows: Array, share: float) -> Array:
    return np.asarray((mix(rows.view(np.uint64) ^ _SALT) >> 11) < share * 2**53)


def needs_another(first: Label | None, who: str) -> bool:
    return bool(first and first.label and value_key(first.who) != value_key(who))


def is_disputed(opinions: Opinions | None, label: Label) -> bool:
    """Any later answer settles it, even one that repeats the first."""
    if not opinions or label.at != opinions.first.at:
        return False
    return len({value_key(each.label) for each in opinions if each.label}) > 1


def agreement(task: Task) -> Json | None:
    """Of the two blind answers, whatever was settled since. "Can't tell" is left out."""
    both = task.site.store.opinions(task.key).values()
    pairs = [[value_key(each.label or "") for each in own] for own in both if own.second.label]
    if not pairs:
        return None
    from sklearn.metrics import cohen_kappa_score

    first, second = np.array(pairs).T
    kappa = cohen_kappa_score(first, second) if len(np.unique(pairs)) > 1 else None
    return {"rows": len(pairs), "same": int(sum(first == second)), "kappa": kappa}
