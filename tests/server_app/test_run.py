import errno
import os

import numpy as np
import pytest

from common.errors import RunFailedError
from common.protocol.replies import Refusal, Update
from common.protocol.requests import Train
from tests.support import chosen_rows, handlers_for, run_sites, small_study, tampered, weights_of

STUDY = small_study(rounds=4)
SCORES = ["round", "labels", "accuracy", "auroc", "edi"]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed") / "run"
    return out, run_sites(handlers_for(STUDY, out), STUDY, out)


def assert_resumes_to_the_same_end(out, undisturbed):
    metrics = run_sites(handlers_for(STUDY, out), STUDY, out, resume=True)
    assert metrics[SCORES].equals(undisturbed[1][SCORES])
    assert chosen_rows(out) == chosen_rows(undisturbed[0])
    np.testing.assert_array_equal(weights_of(out), weights_of(undisturbed[0]))


@pytest.mark.parametrize("step", [1, 5, 6, 9])
def test_a_server_that_dies_resumes_to_the_same_result(tmp_path, undisturbed, step):
    def die(request, reply):
        if isinstance(request, Train) and request.step == step:
            raise KeyboardInterrupt

    handlers = handlers_for(STUDY, tmp_path / "run")
    handlers[2] = tampered(handlers[2], die)
    with pytest.raises(KeyboardInterrupt):
        run_sites(handlers, STUDY, tmp_path / "run")
    assert_resumes_to_the_same_end(tmp_path / "run", undisturbed)


@pytest.mark.parametrize("writes", range(11, 16))
def test_a_disk_that_fills_at_any_write_corrupts_nothing(
    tmp_path, undisturbed, monkeypatch, writes
):
    allowed = iter(range(writes))

    def fsync(descriptor):
        if next(allowed, None) is None:
            os.ftruncate(descriptor, max(os.fstat(descriptor).st_size - 3, 0))
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(RunFailedError, match="No space left"):
            run_sites(handlers_for(STUDY, tmp_path / "run"), STUDY, tmp_path / "run")
    assert_resumes_to_the_same_end(tmp_path / "run", undisturbed)


def with_parameters(change):
    def tamper(reply):
        weights = reply.weights.model_copy(update={"parameters": change(reply.weights.parameters)})
        return reply.model_copy(update={"weights": weights})

    return tamper


def with_a_million_labels(reply):
    status = reply.status.model_copy(update={"labels": 10**6, "trainable": 10**6})
    return reply.model_copy(update={"status": status})


@pytest.mark.parametrize(
    ("tamper", "why"),
    [
        (with_parameters(lambda p: p * np.nan), "not finite"),
        (with_parameters(lambda p: p + 1e30), "far too large"),
        (with_parameters(lambda p: p[:-1]), "wrong shape"),
        (with_a_million_labels, "more labels than it has rows"),
        (lambda reply: b"\x80\x04pickle", "malformed"),
        (lambda reply: b" " * (2**28 + 1), "larger than"),
        (lambda reply: reply.status, "a wrong reply"),
        (lambda reply: Refusal(code="storage"), "cannot write to its disk"),
    ],
)
def test_a_bad_reply_is_left_out_and_its_site_named(tmp_path, tamper, why):
    def once(request, reply):
        return tamper(reply) if isinstance(reply, Update) and request.step == 3 else None

    handlers = handlers_for(STUDY, tmp_path / "run")
    handlers[1] = tampered(handlers[1], once)
    metrics = run_sites(handlers, STUDY, tmp_path / "run")
    [notice] = [n for n in (tmp_path / "run/notices.txt").read_text().splitlines() if "Left" in n]
    assert "site-2" in notice
    assert why in notice
    assert metrics["sites"].tolist() == [3, 4, 4, 4]
    assert metrics["accuracy"].iloc[-1] > 0.9


def test_when_training_diverges_the_last_good_model_is_kept(tmp_path):
    def blow_up(request, reply):
        return (
            Refusal(code="diverged") if isinstance(request, Train) and request.round == 3 else None
        )

    handlers = [tampered(each, blow_up) for each in handlers_for(STUDY, tmp_path / "run")]
    with pytest.raises(RunFailedError, match="training diverged"):
        run_sites(handlers, STUDY, tmp_path / "run")
    assert np.isfinite(weights_of(tmp_path / "run")).all()
    assert "kept the last good model" in (tmp_path / "run/notices.txt").read_text()


def test_switching_explanations_off_leaves_the_model_unchanged(tmp_path, undisturbed):
    study = STUDY.changed({"explain": False})
    metrics = run_sites(handlers_for(study, tmp_path / "run"), study, tmp_path / "run")
    assert metrics["edi"].isna().all()
    np.testing.assert_array_equal(weights_of(tmp_path / "run"), weights_of(undisturbed[0]))


def test_another_seed_gives_another_result(tmp_path, undisturbed):
    study = STUDY.changed({"seed": 1})
    run_sites(handlers_for(study, tmp_path / "run"), study, tmp_path / "run")
    assert chosen_rows(tmp_path / "run") != chosen_rows(undisturbed[0])
