"""Numbers and lists, as a sentence has them."""

import math
from collections.abc import Iterable


def whole(count: float | None) -> str:
    return "–" if count is None or math.isnan(count) else f"{count:,.0f}"


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[str], most: int = 4) -> str:
    *first, last = names
    if len(first) >= most:
        first, last = first[: most - 1], f"{len(first) + 2 - most} more"
    return f"{', '.join(first)} and {last}" if first else last


def sentence(text: str) -> str:
    """Only its own words are capitalised: an error's text may begin with a user's name."""
    opening = text[0].upper() if text.startswith(("it ", "its ", "an ")) else text[:1]
    return opening + text[1:] + "." * (not text.endswith((".", "?")))
