"""Taking in a file's answers."""

from typing import NamedTuple

from client_app.labels.tasks import class_named
from common.errors import UserError
from common.study.names import value_key
from fedlantern.labelling.task import Task

ROW = "fedlantern_row"
SKIP = "can't tell"
PROBLEMS_SHOWN = 20


class Answer(NamedTuple):
    name: str  # the row, as the file calls it
    key: int | None
    label: str
    who: str


def take_in(
    task: Task, answers: list[Answer], *, overwrite: bool, partly: bool
) -> tuple[int, list[str]]:
    """The number of labels that were new, and what was wrong with those that were left out.

    Unless a file may be taken in `partly`, one problem keeps all of it out.
    """
    store = task.site.store
    answers = [each._replace(key=each.key and task.present_key(each.key)) for each in answers]
    in_file = task.labels_in_file([answer.key for answer in answers if answer.key is not None])
    classes = {
        label: class_named(label, task.join.study, task.join.agreed)
        for label in {answer.label for answer in answers} | set(filter(None, in_file.values()))
    }
    problems: list[str] = []
    disputed: set[int] = set()
    accepted: dict[int, tuple[str | None, str]] = {}
    with store.transaction():
        stored = store.labels(task.key)
        for name, key, written, who in answers:
            label = classes[written]
            if key is None or key not in in_file:
                problems.append(f"The row '{name}' is not in this site's file.")
            elif label is None and value_key(written) not in (SKIP, "skip"):
                problems.append(f"{name}: '{written}' is not a class ({', '.join(task.classes)}).")
            elif label is None:  # "can't tell" never displaces an answer
                if key not in stored and not in_file[key]:
                    accepted.setdefault(key, (None, who))
            elif own := in_file[key]:
                if classes[own] != label:
                    problems.append(f"{name}: '{label}' conflicts with '{own}' in the site's file.")
            elif (twin := accepted.get(key, (None,))[0]) not in (None, label):
                problems.append(f"{name}: '{label}' conflicts with '{twin}' in this same file.")
                disputed.add(key)
            elif key in stored and stored[key].label not in (None, label) and not overwrite:
                problems.append(
                    f"{name}: '{label}' conflicts with '{stored[key].label}' from "
                    f"{stored[key].who}. --overwrite replaces it."
                )
                disputed.add(key)
            else:
                accepted[key] = label, who
        accepted = {key: answer for key, answer in accepted.items() if key not in disputed}
        if problems and not (partly and accepted):
            raise UserError(listed("Nothing was imported.", problems))
        new = {k: v for k, v in accepted.items() if k not in stored or stored[k].label != v[0]}
        for key, (label, who) in new.items():
            store.record(task.key, {key: label}, who)
    return len(new), problems


def listed(heading: str, problems: list[str]) -> str:
    more = [f"... and {len(problems) - PROBLEMS_SHOWN} more."] * (len(problems) > PROBLEMS_SHOWN)
    return "\n  ".join([heading, *problems[:PROBLEMS_SHOWN], *more])
