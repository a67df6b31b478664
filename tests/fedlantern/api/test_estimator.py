import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.base import is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.utils.validation import check_is_fitted

import fedlantern
from tests.support import patients

QUICK = {"sites": 2, "rounds": 3, "initial": 100, "explain": False}
NEW = patients(200, seed=1)
X, Y = NEW.drop(columns="outcome"), NEW["outcome"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its classes are declared in another order than scikit-learn sorts them."""
    out = tmp_path_factory.mktemp("run")
    fedlantern.simulate(patients(500), "outcome", out=out, classes=["well", "ill"], **QUICK)
    return fedlantern.load(out)


def test_it_is_a_fitted_classifier(model):
    check_is_fitted(model)
    assert is_classifier(model)
    assert (model.classes, model.classes_.tolist()) == (["well", "ill"], ["ill", "well"])
    assert model.feature_names_in_.tolist() == sorted(X)
    assert model.score(X, Y) == (model.predict(X) == Y).mean() > 0.85
    with pytest.raises(fedlantern.UserError, match="FrozenEstimator"):
        model.fit(X, Y)
    assert CalibratedClassifierCV(FrozenEstimator(model)).fit(X, Y).score(X, Y) > 0.85


def test_probabilities_are_a_frame_that_is_indexed_as_an_array_too(model):
    found = model.predict_proba(X.set_index(X.index + 7))
    assert isinstance(found, pd.DataFrame)
    assert (found.columns.tolist(), found.index[0]) == (["ill", "well"], 7)
    assert found[:, 1].tolist() == found["well"].tolist()
    assert found["well"].tolist() == model.prediction_table(X)["p_well"].tolist()


def test_scorers_give_each_class_its_own_probability(model):
    well, is_well = model.prediction_table(X)["p_well"].astype(float), Y == "well"
    above = well[is_well].to_numpy()[:, None] - well[~is_well].to_numpy()
    expected = {
        "roc_auc": (np.sign(above).mean() + 1) / 2,
        "neg_log_loss": np.log(well.where(is_well, 1 - well)).mean(),
        "balanced_accuracy": ((well > 0.5) == is_well).groupby(Y).mean().mean(),
    }
    found = {name: metrics.get_scorer(name)(model, X, Y) for name in expected}
    assert found == pytest.approx(expected, abs=1e-5)
    assert found["roc_auc"] > 0.9
    of_ill = metrics.make_scorer(
        metrics.brier_score_loss, response_method="predict_proba", pos_label="ill"
    )
    assert of_ill(model, X, Y) == pytest.approx(((well - is_well) ** 2).mean(), abs=1e-5)


@pytest.mark.parametrize(
    "labelled",
    [
        lambda rows: pd.cut(rows["age"], [-99, 48, 62, 999], labels=["young", "Middle", "old"]),
        lambda rows: pd.cut(rows["age"], [-99, 48, 62, 999], labels=[10, 2, 5]).astype(int),
        lambda rows: rows["age"] > 55,
    ],
    ids=["ordered categories", "integers", "booleans"],
)
def test_labels_of_any_type_are_scored(tmp_path, labelled):
    rows = patients(500).assign(outcome=labelled)
    model = fedlantern.simulate(rows, "outcome", out=tmp_path, **QUICK)
    assert model.classes_.tolist() == np.unique(labelled(X)).tolist()
    assert metrics.get_scorer("roc_auc_ovr")(model, X, labelled(X)) > 0.9
    assert model.score(X, labelled(X)) > 0.7


def test_inspection_finds_what_the_data_was_made_with(model):
    found = permutation_importance(model, X, Y, scoring="roc_auc", n_repeats=2, random_state=0)
    assert X.columns[found.importances_mean.argsort()[[0, -1]]].tolist() == ["shoe size", "age"]
    curve = partial_dependence(model, X, ["age"], grid_resolution=3)
    by_hand = [
        model.predict_proba(X.assign(age=age))["well"].mean() for age in curve.grid_values[0]
    ]
    assert curve.average[0] == pytest.approx(by_hand)
    assert by_hand[0] > 0.8 > 0.2 > by_hand[-1]
    wards = partial_dependence(model, X, ["ward"], categorical_features=["ward"])
    assert wards.grid_values[0][wards.average.argmin()] == "ICU"


def test_it_is_pickled(model):
    assert pickle.loads(pickle.dumps(model)).predict_proba(X).equals(model.predict_proba(X))
