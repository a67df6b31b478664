"""What each column of a table holds, and which ones only identify a row or a person."""

import re

import numpy as np
import pandas as pd
import regex

from common.data.dataset import ColumnKind
from common.modalities.table.parsing.tables import as_flags
from common.study.names import column_key

ENOUGH_TO_JUDGE = 20
MANY_VISITS = 50  # A value with more rows than this, on average, is more likely a category.
_ID_WORDS = {"id", "uuid", "guid", "identifier"}
_COUNTER_WORDS = {"no", "nr", "nbr", "num", "number", "key", "index", "row", "code", "zip"}
_PERSON_IDS = {"id", "pid", "uid", "mrn", "ssn", "iban", "email", "patientid", "usubjid", "subjid"}
_PEOPLE = {
    *("patient", "pt", "pat", "subject", "participant", "person", "case", "record", "student"),
    *("customer", "client", "account", "member", "employee", "user"),
}
_CONTACT = {"name", "fullname", "phone", "mobile", "address", "email"}
_NAME_PARTS = {"first", "last", "given", "family", "middle", "surname", "firstname", "lastname"}
_QUALIFIERS = {"full", "home", "street", "medical", "of"}
_THINGS = {"type", "category", "class", "diagnosis", "icd", "drug", "product", "job", "occupation"}
_PLACES = {
    *("country", "nation", "state", "region", "province", "county", "district", "city", "town"),
    *("zip", "zipcode", "postcode", "postal"),
}
_INSTITUTIONS = {"hospital", "site", "centre", "center", "clinic", "ward", "department", "branch"}
_AMOUNTS = {"amount", "price", "income", "salary", "revenue", "balance", "value", "cost", "total"}
_MEASURES = {"count", "age", "weight", "height", "length", "size", "score", "rate", "duration"}
_TIMES = {"date", "dob", "time", "timestamp", "year", "month", "week", "day", "hour", "minute"}

_FULL_NAME = regex.compile(r"(\p{Lu}[\p{L}'.-]*,? ){1,3}\p{Lu}[\p{L}'.-]+|\S+@\S+")
_RECORD_NUMBER = regex.compile(r"\p{L}+[-_#]?\d{3,}|(?=(\D*\d){3})[\w-]{7,}")


def kind_of(name: str, column: pd.Series) -> ColumnKind:
    present = column.dropna()
    if present.empty:
        return "empty"
    if column.dtype.kind == "M":
        return "date"
    if column.dtype.kind == "f":
        return "identifier" if _numbers_identify(name, present) else "number"
    rows, distinct = len(present), present.nunique()
    if distinct > max(0.5 * rows, ENOUGH_TO_JUDGE) or _named_as_id(name, distinct, rows):
        return "identifier"
    return "category" if as_flags(column) is None else "flag"


def words_in(name: str) -> list[str]:
    return re.findall(r"[^\W\d]+", column_key(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def named_as_person(name: str, distinct: int, rows: int) -> bool:
    """`patient_id` and `home address`, but not `patient age`, or a `subject` of a dozen topics."""
    words = set(words_in(name)) - _QUALIFIERS
    if not words <= _PEOPLE | _PERSON_IDS | _CONTACT | _ID_WORDS | _COUNTER_WORDS:
        return False
    if words & _PEOPLE and words & (_ID_WORDS | _CONTACT):
        return distinct > 2
    if words & _PERSON_IDS or (words & _PEOPLE and len(words) > 1):
        return distinct > 10
    return bool(words & (_PEOPLE | _CONTACT)) and distinct > max(10, rows / MANY_VISITS)


def _named_as_part_of_a_name(name: str) -> bool:
    words = set(words_in(name)) - _PEOPLE
    return bool(words & _NAME_PARTS) and words <= _NAME_PARTS | {"name"}


def named_as_key(name: str) -> bool:
    words = words_in(name)
    return bool(words) and not _ID_WORDS.isdisjoint([words[0], words[-1]])


def has_id_word(name: str) -> bool:
    """Whether a header says that its column is an id, as `patient_id`, `id_client` and `mrn` do."""
    return not (_ID_WORDS | _PERSON_IDS - _CONTACT).isdisjoint(words_in(name))


def names_other_concept(name: str) -> bool:
    """Whether a header names a quantity, a time, a location or a thing, and so no subject."""
    words = [word.removesuffix("id") or word for word in words_in(name)]
    if words[:1] == ["hospital"] and words[1:] in (["number"], ["no"]):  # a patient's, in the UK
        return False
    is_count = len(words) > 1 and words[0] in {"n", "num", "number"} and words[1] not in _PEOPLE
    is_subject_id = has_id_word(name) and not _PEOPLE.isdisjoint(words)
    concepts = _AMOUNTS | _MEASURES | _TIMES | _PLACES | _INSTITUTIONS | _THINGS
    singulars = {word.removesuffix("s") for word in words}
    return not is_subject_id and (is_count or not concepts.isdisjoint({*words, *singulars}))


def looks_personal(name: str, distinct: pd.Index) -> bool:
    """Whether these many values are written as people's names or record numbers are."""
    if len(distinct) < ENOUGH_TO_JUDGE or _THINGS & set(words_in(name)):
        return False
    some = [str(value).strip() for value in distinct[:200]]
    forms = (_FULL_NAME, _RECORD_NUMBER)
    return any(np.mean([bool(form.fullmatch(each)) for each in some]) >= 0.9 for form in forms)


def names_people(name: str, distinct: pd.Index, rows: int) -> bool:
    return (
        named_as_person(name, len(distinct), rows)
        or _named_as_part_of_a_name(name)
        or looks_personal(name, distinct)
    )


def _named_as_id(name: str, distinct: int, rows: int) -> bool:
    """`visit_id` identifies even when it repeats; `admission_type_id` has too few values to."""
    return (
        named_as_person(name, distinct, rows)
        or (_named_as_part_of_a_name(name) and distinct > 10)
        or (named_as_key(name) and distinct > max(min(30, rows / 2), rows / MANY_VISITS))
    )


def _numbers_identify(name: str, present: pd.Series) -> bool:
    values = present.to_numpy()
    if (values != np.floor(values)).any():
        return False
    rows, distinct = len(values), present.nunique()
    if distinct > 2 and _named_as_id(name, distinct, rows):
        return True
    if distinct < rows or rows < ENOUGH_TO_JUDGE:
        return False
    # Whole numbers that measure something would have repeated by now; serial numbers never do.
    if rows**2 / (2 * (np.ptp(values) + 1)) >= 10:
        return True
    words = words_in(name) or [""]
    long_codes = values.min() >= 1e8 and np.ptp(np.floor(np.log10(values))) == 0
    return bool(long_codes or words[-1] in {*_COUNTER_WORDS, "unnamed"}) and not _AMOUNTS & {*words}
