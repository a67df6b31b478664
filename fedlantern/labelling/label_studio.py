"""Label Studio's JSON: tasks to import there, and its export read back.

See labelstud.io/guide/task_format and labelstud.io/templates/tabular_data.
"""

import json
import re
from collections import Counter
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Annotated, Any
from xml.etree import ElementTree

from pydantic import AliasChoices, BaseModel, Field, TypeAdapter, model_validator

from client_app.labels.tasks import class_named
from common.errors import UserError
from common.files import write_atomically
from common.limits import MAX_MESSAGE_BYTES
from common.study.names import column_key, value_key
from fedlantern.labelling.intake import ROW, SKIP, Answer
from fedlantern.labelling.task import Task, row_key, row_name

FILE_BYTES = 100_000_000  # Label Studio takes an upload of at most 250 MB.
_PIXELS = re.compile(rb";base64,(?:[A-Za-z0-9+/=]++|\\/)*+")


def write_tasks(task: Task, rows: list[int], file: Path) -> list[Path]:
    """Into `file`, and into numbered files beside it if one would be too large."""
    files, tasks, size = [file], list[bytes](), 0
    for row in rows:
        shown = task.show(row)
        texts = {f"text{number}": text for number, text in enumerate(shown.texts.values())}
        content = {"image": shown.image} if shown.image else {"record": shown.fields, **texts}
        entry = json.dumps({"data": {ROW: row_name(row), **content}}, ensure_ascii=False).encode()
        if tasks and size + len(entry) > FILE_BYTES:
            _write_list(files[-1], tasks)
            files.append(file.with_stem(f"{file.stem}-{len(files) + 1}"))
            tasks, size = [], 0
        tasks.append(entry)
        size += len(entry)
    _write_list(files[-1], tasks)
    return files


def _write_list(file: Path, entries: list[bytes]) -> None:
    if file.exists():
        raise UserError(f"{file} exists, and may hold labels. Choose another name.")
    write_atomically(file, b"[%b]" % b",\n".join(entries))


def labelling_config(task: Task) -> bytes:
    schema, view = task.join.agreed, ElementTree.Element("View")
    objects = [("Text", f"text{number}") for number in range(len(task.join.study.text))]
    objects += [("Image", "image")] if schema.features.grid else [("Table", "record")]
    for tag, name in objects:
        ElementTree.SubElement(view, tag, name=name, value=f"${name}")
    choices = ElementTree.SubElement(
        view, "Choices", name="label", toName=objects[0][1], choice="single", required="true"
    )
    for name in task.classes:
        ElementTree.SubElement(choices, "Choice", value=name)
    ElementTree.indent(view)
    return bytes(ElementTree.tostring(view, encoding="utf-8"))


class _Exported(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, fields: Any) -> Any:
        if isinstance(fields, dict):
            return {name: value for name, value in fields.items() if value is not None}
        return {} if fields is None else fields


class _Value(_Exported):
    choices: list[str | list[str]] | str = []
    taxonomy: list[list[str]] = []

    @property
    def names(self) -> list[str]:
        """Of a nested choice, the innermost."""
        chosen = [self.choices] if isinstance(self.choices, str) else self.choices + self.taxonomy
        return [each if isinstance(each, str) else each[-1] for each in chosen if each]


class _Result(_Exported):
    from_name: str = ""
    value: _Value = _Value()


class _Review(_Exported):
    id: int = 0
    accepted: bool = True


class _Annotation(_Exported):
    result: list[_Result] = []
    was_cancelled: bool = False
    ground_truth: bool = False
    last_action: str = ""
    reviews: list[_Review] = []
    completed_by: int | str | dict[str, object] | None = None

    @property
    def verdict(self) -> bool | None:
        """A reviewer's, unless the annotation has been made anew since it was rejected."""
        if self.last_action in ("accepted", "fixed_and_accepted", "rejected"):
            return self.last_action != "rejected"
        if self.reviews and self.last_action != "updated":
            return max(reversed(self.reviews), key=lambda review: review.id).accepted
        return None

    @property
    def who(self) -> str:
        user = self.completed_by
        return f"Label Studio user {user.get('email') if isinstance(user, dict) else user}"

    def labels(self, controls: set[str]) -> list[str]:
        if self.was_cancelled:
            return [SKIP]
        return [name for r in self.result if r.from_name in controls for name in r.value.names]


class _Task(_Exported):
    data: dict[str, object]
    annotations: Annotated[
        list[_Annotation], Field(validation_alias=AliasChoices("annotations", "completions"))
    ] = []

    def deciding(self, controls: set[str]) -> list[_Annotation]:
        """Ground truth outranks an accepted annotation, that any other, and any other a skip."""

        def rank(each: _Annotation) -> tuple[bool, ...]:
            return not each.was_cancelled, each.ground_truth, bool(each.verdict)

        valid = [a for a in self.annotations if a.verdict is not False and a.labels(controls)]
        return [each for each in valid if rank(each) == max(map(rank, valid))]


def read_answers(task: Task, file: Path) -> list[Answer]:
    exported = _read(file)
    controls = _class_controls(task, exported)
    answers = [
        Answer(name := str(each.data[ROW]), row_key(name), label, annotation.who)
        for each in exported
        if ROW in each.data
        for annotation in each.deciding(controls)
        for label in annotation.labels(controls)
    ]
    if not answers:
        raise UserError(f"Nothing was imported from {file}: {_why_empty(exported)}.")
    return answers


def _read(file: Path) -> list[_Task]:
    """Without the images, which are nearly all of an export that has any."""
    try:
        with file.open("rb") as source, mmap(source.fileno(), 0, access=ACCESS_READ) as content:
            pixels = sum(match.end() - match.start() for match in _PIXELS.finditer(content))
            if len(content) - pixels > MAX_MESSAGE_BYTES:
                raise UserError(f"{file} is too large. Export its tasks in several parts.")
            text = _PIXELS.sub(b"", content).decode("utf-8-sig")
        found = TypeAdapter[list[_Task] | _Task](list[_Task] | _Task).validate_json(text)
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}.") from None
    except ValueError:
        raise UserError(
            f"{file} is not a Label Studio export of the kind 'JSON'. (JSON-MIN does not say "
            "which annotations count.)"
        ) from None
    return found if isinstance(found, list) else [found]


def _class_controls(task: Task, exported: list[_Task]) -> set[str]:
    """Of the project's controls, the one whose choices are the classes.

    If several fit alike, they all count, so that a row on which they differ stays open.
    """
    chosen: dict[str, Counter[str]] = {}
    for result in (r for each in exported for a in each.annotations for r in a.result):
        chosen.setdefault(result.from_name, Counter()).update(result.value.names)
    own_names = {"label", column_key(task.join.agreed.label)}

    def fit(control: str) -> tuple[bool, bool]:
        are_classes = {
            name
            for name in chosen[control]
            if class_named(name, task.join.study, task.join.agreed) or value_key(name) == SKIP
        }
        mostly = 2 * sum(chosen[control][name] for name in are_classes) > chosen[control].total()
        return mostly, column_key(control) in own_names

    fits = {control: fit(control) for control, names in chosen.items() if names}
    return {control for control in fits if fits[control] == max(fits.values())}


def _why_empty(exported: list[_Task]) -> str:
    annotations = [annotation for each in exported for annotation in each.annotations]
    if not annotations:
        return f"none of its {len(exported)} tasks has an annotation. Submit some, and export again"
    if not any(ROW in each.data for each in exported if each.annotations):
        return f"its tasks have no '{ROW}'. Make them with `fedlantern labels export`"
    rejected = sum(annotation.verdict is False for annotation in annotations)
    return (
        f"of its {len(annotations)} annotations, {rejected} were rejected and "
        f"{len(annotations) - rejected} hold no choice from a Choices control"
    )
