"""When two spellings mean the same column, category or class."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from decimal import Decimal

_PLAIN_NUMBER = re.compile(r"[+-]?(\d{1,30}([.,]\d{0,30})?|\.\d{1,30})(e[+-]?\d{1,2})?")
_TYPOGRAPHY = str.maketrans("‘’“”‐–—−", "''\"\"----")


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY).casefold().split())


def column_key(name: str) -> str:
    """Equal for `Blood Pressure`, `blood_pressure` and `blood-pressure `."""
    return " ".join(re.sub(r"[_-]", " ", _folded(name)).split())


def keys_among(*tables: Iterable[str]) -> Callable[[str], str]:
    """`column_key`, but exact for names that one of these tables holds twice, as `b` and `B`."""
    counts = [Counter(map(column_key, set(names))) for names in tables]
    shared = {key for count in counts for key in count if count[key] > 1}
    return lambda name: name if column_key(name) in shared else column_key(name)


def value_key(value: str) -> str:
    """Equal for `ICU` and ` icu`, and for `1` and `1.0`; not for codes like `1.1` and `1.10`."""
    folded = _folded(value)
    if not _PLAIN_NUMBER.fullmatch(folded):
        return folded
    folded = folded.replace(",", ".")
    if "e" in folded or re.fullmatch(r"[+-]?(0|[1-9]\d*)(\.0*)?", folded):
        return format(Decimal(folded).normalize() + 0, "f")
    return folded


def tidy(value: str) -> str:
    """A value as it is shown: as the user spelt it, but `1.0` as `1`."""
    return value_key(value) if re.fullmatch(r"-?\d+[.,]0*", value) else " ".join(value.split())


def natural_order(name: str) -> tuple[float, str]:
    """A sort key: numbers by size, and then words."""
    key = value_key(name)
    return (float(key) if _PLAIN_NUMBER.fullmatch(key) else math.inf), key
