"""Writes settings.md from the one definition of the settings: `python -m docs.settings`."""

import json
from pathlib import Path

from common.study import Study
from common.study.scopes import get_scope

PAGE = Path(__file__).with_suffix(".md")
INTRODUCTION = """\
# Settings

Each is a top-level key of a study file, a `--set KEY=VALUE`, or, with `_` for `-`, an argument of
`fedlantern.simulate`. `--set` overrides a command's options, which override the file. A value is
TOML, plain text, or a list with commas. Paths in a study file start from its folder.

A setting that differs from its default where it does not apply is an error, before round 1.
With `--resume` it is a warning, so that a run can always go on.

| Setting | Default | Applies only to | Meaning |
| --- | --- | --- | --- |
"""


def page() -> str:
    def shown(default: object) -> str:
        return "" if default in (None, [], {}) else f"`{json.dumps(default)}`"

    lines = []
    for field in Study.model_fields.values():
        scope = get_scope(field)
        cells = [f"`{field.alias}`", shown(field.default), scope.value if scope else ""]
        lines.append(f"| {' | '.join(cells)} | {field.description} |\n")
    return INTRODUCTION + "".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
