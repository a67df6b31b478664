"""The ways in which a command ends badly."""

import difflib
from collections.abc import Iterable
from typing import Literal


class UserError(Exception):
    """A mistake that the user can mend (exit status 2).

    The text may quote a cell, so at a site it goes to the site's own log and nowhere else.
    """


class RunFailedError(Exception):
    """A run that began and could not finish (exit status 1)."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or nothing."""
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


RefusalCode = Literal[
    "unreadable-data",
    "too-few-rows",
    "missing-column",
    "wrong-kind",
    "unknown-class",
    "not-allowed",
    "not-installed",
    "no-encoder",
    "other-encoder",
    "barred-column",
    "unknown-code",
    "needs-python-3.14",
    "no-roster",
    "not-joined",
    "unsafe-sum",
    "diverged",
    "bad-strategy",
    "storage",
    "internal",
]


class SiteError(UserError):
    """A problem at a site. The coordinator gets `code` and `column`, and never the text."""

    def __init__(self, code: RefusalCode, text: str, column: str | None = None) -> None:
        super().__init__(text)
        self.code, self.column = code, column

    def __reduce__(self) -> tuple[type[SiteError], tuple[RefusalCode, str, str | None]]:
        return type(self), (self.code, str(self), self.column)
