"""A study from a file, and changes to it from the command line."""

import re
import tomllib
from pathlib import Path

from common.errors import UserError
from common.study import Study


def read_study(path: Path) -> Study:
    """Read a study file. Its data paths are taken from the folder that holds it."""
    try:
        study = Study().changed(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise UserError(f"Cannot read the study file {path}: {error.strerror}.") from None
    except (ValueError, UserError) as error:
        raise UserError(f"{path}: {error}") from None
    return anchored(study, path.parent)


def anchored(study: Study, folder: Path) -> Study:
    """The study with absolute data paths, since Flower runs it from another folder."""
    data = [(folder / path).resolve() for path in study.data]
    others = {"test": study.test, "cache": study.cache, "start_from": study.start_from}
    if study.tracking_folder:
        others["tracking"] = study.tracking_folder
    if study.encoder and (folder / study.encoder).is_dir():
        others["encoder"] = study.encoder
    return study.changed(
        {k: v and (folder / v).resolve() for k, v in others.items()} | {"data": data}
    )


def parse_assignment(assignment: str) -> tuple[str, object]:
    """`KEY=VALUE`, where the value is TOML, or else plain text or a list with commas."""
    key, equals, value = assignment.partition("=")
    if not equals:
        raise UserError(f"--set needs KEY=VALUE, not '{assignment}'.")
    key, value = key.strip(), value.strip()
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        field = Study.model_fields.get(key.replace("-", "_"))
        return key, _items(key, value) if field and field.default == [] else value


def _items(key: str, text: str) -> list[str]:
    """`a,b`. A name keeps a comma within quotes or brackets, and a column's before a space."""
    if key == "data" and Path(text).exists():
        return [text]
    if text.startswith("[") and text.endswith("]") and "[" not in text[1:]:
        text = text[1:-1].replace(", ", ",")
    spaced = "|, " * (key in ("ignore", "columns", "text", "categorical", "numeric", "subgroups"))
    items = re.findall(rf'(?:"[^"]*"|\([^()]*\)|\[[^][]*\]{spaced}|[^,])+', text)
    return [re.sub(r'^"(.*)"$', r"\1", item.strip()) for item in items]
