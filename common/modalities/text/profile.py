"""The words that a site may name, and the vocabulary that all sites then agree on."""

from collections import Counter
from typing import Any

from common.data.dataset import Dataset
from common.errors import UserError
from common.limits import MAX_WORDS
from common.modalities.profile import NameFilter, Profile
from common.modalities.schema import Vocabulary
from common.modalities.table import profile as columns
from common.modalities.table.profile import CANDIDATES
from common.modalities.text.words import people_by_word
from common.study import Study
from common.study.privacy import PrivacySettings

LONGEST_WORD = 40


def describe(data: Dataset, privacy: PrivacySettings, names: NameFilter) -> dict[str, Any]:
    """No words under dp-sgd, since one row holds any number of them."""
    described = columns.describe(data, privacy, names)
    if privacy.dp_sgd:
        return described
    people = people_by_word(data).sort_index()
    commonest = people[people.index.str.len() <= LONGEST_WORD].nlargest(MAX_WORDS).sort_index()
    return described | names({"words": {str(word): count for word, count in commonest.items()}})


def agree(study: Study, sites: list[Profile]) -> dict[str, Any]:
    if not study.text:
        return {}
    named = Counter(word for site in sites for word in site.words)
    if not (named or study.dp_sgd):
        raise UserError(f"No word of the text is in {study.min_count} rows at any site.")
    words = sorted(sorted(named, key=lambda word: (-named[word], word))[: CANDIDATES * MAX_WORDS])
    vocabulary = Vocabulary(
        columns=study.text,
        words=words,
        idf=[1.0] * len(words),
        word_model="adapted",
    )
    return {"vocabulary": vocabulary}
