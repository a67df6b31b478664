import numpy as np
import pandas as pd
import pytest

import fedlantern
from tests.support import patients

FILLER = ["the", "patient", "came", "in", "today", "and", "was", "seen", "by", "a", "nurse"]


def notes(rows, signs, seed=0):
    random = np.random.default_rng(seed)
    outcome = random.choice(list(signs), rows)
    texts = [" ".join([*random.choice(FILLER, 6), signs[each]]) for each in outcome]
    return pd.DataFrame({"note": texts, "outcome": outcome})


def top_for(run, class_name):
    return run.prior.query("`class` == @class_name and direction == 1")["feature"].iloc[0]


@pytest.mark.parametrize(
    "signs", [{"ill": "fever", "well": "fine"}, {"ill": "发烧", "well": "很好"}]
)
def test_text_is_learned_and_explained_by_words(tmp_path, signs):
    run = fedlantern.simulate(notes(400, signs), "outcome", text="note", out=tmp_path, rounds=3)
    new = notes(30, signs, seed=1)
    assert run.predict(new).tolist() == new["outcome"].tolist()
    assert top_for(run, "ill") == signs["ill"]
    strongest = run.explain(new).sparse.to_dense().abs().idxmax(axis=1)
    assert strongest.tolist() == new["outcome"].map(signs).tolist()
    assert np.isfinite(run.predict_proba(new.assign(note=None))).all(axis=None)


def test_two_texts_beside_columns(tmp_path):
    rows = patients(600).assign(note=notes(600, {"a": "x", "b": "y"})["note"], title="a visit")
    run = fedlantern.simulate(rows, "outcome", text=["title", "note"], out=tmp_path, rounds=8)
    assert run.metrics["accuracy"].iloc[-1] > 0.8
    assert top_for(run, "ill") == "age"
    assert run.explain(rows[:50]).sparse.to_dense().abs().mean().idxmax() == "age"


def test_from_scratch_a_word_counts_under_another_ending(tmp_path):
    rows = notes(300, {"ill": "vomiting", "well": "recovered"})
    run = fedlantern.simulate(rows, "outcome", text="note", encoder="none", out=tmp_path, rounds=3)
    assert run.schema.encoder is None
    assert run.predict(pd.DataFrame({"note": ["vomits", "recovers"]})).tolist() == ["ill", "well"]
