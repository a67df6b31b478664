import pytest

from common.modalities.text.words import WordCounts, words_of


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Chest PAIN,<br />B12 on 2024-01-02", "chest pain b12 on"),
        ("Боль в груди", "боль в груди"),
        ("सीने में दर्द", "सीने में दर्द"),
        ("胸口疼 CT 痛", "ct 胸口 口疼 痛"),
        ("well-known: (a) - b--c; d!", "well known a b c d"),
        ("12/03/2024 10:30 555-123-4567 12345678 0042 in 1987", "in"),
        ("HER2+ or HER2−, ER-PR-", "her2 or her2 er pr her2+ her2- er- pr- +"),
        ("C++ C# Rh (-)", "c c rh c++ c# rh- ++"),
        ("<5 > 5 -2 .5 120/80 3级", "级 <5 >5 -2 0.5 120/80 3 < >"),
        ("2000 mg 50,000IU", "mg iu 2000 50,000"),
        ("👍🏽😀 🇩🇪 :-( 5%", "5 👍 😀 🇩🇪 :-( %"),
    ],
)
def test_what_carries_meaning_is_kept_in_any_script(text, words):
    assert words_of(text) == words.split()


def test_a_vocabulary_of_words_alone_counts_as_it_did():
    counts = WordCounts.of(["HER2+ her2- 5mg ๑๒ ៛"]).over(["her2", "mg", "๑๒", "៛"])
    assert counts.toarray().tolist() == [[2, 1, 1, 1]]
