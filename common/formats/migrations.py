"""From each released format to today's, so that no reader needs to know of an earlier one.

Each function takes a record's fields as they were stored, and returns them as they are now.
"""

from typing import Any

import numpy as np
import pandas as pd

type Fields = dict[str, Any]


def schema(saved: Fields) -> Fields:
    """Under format 1, numbers had no bounds, and only a vocabulary had an encoder."""
    if saved["format"] != 1:
        return saved
    columns = [
        each if each["kind"] == "category" else each | {"bounded": False}
        for each in saved["columns"]
    ]
    width = (saved["vocabulary"] or {}).pop("embedding_width", None)
    return saved | {"format": 2, "columns": columns, "encoder": width and {"width": width}}


def join(saved: Fields) -> Fields:
    return saved | {"agreed": schema(saved["agreed"])}


def checkpoint(saved: Fields) -> Fields:
    """Format 2 did not name the sites behind a finished model's metrics."""
    if (saved := _checkpoint_from_format_1(saved))["format"] != 2:
        return saved
    return saved | {"format": 3, "scored_sites": list(saved["statuses"])}


def _checkpoint_from_format_1(saved: Fields) -> Fields:
    """Format 1 held each site's margins and classes, and format 2 what follows from them."""
    if saved["format"] != 1:
        return saved
    from common.strategies.fed_mads import shortlist  # it brings in PyTorch

    established = [status.pop("established") for status in saved["statuses"].values()]
    margins, claims = saved.pop("margins"), {}
    if margins:
        shares = shortlist(
            np.sum(list(margins.values()), axis=0), saved["study"]["budget"] * len(margins)
        )
        claims = {site: float(own @ shares) for site, own in margins.items()}
    found = np.flatnonzero(np.any(established, axis=0)).tolist()
    if saved["agreed"]["vocabulary"] or saved["agreed"]["image"]:
        saved["study"]["encoder"] = saved["study"]["encoder"] or "none"
    return join(saved) | {"format": 2, "claims": claims, "classes_found": found}


def metrics(table: pd.DataFrame) -> pd.DataFrame:
    """A score that was only given as a range becomes its middle, with the range as its interval."""
    for column in table.filter(like="_at_least"):
        name = str(column).removesuffix("_at_least")
        low, high = table[column], table[f"{name}_at_most"]
        filled = {name: (low + high) / 2, f"{name}_low": low, f"{name}_high": high}
        table = table.combine_first(pd.DataFrame(filled))
    return table


def kept_review(saved: Fields) -> Fields:
    """A format 1 store held the whole request, and blurred counts in place of a score."""
    if counts := saved.pop("counts", None):
        rows = int(counts["confusion"].sum()) + counts.get("other_rows", 0)
        right = int(counts["confusion"].trace()) + counts.get("other_right", 0)
        saved["score"] = {"test_rows": rows, "accuracy": right / rows, "auroc": None}
    saved.pop("score_may_leave", None)
    review = saved.pop("review", saved)
    return saved | {name: review[name] for name in ("prior", "centres", "spreads")}
