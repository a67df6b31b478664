"""An effect that a site did not send is unknown, not zero."""

import numpy as np
import pandas as pd
import pytest

import fedlantern
from common.formats import model_folder
from common.modalities.schema import CategoryColumn, Schema
from common.modalities.table.effects import Effects
from common.modalities.table.levels import GROUPS, Levels
from common.protocol import wire
from common.protocol.curves import as_curves, as_effects
from common.study import Study
from fedlantern.report.explanation import SharedExplanation
from server_app.explain.effects import merge_effects

CLASS_COUNT = 30
SCHEMA = Schema(
    label="y",
    classes=[f"c{index}" for index in range(CLASS_COUNT)],
    columns=[
        CategoryColumn(name=name, categories=[f"v{i}" for i in range(39)], marks_missing=False)
        for name in "abc"
    ],
    centres=[1 / 40] * 117,
)
LEVELS = Levels(SCHEMA)  # the limit of 100 effects for each class holds two of the three columns


def make_effects(amplitudes, pair_amplitude=None):
    main = np.tile(np.outer(amplitudes, [-1.0, 1.0] * 20).ravel(), (CLASS_COUNT, 1))
    pairs = [(0, 1)] if pair_amplitude else []
    joint = np.full((CLASS_COUNT, len(pairs), GROUPS, GROUPS), pair_amplitude or 0.0)
    return Effects(main=main, pairs=pairs, joint=joint)


def transmit_and_merge(*sites, is_final=False):
    curves = [as_curves(site, LEVELS, is_final=is_final) for site in sites]
    received = [as_effects(each, CLASS_COUNT, LEVELS) for each in curves]
    return merge_effects(received, LEVELS, Study(prior="mean"))


def write_explanation(directory, effects):
    model_folder.write_explanation(directory, SCHEMA, np.full((CLASS_COUNT, 3), 1 / 3), effects)
    return SharedExplanation.read(directory, SCHEMA)


@pytest.mark.parametrize(
    ("is_final", "expected"), [(False, {"a": 6, "b": 4}), (True, {"a": 6, "b": 3, "c": 2})]
)
def test_a_curve_is_merged_over_the_majority_that_sent_it(tmp_path, is_final, expected):
    sites = map(make_effects, [(6, 4, 1), (6, 4, 1), (6, 1, 4)])
    explanation = write_explanation(tmp_path, transmit_and_merge(*sites, is_final=is_final))
    amplitudes = explanation.effect_lines.groupby("feature")["effect"].max() * 29 / 30
    assert amplitudes.to_dict() == pytest.approx(expected, abs=0.03)
    assert [each.feature for each in explanation.effects("c0")] == list(expected)[:2]


@pytest.mark.parametrize(("amplitudes", "expected"), [((2, 4, None), [3]), ((2, None, None), [])])
def test_a_pair_is_merged_over_the_majority_that_found_it(amplitudes, expected):
    merged = transmit_and_merge(*(make_effects((6, 4, 1), each) for each in amplitudes))
    assert merged.joint[0, :, 0, 0].tolist() == pytest.approx(expected, abs=0.03)


def test_a_curve_that_an_earlier_version_stored_as_zeros_is_not_drawn(tmp_path):
    explanation = write_explanation(tmp_path, make_effects((6, 0, 1)))
    assert [each.feature for each in explanation.effects("c0")] == ["a", "c"]


def test_a_malformed_bitmap_is_refused():
    curves = as_curves(make_effects((6, 4, 1)), LEVELS)
    for bitmap in curves.omitted[1:], curves.omitted.astype(float):
        with pytest.raises(wire.MalformedError, match="bitmap"):
            as_effects(curves.model_copy(update={"omitted": bitmap}), CLASS_COUNT, LEVELS)


def test_a_run_with_thirty_classes_has_every_curve_of_its_model(tmp_path):
    random = np.random.default_rng(0)
    features = pd.DataFrame(random.normal(size=(1_000, 8))).add_prefix("x")
    labels = (3 * features.to_numpy() @ random.normal(size=(8, CLASS_COUNT))).argmax(axis=1)
    settings = {"sites": 2, "rounds": 1, "hidden": [32], "initial": "100%", "budget": 0}
    run = fedlantern.simulate(features.assign(y=labels), "y", out=tmp_path, **settings)
    curves = run.effects.query("feature in @features.columns").astype({"value": float})
    by_curve = curves.groupby(["class", "feature"])
    slopes = by_curve.apply(lambda c: np.diff(np.interp([-1, 1], c["value"], c["effect"])).item())
    assert len(slopes) == len(run.classes) * 8
    assert (by_curve["effect"].agg(np.ptp) > 0).all()

    def predict_logits(name, value):
        logits = np.log(run.predict_proba(features[:50].assign(**{name: value})) + 1e-30)
        return logits.sub(logits.mean(axis=1), axis=0).mean().rename(str)

    expected = pd.DataFrame({x: predict_logits(x, 1) - predict_logits(x, -1) for x in features})
    assert slopes.corr(expected.stack().rename_axis(slopes.index.names)) > 0.9
