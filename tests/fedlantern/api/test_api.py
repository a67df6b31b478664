import numpy as np
import pytest

import fedlantern
from tests.support import patients, weights_of


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    rows = patients(600).assign(outcome=lambda table: (table["outcome"] == "ill").astype(int))
    return fedlantern.simulate(rows, label="outcome", out=tmp_path_factory.mktemp("run"), rounds=4)


def test_predictions_line_up_with_the_frame_and_its_labels(run):
    new = patients(100, seed=3).set_index(np.arange(100, 200))
    loaded = fedlantern.load(run.folder)
    assert (loaded.predict(new) == (new["outcome"] == "ill")).mean() > 0.9
    assert loaded.predict_proba(new).index.equals(new.index)
    np.testing.assert_allclose(loaded.predict_proba(new).sum(axis=1), 1, rtol=1e-5)


def test_a_rows_contributions_name_columns_and_follow_the_log_odds(run):
    new = patients(50, seed=3)
    explanation, chances = run.explain(new), run.predict_proba(new)
    assert list(explanation.columns) == ["age", "exercise", "shoe size", "ward"]
    towards_ill = explanation.sum(axis=1) * (1 if run.schema.positive_class == 1 else -1)
    # What is left is the log-odds of the mean row, the same for all.
    assert (np.log(chances[1] / chances[0]) - towards_ill).std() < 0.01 * towards_ill.std()


def test_a_frame_and_its_file_in_any_order_give_the_same_model(tmp_path):
    rows = patients(300)
    rows.sample(frac=1, random_state=1).iloc[:, ::-1].to_csv(tmp_path / "rows.csv", index=False)
    fedlantern.simulate(rows, "outcome", out=tmp_path / "a", rounds=2)
    fedlantern.simulate(tmp_path / "rows.csv", "outcome", out=tmp_path / "b", rounds=2)
    np.testing.assert_array_equal(weights_of(tmp_path / "a"), weights_of(tmp_path / "b"))


def test_a_mistake_is_a_user_error(run, tmp_path):
    with pytest.raises(fedlantern.UserError, match="'age'"):
        run.predict(patients(5).drop(columns="age"))
    with pytest.raises(fedlantern.UserError, match="not a run folder"):
        fedlantern.load(tmp_path)
