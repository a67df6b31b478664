import re

import numpy as np
import pandas as pd

import fedlantern
from common.modalities.profile import Profile
from tests.support import handlers_for, patients, run_sites, small_study, tampered


def test_one_person_with_many_rows_shows_in_no_statistic(tmp_path):
    rows, sent = patients(600).assign(patient=np.arange(600) // 6, dose=0.0, smoker="no"), {}
    rows.loc[:5, ["dose", "smoker"]] = 73.5, "yes"
    study = small_study(sites=1, group="patient", rounds=1, test_share=0.01)
    [handler] = handlers_for(study, tmp_path, rows)
    keep = tampered(handler, lambda _, reply: sent.update({type(reply): reply}))
    run_sites([keep], study, tmp_path)
    columns = {column.name: column for column in sent[Profile].columns}
    assert columns["smoker"].categories == ["no"]
    schema = fedlantern.load(tmp_path).schema
    spreads = np.array(schema.spreads)[schema.features.first_input]
    by_name = dict(zip(schema.features.names, spreads, strict=True))
    assert (by_name["dose"], by_name["smoker"], by_name["age"] > 0) == (0, 0, True)


def test_no_score_rests_on_a_class_of_one_person(tmp_path):
    test = patients(200, seed=1).sort_values("outcome", ascending=False).drop_duplicates("age")
    test = pd.concat([test[test["outcome"] == "well"], test.tail(1)])
    settings = {"rounds": 1, "explain": False}
    run = fedlantern.simulate(patients(300), "outcome", test=test, out=tmp_path, **settings)
    last = run.metrics.iloc[-1]
    assert last[["accuracy", "specificity"]].notna().all()
    assert last.filter(regex="sensitivity|auroc|balanced|precision").isna().all()
    assert "a class has fewer held-out subjects" in last["withheld"]


def test_a_withheld_class_cannot_make_a_useless_model_reach_its_target(tmp_path):
    sites = [patients(250, seed).assign(outcome="well") for seed in range(3)]
    for rows in sites[:2]:
        rows.loc[:9, "outcome"] = "ill"
    target = {"target": 0.9, "target_score": "balanced_accuracy"}
    run = fedlantern.simulate(sites, "outcome", out=tmp_path, rounds=2, **target)
    assert run.metrics["balanced_accuracy"].isna().tolist() == [True, True]


def test_sites_of_nearly_one_class_still_get_the_right_rule(tmp_path):
    rows = patients(900)
    rows["outcome"] = np.where(rows["age"] > 65, "ill", "well")
    old, young = (rows[rows["outcome"] == name] for name in ("ill", "well"))
    sites = [pd.concat([old[9:], young[:4]]), pd.concat([young[4:300], old[:4]])]
    sites.append(pd.concat([young[300:], old[4:9]]))
    fedlantern.simulate(sites, "outcome", out=tmp_path, initial="100%", budget=0, rounds=10)
    assert re.search(r"outcome = ill .*\n  IF age > 65  ", (tmp_path / "rules.txt").read_text())
