"""What a labeller is to do next, or why there is nothing."""

import time
from contextlib import suppress

from client_app.data.site_data import SiteData
from client_app.labels.overruled import report_overruled
from client_app.privacy.sent_log import SENT_LOG
from common.protocol.requests import LONGEST_PAUSE
from common.study.names import value_key
from fedlantern.labelling import second_opinions
from fedlantern.labelling.leases import Leases
from fedlantern.labelling.task import Json, Task, row_name

SILENT_SECONDS = LONGEST_PAUSE + 60


class LabellingQueue:
    def __init__(self) -> None:
        self.leases = Leases()
        self._checked: SiteData | None = None

    def next_for(
        self, task: Task, tab: str, who: str, preferred: int | None = None, *, lease: bool = True
    ) -> Json:
        """All that the page shows: the row that is now this tab's, and the progress.

        Args:
            preferred: The key of the row to lease, if it is free.
            lease: False for a tab that shows no queue row. Its lease is released.
        """
        store, study, ending = task.site.store, task.join.study, task.ending
        if task.site_data is not self._checked:  # the file may change while no study runs
            report_overruled(store, task.join, task.site_data.whole)
            self._checked = task.site_data
        offered = find_offered_rows(task, who)
        leased = self.leases.take(tab, list(offered) if lease else [], preferred)
        silent_since = None if ending else _silent_since(task)
        idle = ending or ("taken" if offered else "silent" if silent_since else "waiting")
        descriptions = {value_key(name): text for name, text in study.class_descriptions.items()}
        return {
            "site": task.site.name,
            "state": "row" if leased else idle,
            "silentSince": silent_since,
            "model": None if study.evaluate else str((task.site.folder / "model").resolve()),
            "label": task.join.agreed.label,
            "instructions": study.instructions,
            "classes": task.classes,
            "descriptions": [descriptions.get(value_key(name)) for name in task.classes],
            "done": store.label_count(task.key) + len(store.opinions(task.key)),
            "waiting": len(offered),
            "row": leased and record(task, leased.row) | {"second": offered[leased.row]},
            "upcoming": None
            if not leased or leased.upcoming is None
            else record(task, leased.upcoming),
        }


def find_offered_rows(task: Task, who: str) -> dict[int, bool]:
    """The keys of the rows that `who` may answer, in order, and whether as a second opinion."""
    if task.ending:
        return {}
    first_opinions = {query.row: False for query in task.open_queries()}
    return dict.fromkeys(second_opinions.awaited(task, who), True) | first_opinions


def record(task: Task, row: int) -> Json:
    """Its image is fetched apart, so that a slow or damaged one holds nothing else up."""
    shown = task.show(row, with_image=False)
    has_image = bool(task.join.agreed.features.grid)
    return {"name": row_name(row), "fields": shown.fields, "texts": shown.texts, "image": has_image}


def _silent_since(task: Task) -> float | None:
    """A coordinator that is killed sends no word, but one that waits for labels keeps asking."""
    with suppress(FileNotFoundError):
        if (heard := (task.site.folder / SENT_LOG).stat().st_mtime) < time.time() - SILENT_SECONDS:
            return heard
    return None
