"""Text as counts of words, in any script."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, count
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import regex
import scipy  # `scipy.sparse` loads when it is first used, which a table never does

from common.data.dataset import Dataset, Table

if TYPE_CHECKING:
    from scipy.sparse import csr_array

SHORTEST_STEM, LONGEST_ENDING = 4, 3  # in letters

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = regex.compile(rf"(?V1)[\p{{L}}--[{_UNSPACED}]][[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]*")
_CHARACTER_PAIR = regex.compile(rf"[{_UNSPACED}]{{2}}|(?<![{_UNSPACED}])[{_UNSPACED}]")
_ASCII_WORD = regex.compile(r"(?a)[a-z][a-z0-9]*")
_MARKUP = regex.compile(r"</?[a-z]+\s*/?>|\x1b\[[0-9;]*m")

_PART_OF_WORD = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]"
_DASH = regex.compile("[−‐–]")
# Each of these starts with the sign or digit itself, which is far quicker to search for.
_SIGNED = regex.compile(  # her2+, er-, c++, c#, 3+, pr (-); but not well-known or a dash
    rf"(?V1)[+#\-](?<=({_PART_OF_WORD}+)(?: ?\()?(.))"
    rf"(?:(?<=\+)(\+{{0,3}})|(?![\w\-])|(?<=-)(?=\p{{L}}+\d*[+\-](?![\w\-])))"
)
_NUMBER = regex.compile(  # with all that would make it a date, a time or a telephone number
    rf"(?V1)(\d(?<!(?:{_PART_OF_WORD}|#|\d[.,:/\-]).|[{_UNSPACED}])"
    r"(?<=(?:([<>≤≥]=?) ?|(?<![\w\-])([+\-])|(\.(?<![\w.]\.)))?.)"
    r"\d*(?:[.,:/\-]\d+)*)( ?(?:[mμnk]?g|mcg|ml|i?u|units?)\b)?"
)
_SHORT_NUMBER = regex.compile(
    r"(?!0\d|(19|20)\d\d$)\d{1,4}([.,]\d{1,3})?|(?!0\d)\d{1,3}(\.\d)?[/-](?!0\d)\d{1,3}(\.\d)?"
)
_DOSE = regex.compile(r"\d{1,7}(,\d{3})*")
_SYMBOL = regex.compile(
    rf"(?V1)[$%+:->\xa2-\U0010ffff](?<=[[\p{{Sm}}\p{{Sc}}\p{{So}}%‰:;]--[{_UNSPACED}\ufffd]])"
    r"(?:(?<=[:;])(?<!\w.)-?[()](?!\w)|(?<![:;])(?:(?<=\p{RI})\p{RI}|(?<=\+)\+{1,3})?)"
)


def words_of(text: str) -> list[str]:
    """The words, and then the signed words, short numbers and symbols.

    `HER2+` is both `her2` and `her2+`, so a stray hyphen costs no word, and a vocabulary of words
    alone counts the same as ever. Scripts without spaces are cut into overlapping pairs.
    """
    text = _MARKUP.sub(" ", unicodedata.normalize("NFKC", text).casefold())
    if text.isascii():
        words = _ASCII_WORD.findall(text)
    else:
        words = _WORD.findall(text) + _CHARACTER_PAIR.findall(text, overlapped=True)
        text = _DASH.sub("-", text)
    return [*words, *map("".join, _SIGNED.findall(text)), *_numbers(text), *_SYMBOL.findall(text)]


def _numbers(text: str) -> Iterator[str]:
    """Grades, doses and ratios, but no date, year or record number."""
    for number, bound, sign, point, unit in _NUMBER.findall(text):
        whole = f"0.{number}" if point else number
        if _SHORT_NUMBER.fullmatch(whole) or (unit and _DOSE.fullmatch(whole)):
            yield bound + sign + whole


@dataclass(frozen=True)
class WordCounts:
    """How often each text has each word."""

    words: pd.Index
    counts: csr_array  # [rows, words]

    @classmethod
    def of(cls, texts: list[str]) -> WordCounts:
        numbers: dict[str, int] = defaultdict(count().__next__)
        rows = [list(map(numbers.__getitem__, words_of(text))) for text in texts]
        starts = np.cumsum([0, *map(len, rows)])
        columns = np.fromiter(chain.from_iterable(rows), np.int64, starts[-1])
        ones = np.ones(len(columns), np.float32)
        counts = scipy.sparse.csr_array((ones, columns, starts), shape=(len(rows), len(numbers)))
        counts.sum_duplicates()
        return cls(pd.Index(list(numbers), dtype=object), counts)

    def over(self, vocabulary: list[str], *, any_ending: bool = False) -> scipy.sparse.csr_array:
        """The counts of just these words, in their order.

        With `any_ending`, a word that is not among them counts as one that only ends otherwise.
        """
        places = pd.Index(vocabulary, dtype=object).get_indexer(self.words)
        if any_ending:
            places[places < 0] = _places_by_stem(self.words[places < 0], vocabulary)
        known = np.flatnonzero(places >= 0)
        shape = (len(self.words), len(vocabulary))
        ones = np.ones(len(known), np.float32)
        return self.counts @ scipy.sparse.csr_array((ones, (known, places[known])), shape=shape)


def _stems(word: str) -> list[str]:
    """Longest first. None with a digit or a sign, whose last character may reverse the meaning."""
    shortest = max(len(word) - LONGEST_ENDING, SHORTEST_STEM)
    return [word[:end] for end in range(len(word), shortest - 1, -1)] if word.isalpha() else []


def _places_by_stem(words: Iterable[str], vocabulary: list[str]) -> list[int]:
    """Of the shortest word with the longest stem in common, or -1."""
    longest_first = sorted(enumerate(vocabulary), key=lambda each: -len(each[1]))
    places = {stem: place for place, word in longest_first for stem in _stems(word)}
    return [next((places[stem] for stem in _stems(word) if stem in places), -1) for word in words]


_COUNTED: WeakKeyDictionary[Table, WordCounts] = WeakKeyDictionary()


def word_counts(table: Table) -> WordCounts:
    """Of a dataset, without each row's own name, since enough people may share a first name."""
    if table not in _COUNTED:
        own = WordCounts.of(table.texts)
        if isinstance(table, Dataset) and table.naming_columns:
            names = WordCounts.of(Table(table.frame, table.naming_columns, order=table.order).texts)
            named = own.counts.multiply(names.over(own.words.tolist()) > 0)
            own = replace(own, counts=(own.counts - named).tocsr())
        _COUNTED[table] = own
    return _COUNTED[table]


def people_by_word(data: Dataset) -> pd.Series:
    """For each word, the people whose rows hold it."""
    person, own = pd.factorize(data.people)[0], word_counts(data)
    rows_of_person = scipy.sparse.csr_array((np.ones(len(data)), (person, np.arange(len(data)))))
    return pd.Series(((rows_of_person @ own.counts) > 0).sum(axis=0), own.words)
