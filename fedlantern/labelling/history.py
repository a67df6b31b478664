"""The labels given at a site, as one labeller may see them."""

from client_app.labels.overruled import overruled
from client_app.labels.store import Label
from fedlantern.labelling import second_opinions
from fedlantern.labelling.task import Json, Task, row_name

HISTORY_SHOWN = 200
SUMMARY_PARTS, SUMMARY_LENGTH = 12, 160


def history(task: Task, who: str, skip: int) -> Json:
    """Disagreements, then what the file overrules, and then the rest, each newest first."""
    store, blind = task.site.store, set(second_opinions.awaited(task, who))
    stored, opinions = store.labels(task.key), store.opinions(task.key)
    in_file = task.labels_in_file(list(stored))
    outranked = overruled(store, task.join, task.site_data.whole)
    labels = [stored[row] for row in reversed(stored) if row in in_file and row not in blind]

    def is_disputed(label: Label) -> bool:
        own = opinions.get(label.row)
        return not in_file[label.row] and second_opinions.is_disputed(own, label)

    def entry(label: Label) -> Json:
        return label._asdict() | {
            "row": row_name(label.row),
            "summary": _summary(task, label.row),
            "opinions": [{"label": e.label, "who": e.who} for e in opinions.get(label.row, ())],
            "disputed": is_disputed(label),
            "inFile": in_file[label.row],
            "overruled": label.row in outranked,
        }

    labels.sort(key=lambda label: (not is_disputed(label), label.row not in outranked))
    end = skip + HISTORY_SHOWN
    return {"entries": list(map(entry, labels[skip:end])), "more": len(labels) > end}


def _summary(task: Task, row: int) -> list[str]:
    shown = task.show(row, with_image=False)
    parts = [*shown.texts.values(), *(f"{name} {cell}" for name, cell in shown.fields.items())]
    return [part[:SUMMARY_LENGTH] for part in parts[:SUMMARY_PARTS]] or ["image"]
