"""Real sites, against a coordinator that does not send all of them the same request."""

from functools import partial

import numpy as np
import pytest

from client_app.data.own_data import OwnData
from client_app.privacy.policy import Policy
from client_app.site import Site
from common.errors import RunFailedError
from common.protocol import wire
from common.protocol.replies import Refusal
from common.protocol.requests import Count, Secure, Train
from common.protocol.statistics.training import Margins
from tests.manual_sum import ManualSum
from tests.support import patients, pin_each_other, run_sites, small_study, tampered

STUDY = small_study(sites=3, rounds=1, exchanges=1, budget=0, explain=False)
UNSAFE = "unsafe-sum"


def create_sites(directory, names="abc", **policy):
    for seed, name in enumerate(names):
        patients(80, seed).to_csv(directory / f"{name}.csv", index=False)
    return {
        name: Site(name, OwnData(directory / f"{name}.csv"), directory / name, Policy(**policy))
        for name in names
    }


def send_request(site, request):
    return wire.decode(site.handle(wire.encode(request)), wire.REPLY)


@pytest.fixture(scope="module")
def federation(tmp_path_factory):
    """Three sites that have run a study, and its training request."""
    directory, requests = tmp_path_factory.mktemp("federation"), []
    pin_each_other(*(directory / name for name in "abc"))
    sites = create_sites(directory)
    handlers = [tampered(s.handle, lambda each, _: requests.append(each)) for s in sites.values()]
    run_sites(handlers, STUDY, directory / "run")
    return sites, next(each for each in requests if isinstance(each, Train) and each.plan)


@pytest.fixture
def secure_sum(federation):
    sites, request = federation
    senders = {name: partial(send_request, site) for name, site in sites.items()}
    return ManualSum(senders, request).share_keys()


def assert_only_noise_is_unmasked(secure_sum):
    """Sites b and c agree, so they reveal shares of every seed. The pairwise masks remain."""
    attestations = [secure_sum.parts[name].attestation for name in "bc"]
    replies = {name: secure_sum.request_shares(name, attestations=attestations) for name in "abc"}
    assert replies.pop("a").code == UNSAFE
    assert all(len(reply.revealed) == 3 for reply in replies.values())
    assert secure_sum.unmask_total(replies) is None


def test_requests_may_differ_in_their_per_site_fields(secure_sum):
    secure_sum.request_parts("bc").request_part("a", ask=None, in_last_average=True)
    replies = {name: secure_sum.request_shares(name) for name in "abc"}
    assert secure_sum.unmask_total(replies) is not None


def test_sending_the_other_sites_no_plan_does_not_isolate_an_update(secure_sum):
    assert secure_sum.request_part("a").trained_on
    assert not any(secure_sum.request_part(name, plan=None).trained_on for name in "bc")
    attestations = [part.attestation for part in secure_sum.parts.values()]
    for name in "abc":
        assert secure_sum.request_shares(name, attestations=attestations).code == UNSAFE


@pytest.mark.parametrize(
    "field", ["weights", "plan", "squares", "last_average", "step", "decision", "min_sites"]
)
def test_masks_do_not_cancel_between_different_requests(secure_sum, field):
    request = secure_sum.request
    parameters = request.weights.parameters
    changes = {
        "weights": request.weights.model_copy(update={"parameters": parameters + 1e-3}),
        "plan": request.plan.model_copy(update={"steps": request.plan.steps + 1}),
        "squares": np.ones_like(parameters),
        "last_average": parameters,
        "step": request.step + 1,
        "decision": request.decision.model_copy(update={"threshold": 0.9}),
    }
    secure_sum.request_parts("bc")
    if field == "min_sites":
        secure_sum.request_part("a", {"min_sites": 3})
    else:
        secure_sum.request_part("a", **{field: changes[field]})
    assert_only_noise_is_unmasked(secure_sum)


def test_masks_do_not_cancel_between_different_studies(federation, secure_sum):
    site = federation[0]["a"]
    join = site.joined(secure_sum.request.run)
    send_request(site, join.model_copy(update={"study": join.study.changed({"min_count": 6})}))
    secure_sum.request_parts()
    send_request(site, join)
    assert_only_noise_is_unmasked(secure_sum)


def test_a_statistic_of_the_model_needs_the_weights_in_its_request(secure_sum):
    secure_sum.request = Count(run=secure_sum.request.run)
    assert secure_sum.request_part("a", {"statistics": [Margins()]}).code == UNSAFE


def test_the_coordinator_cannot_claim_that_a_second_site_trained(federation, secure_sum):
    with pytest.MonkeyPatch.context() as patch:
        for name in "bc":  # as if they had too few labels
            trainer = federation[0][name].participant(secure_sum.request.run).trainer
            patch.setattr(trainer, "update", lambda *_: None)
        secure_sum.request_parts()
    trained, *untrained = (part.attestation for part in secure_sum.parts.values())
    forged = [each.model_copy(update={"contributes": True}) for each in untrained]
    for attestations in ([trained, *untrained], [trained, trained], [trained, *forged], untrained):
        for name in "abc":
            reply = secure_sum.request_shares(name, attestations=attestations)
            assert reply == Refusal(code=UNSAFE, site=name)


def test_a_roster_of_mostly_absent_sites_stops_a_study_and_names_the_remedy(tmp_path):
    pin_each_other(*(tmp_path / name for name in "abcd"))
    study = STUDY.changed({"sites": 2})
    handlers = [site.handle for site in create_sites(tmp_path, "ab").values()]
    with pytest.raises(RunFailedError, match=r"at least 3 sites for a, b, and 2 .*`min-sites`"):
        run_sites(handlers, study, tmp_path / "first")
    handlers = [site.handle for site in create_sites(tmp_path, "ab", min_sites=2).values()]
    assert run_sites(handlers, study, tmp_path / "second")["sites"].tolist() == [2]


def test_a_site_that_requires_more_sites_does_not_block_the_others(tmp_path):
    pin_each_other(*(tmp_path / name for name in "abc"))
    sites = create_sites(tmp_path) | create_sites(tmp_path, "c", min_sites=4)
    metrics = run_sites([site.handle for site in sites.values()], STUDY, tmp_path / "run")
    assert metrics["sites"].tolist() == [2]
    assert "Left out c: it requires 4 sites" in (tmp_path / "run/notices.txt").read_text()


def test_a_study_waits_for_the_sites_that_min_sites_requires(tmp_path):
    pin_each_other(*(tmp_path / name for name in "abc"))
    *handlers, last = (site.handle for site in create_sites(tmp_path, min_sites=3).values())
    refusals = [Refusal(code="storage")]

    def refuse_first_keys(request, reply):
        return refusals.pop() if refusals and isinstance(request, Secure) else None

    metrics = run_sites([*handlers, tampered(last, refuse_first_keys)], STUDY, tmp_path / "run")
    assert metrics["sites"].tolist() == [3]
    assert "at least 3 sites for a, b" in (tmp_path / "run/notices.txt").read_text()
