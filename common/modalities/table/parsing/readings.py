"""Text that two conventions read differently, and the choice between them."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from common.modalities.table.parsing.cells import Column, Floats, Mask
from common.modalities.table.parsing.numbers import BOUND, are_grades, mostly_codes, zeros_matter

# Missing among numbers or dates. Among words, any of these may be a category.
NO_VALUE = (
    r"^(?:[-–—−.?*_]+|none|nil|null|nan|missing|unknown|n[./]?[ad]\.?|k\.a\.|#n/?[av]"
    r"|#(?:div/0|value|ref|num|null)!|#name\?)$"
)
NOT_KNOWN = (  # with the codes of REDCap, HL7 and Stata
    r"^(?:unk[nw]{0,2}|ukn?|asku|nask|navu?|msk|inv|n[./]?[ikprt]|d/?k|tb[acd]|qns|xx+|miss|blank"
    r"|empty|pending|refused|declined|cancell?ed|invalid|undefined|unavailable|unspecified"
    r"|no (?:data|answer|response|value|result|information)|do(?:n['’]?t| not) know"
    r"|not[ _]?(?:known|done|given|stated|taken|avail(?:able)?|applicable|specified)"
    r"|not[ _]?(?:ask|assess|collect|document|measur|perform|record|report|test)ed"
    r"|\.[a-z]|unbekannt|inconnue?|desconocido|onbekend|-?9{3,}|[09]{2,4}[-/.][09]{2}[-/.][09]{2,4})\.?$"
)
_LONGEST_VALUE = 64
_NEARLY_ALL = 0.8
_TOO_MANY_FOR_CODES = 20  # distinct values

Parser = Callable[[pa.Array], dict[str, Floats]]
"""Reads distinct values under each of two conventions, with NaN where one does not fit."""


@dataclass(frozen=True, eq=False)
class Readings:
    """A column as numbers, or as dates in seconds. Each distinct value is parsed once."""

    column: Column
    parse: Parser
    stored: Floats  # the cells that need no parsing
    missing: Collection[str] = ()  # what the study declares, in lower case

    @cached_property
    def _distinct(self) -> pa.Array:
        return self.column.written.unique()

    @cached_property
    def _positions(self) -> np.ndarray:
        return np.asarray(pc.index_in(self.column.written, self._distinct))

    @cached_property
    def _folded(self) -> pa.Array:
        is_long = pc.greater(pc.binary_length(self._distinct), _LONGEST_VALUE)
        short = pc.if_else(is_long, "prose", self._distinct)
        return pc.utf8_lower(pc.utf8_normalize(short.fill_null("?"), "NFKC"))

    @cached_property
    def _parsed(self) -> dict[str, Floats]:
        return self.parse(self._folded)

    @cached_property
    def _readable(self) -> Mask:
        return ~np.isnan(np.fmax(*self._parsed.values()))

    @cached_property
    def _unreadable(self) -> Mask:
        return ~self._readable & ~self._like(NO_VALUE)

    @cached_property
    def _not_known(self) -> Mask:
        declared = np.asarray(pc.is_in(self._folded, pa.array(self.missing, self._folded.type)))
        return self._unreadable & (self._like(NOT_KNOWN) | declared)

    @cached_property
    def _bounded(self) -> Mask:
        return self._readable & self._like(BOUND)

    def _like(self, pattern: str) -> Mask:
        return np.asarray(pc.match_substring_regex(self._folded, pattern))

    @cached_property
    def misfits(self) -> Mask:
        """The rows that hold a value of another kind."""
        unreadable: Mask = (self._unreadable & ~self._not_known)[self._positions]
        return unreadable | (np.isnan(self.stored) & ~np.isnan(self.column.stored_numbers))

    @cached_property
    def worded(self) -> Mask:
        """The rows with words such as `UNK` or `<0.1`; all rows, if these are more than a few."""
        words: Mask = (self._not_known | self._bounded)[self._positions]
        return words | (words.any() and not self._few(words | self.misfits))

    @property
    def fits(self) -> bool:
        """Whether the column is of this kind, but for a few misfits."""
        exact = (self._readable & ~self._bounded).any() or not np.isnan(self.stored).all()
        return bool(exact and (not self.misfits.any() or self._few(self.misfits | self.worded)))

    def _few(self, odd: Mask) -> bool:
        stored, exact = self.stored[~np.isnan(self.stored)], self._readable & ~self._bounded
        rows = exact[self._positions].sum() + len(stored)
        values = exact.sum() + len(np.unique(stored))
        return bool(
            rows >= _NEARLY_ALL * (rows + odd.sum())
            or values >= _NEARLY_ALL * (values + (self._unreadable | self._bounded).sum())
            or (rows > odd.sum() and (odd.sum() == 1 or values >= _TOO_MANY_FOR_CODES))
        )

    @property
    def are_codes(self) -> bool:
        """Whether a column that `fits` as numbers would lose meaning as such."""
        distinct = pd.Series(self._distinct, dtype="str")
        values = np.fmax(*self._parsed.values())
        if (others := distinct[self._unreadable & ~self._not_known]).size:
            return mostly_codes(others, np.concatenate([values, self.stored]))
        if self._bounded.any():
            return are_grades(values[self._readable])
        return zeros_matter(distinct[self._readable])

    @cached_property
    def evidence(self) -> set[str]:
        """The conventions without which some value would make no sense."""
        (first, one), (second, other) = self._parsed.items()
        needs = {first: np.isnan(other), second: np.isnan(one)}
        return {convention for convention, alone in needs.items() if (alone & self._readable).any()}

    @property
    def ambiguous(self) -> Mask:
        one, other = self._parsed.values()
        return np.asarray((np.abs(one - other) > 0)[self._positions])

    def under(self, convention: str) -> Floats:
        """The values. One that only the other convention can read is read by that."""
        preferred = self._parsed[convention]
        values = np.where(np.isnan(preferred), np.fmax(*self._parsed.values()), preferred)
        return np.where(np.isnan(self.stored), values[self._positions], self.stored)

    def settled(self, setting: str | None, hints: Collection[str], question: str) -> Floats:
        """The values, by the column's own evidence, else the user's setting, else the hints."""
        if not self.ambiguous.any():
            return self.under(next(iter(self._parsed)))
        for conventions in (self.evidence, {setting} if setting else (), self.evidence or hints):
            if len(conventions) == 1:
                return self.under(*conventions)
        raise self.column.refusal(self.ambiguous, question)
