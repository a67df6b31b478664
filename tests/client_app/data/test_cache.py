import numpy as np
import pytest

from client_app.data import own_data
from client_app.data.cache import Cache
from client_app.data.own_data import OwnData
from client_app.site import Site
from tests.support import UNMASKED, patients, run_sites, small_study, weights_of


@pytest.mark.parametrize("text", [[], ["note"]])
def test_a_site_made_anew_for_each_message_reads_its_file_once(tmp_path, monkeypatch, text):
    monkeypatch.setattr("client_app.privacy.training_noise.noise", np.zeros)
    rows = patients(300).assign(seen="2024-01-31", note="short of breath")
    rows.loc[::7, ["age", "ward", "seen", "outcome"]] = None
    rows.to_csv(file := tmp_path / "data.csv", index=False)
    study, reads, load = small_study(text=text, budget=0), [], own_data.load_dataset
    run_sites([Site("a", OwnData(file), tmp_path / "a", UNMASKED).handle], study, tmp_path / "live")
    monkeypatch.setattr(own_data, "load_dataset", lambda *a, **k: reads.append(a) or load(*a, **k))

    def afresh(payload):
        source = OwnData(file, cache=Cache(tmp_path / "cache"))
        return Site("a", source, tmp_path / "b", UNMASKED).handle(payload)

    run_sites([afresh], study, tmp_path / "cached")
    np.testing.assert_array_equal(weights_of(tmp_path / "cached"), weights_of(tmp_path / "live"))
    assert len(reads) == 1

    rows[:200].to_csv(file, index=False)
    assert run_sites([afresh], study, tmp_path / "changed")["labels"].max() < 171
    assert (len(reads), len(list((tmp_path / "cache").iterdir()))) == (2, 4)
