"""Writes the tables of privacy.md from the declarations: `python -m docs.privacy`."""

import re
from pathlib import Path

from common.protocol.account import entries

PAGE = Path(__file__).with_suffix(".md")
_TABLE = re.compile(r"<!-- (summed|site by site) -->\n(\|.*\n)*")


def page() -> str:
    def table(match: re.Match[str]) -> str:
        lines = (
            f"| {each.when} | {each.what} | {each.rule} | {each.under_dp_sgd.capitalize()} |\n"
            for each, summed in entries()
            if summed == (match[1] == "summed")
        )
        header = "| When | What | Guard | Under `dp-sgd` |\n| --- | --- | --- | --- |\n"
        return f"<!-- {match[1]} -->\n{header}{''.join(lines)}"

    return _TABLE.sub(table, PAGE.read_text())


if __name__ == "__main__":
    PAGE.write_text(page())
