import pandas as pd
from sklearn.metrics import roc_auc_score

import fedlantern
from tests.cluster import Cluster
from tests.support import patients, small_study


def test_a_secure_study_runs_on_a_stock_supernode_beside_one_of_ours(tmp_path):
    study = small_study(rounds=1, exchanges=1, explain=False)
    with Cluster(tmp_path, ["A", "B"]) as cluster:
        (tmp_path / "study.toml").write_text(study.to_toml())
        for seed, site in enumerate("AB"):
            cluster.give(site, patients(300, seed), "outcome", labelled=100)
        cluster.site("B")
        cluster.server().says("Listening")
        cluster.stock_supernode("A", f'answers="{tmp_path}/A/answers.csv"')
        cluster.run().ends_with(0)
        assert len(cluster.stored("A", "SELECT 1 FROM labels")) == 5
        assert pd.read_csv(tmp_path / "run/metrics.csv")["auroc"].notna().item()
        # The reported AUROC is a noisy estimate from 46 rows, so the model is scored directly.
        rows = patients(300, seed=9)
        scores = fedlantern.load(tmp_path / "run").predict_proba(rows)["ill"]
        assert roc_auc_score(rows["outcome"] == "ill", scores) > 0.8
        assert (tmp_path / "A/model/model.safetensors").exists()
        assert "masked" in (tmp_path / "A/sent.log").read_text()
