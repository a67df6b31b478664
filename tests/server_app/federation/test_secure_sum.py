import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from common.errors import RunFailedError, UserError
from common.formats.checkpoint import read_checkpoint
from common.protocol import masks, wire
from common.protocol.replies import Refusal, Update
from common.protocol.requests import Secure, Train
from common.protocol.statistics.vectors import RESOLUTION, Amount, to_vector
from tests.manual_sum import ManualSum, create_stub_sites
from tests.support import (
    handlers_for,
    patients,
    run_sites,
    site_with,
    small_study,
    tampered,
    weights_of,
)

OPEN = small_study(rounds=2, strategy="random", explain=False)
SECURE = OPEN.changed({"secure_aggregation": True})


@settings(max_examples=5)
@given(sites=st.sampled_from([2, 3, 4, 5]), drops=st.booleans(), seed=st.integers(0, 99))
def test_the_sum_is_the_plain_one(tmp_path_factory, sites, drops, seed):
    check_sum(tmp_path_factory.mktemp("sum"), sites, drops and sites > 2, seed)


def test_the_sum_is_right_where_not_all_sites_are_neighbours(tmp_path, monkeypatch):
    monkeypatch.setattr("common.protocol.ring.REACH", 2)
    check_sum(tmp_path, sites=9, drops=2, seed=0)


def check_sum(directory, sites, drops, seed):
    secure_sum = ManualSum(create_stub_sites(directory, sites))
    random = np.random.default_rng(seed)
    values = {name: random.uniform(-1e6, 1e6, 20) for name in list(secure_sum.sites)[drops:]}
    for name, site_values in values.items():
        secure_sum.sites[name].vector = to_vector([Amount(site_values)])
    total = secure_sum.compute_total(survivors=values)[:20].view(np.int64) * RESOLUTION
    np.testing.assert_allclose(total, sum(values.values()), atol=5e-7 * sites, rtol=0)


def test_a_mask_is_the_key_stream_of_rfc_8439():
    assert masks.mask(bytes(32), 2).tobytes().hex() == "76b8e0ada0f13d90405d6ae55386bd28"


@pytest.mark.parametrize("value", [2.0**32, np.nan])
def test_a_value_out_of_range_is_refused_and_never_clipped(value):
    with pytest.raises(OverflowError):
        to_vector([Amount(np.array([0, value]))])


def run(folder, study, tamper=None):
    handlers = handlers_for(study, folder)
    if tamper:
        handlers[1] = tampered(handlers[1], tamper)
    run_sites(handlers, study, folder)
    return weights_of(folder)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return run(tmp_path_factory.mktemp("open"), OPEN)


def test_a_study_ends_as_it_would_without_and_no_weights_leave(tmp_path, plain):
    updates = []
    weights = run(tmp_path, SECURE, lambda _, r: updates.append(r) if type(r) is Update else None)
    np.testing.assert_allclose(weights, plain, rtol=5e-5, atol=2e-5)
    assert not any(update.weights for update in updates)
    assert updates[0].vector.mean() / 2**64 == pytest.approx(0.5, abs=0.05)
    assert "confirmation" not in (tmp_path / "sites/1/sent.log").read_text()  # two round trips


def test_a_repeated_stage_gets_the_same_answer(tmp_path, plain):
    def twice(handler):
        return lambda payload: handler(payload) and handler(payload)

    run_sites([*map(twice, handlers_for(SECURE, tmp_path))], SECURE, tmp_path)
    np.testing.assert_allclose(weights_of(tmp_path), plain, rtol=5e-5, atol=2e-5)


def test_a_site_that_drops_out_is_left_out_of_that_sum_alone(tmp_path):
    def drop(request, reply):
        return Refusal(code="storage") if isinstance(request, Train) and request.step == 4 else None

    secure, plain = run(tmp_path / "secure", SECURE, drop), run(tmp_path / "open", OPEN, drop)
    np.testing.assert_allclose(secure, plain, rtol=5e-5, atol=2e-5)
    assert "discarded" not in (tmp_path / "secure/notices.txt").read_text()
    assert "confirmation" in (tmp_path / "secure/sites/1/sent.log").read_text()


@pytest.mark.parametrize("stage", ["make_keys", "share_keys", "unmask"])
def test_a_site_that_drops_out_at_another_stage_misses_one_sum(tmp_path, stage):
    dropped = []

    def drop_once(request, reply):
        if isinstance(request, Secure) and getattr(request, stage) and not dropped:
            dropped.append(stage)
            return Refusal(code="storage")
        return None

    run(tmp_path, SECURE, drop_once)
    assert dropped
    summed = [
        (tmp_path / f"sites/{n}/sent.log").read_text().count("weight change") for n in range(1, 5)
    ]
    assert summed[0] == summed[2] == summed[3] == 4
    assert summed[1] >= 3


def test_a_sum_that_makes_no_sense_is_discarded(tmp_path, plain):
    def spoil(request, reply):
        if isinstance(request, Train) and request.step == 3:
            return reply.model_copy(update={"vector": reply.vector[::-1].copy()})
        return None

    with pytest.raises(RunFailedError, match="Secure aggregation failed"):
        run(tmp_path, SECURE, spoil)
    run_sites(handlers_for(SECURE, tmp_path), SECURE, tmp_path, resume=True)
    np.testing.assert_allclose(weights_of(tmp_path), plain, rtol=5e-5, atol=2e-5)


def test_a_site_keeps_its_weights_even_if_it_is_asked_without_a_mask(tmp_path):
    handlers, replies = handlers_for(SECURE, tmp_path), []
    honest = handlers[0]

    def prying(payload):
        if isinstance(request := wire.decode(payload, wire.REQUEST), Train):
            bare = request.model_copy(
                update={"sum": request.sum.model_copy(update={"mask": None, "make_keys": None})}
            )
            replies.append(wire.decode(honest(wire.encode(bare)), wire.REPLY))
        return honest(payload)

    run_sites([prying, *handlers[1:]], SECURE, tmp_path)
    assert {(reply.weights, reply.vector) for reply in replies} == {(None, None)}


def test_the_update_of_the_only_site_with_labels_is_never_unmasked(tmp_path):
    study, unmasks = SECURE.changed({"budget": 0, "rounds": 1, "classes": ["ill", "well"]}), []
    tables = patients(100), patients(100, seed=1).assign(outcome=None)

    def record_unmask(request, reply):
        if isinstance(request, Train):
            unmasks.append(None)
        elif isinstance(request, Secure) and unmasks:
            unmasks.append(request.unmask)

    sites = [site_with(f"s{n}", rows, study, tmp_path, sites=2) for n, rows in enumerate(tables)]
    with pytest.raises(RunFailedError, match="No model was trained"):
        run_sites([tampered(site.handle, record_unmask) for site in sites], study, tmp_path / "run")
    assert set(unmasks[:8]) == {None}
    assert "Only s0 has enough labels" in (tmp_path / "run/notices.txt").read_text()


def test_a_sum_below_min_sites_is_retried_over_the_remaining_sites(tmp_path):
    study, sums = SECURE.changed({"sites": 5, "rounds": 1, "exchanges": 1}), []

    def drop(request, reply):
        return Refusal(code="storage") if isinstance(request, Train) and request.plan else None

    def record_sum(request, reply):
        if isinstance(request, Train) and request.plan:
            sums.append((len(request.sum.participants), request.sum.min_sites))

    handlers = handlers_for(study, tmp_path)
    changes = [record_sum, drop, drop, lambda *_: None, lambda *_: None]
    run_sites([*map(tampered, handlers, changes, strict=True)], study, tmp_path)
    assert sums == [(5, 4), (3, 2)]
    assert read_checkpoint(tmp_path / "checkpoint.bin").averaged == ["site-1", "site-4", "site-5"]


def test_it_is_the_default_from_two_real_sites():
    assert [OPEN.over_real_sites(n).secure_aggregation for n in (1, 2)] == [False, True]
    with pytest.raises(UserError, match="set secure-aggregation = false"):
        OPEN.changed({"aggregation": "median"}).over_real_sites(3)


@pytest.mark.parametrize("how", ["median", "trimmed-mean", "mean"])
def test_only_robust_aggregation_survives_a_site_that_flips_its_update(tmp_path, how):
    def flip(request, reply):
        if isinstance(reply, Update) and reply.weights:
            start = request.weights.parameters
            flipped = {"parameters": start - 10 * (reply.weights.parameters - start)}
            return reply.model_copy(update={"weights": reply.weights.model_copy(update=flipped)})
        return None

    study = OPEN.changed({"aggregation": how, "sites": 5, "initial": 40})
    first, *others = handlers_for(study, tmp_path)
    accuracy = run_sites([tampered(first, flip), *others], study, tmp_path)["accuracy"].iloc[-1]
    assert (accuracy > 0.85) == (how != "mean")
