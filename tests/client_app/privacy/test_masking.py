"""What a site verifies at each stage of a secure sum, against a coordinator that deviates."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

from client_app.privacy.identity import Identity
from common.errors import SiteError
from common.protocol.requests import Count
from common.protocol.ring import Ring
from common.protocol.stages import ShareKeys
from tests.manual_sum import ManualSum, create_stub_sites


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    return create_stub_sites(tmp_path_factory.mktemp("sites"), 5)


def build_share_keys(graph, members, neighbours):
    keys = [graph.keys[name] for name in neighbours]
    return ShareKeys(number=graph.number, members=graph.get_identities(members), neighbours=keys)


@pytest.mark.parametrize(
    ("members", "expected"), [("ab", "2 sites, below 3"), ("abcde", "neighbours are not those")]
)
def test_a_site_refuses_a_single_neighbour(sites, members, expected):
    secure_sum = ManualSum(sites)
    with pytest.raises(SiteError, match=expected):
        secure_sum.send_stage("a", share_keys=build_share_keys(secure_sum.graph, members, "ab"))


def test_a_site_masks_with_every_participating_neighbour(sites):
    secure_sum = ManualSum(sites).share_keys()
    with pytest.raises(SiteError, match="not those of its participating neighbours"):
        secure_sum.request_part("a", {"mask": secure_sum.graph.build_mask("a", "ab")})


def test_sites_with_different_rings_cannot_open_each_others_shares(sites):
    secure_sum = ManualSum(sites)
    graph, secure_sum.participants = secure_sum.graph, "abc"
    secure_sum.send_stage("a", share_keys=build_share_keys(graph, "abc", "abc"))
    graph._sealed = {
        name: secure_sum.send_stage(name, share_keys=graph.build_share_keys(name)).sealed
        for name in "bc"
    }
    with pytest.raises(SiteError, match="not sealed for this ring"):
        secure_sum.request_part("a")


def test_keys_that_a_pinned_site_did_not_sign_get_no_share(sites, tmp_path):
    stale = ManualSum(sites).graph.keys["b"]
    secure_sum = ManualSum(sites)
    request = secure_sum.graph.build_share_keys("a")
    first, honest, *others = request.neighbours
    impostor = replace(create_stub_sites(tmp_path, 1)["a"].masker, run="run")
    forged = impostor.make_keys(request.number)

    def count_shares(keys):
        neighbours = [first, keys, *others]
        changes = {"neighbours": neighbours, "members": [each.identity for each in neighbours]}
        return len(secure_sum.send_stage("a", share_keys=request.model_copy(update=changes)).sealed)

    assert count_shares(forged) == count_shares(stale) == 0
    assert count_shares(forged.model_copy(update={"identity": honest.identity})) == 0
    assert count_shares(honest.model_copy(update={"masking": forged.masking})) == 0
    assert count_shares(honest) == 4


@pytest.mark.parametrize(("min_sites", "expected"), [(2, "is 2, below 3"), (1_000, "has 5 parts")])
def test_min_sites_lies_between_a_majority_and_the_participants(sites, min_sites, expected):
    with pytest.raises(SiteError, match=expected):
        ManualSum(sites).share_keys().request_part("a", {"min_sites": min_sites})


def test_invented_participants_cannot_shrink_the_noise(sites):
    secure_sum = ManualSum(sites).share_keys()
    participants = [*secure_sum.graph.get_identities(sites), *(f"{n:064x}" for n in range(95))]
    with pytest.raises(SiteError, match="not a connected majority of its members"):
        secure_sum.request_part("a", {"min_sites": 100, "participants": participants})


def test_a_sum_is_not_unmasked_over_fewer_parts_than_its_noise_assumes(sites):
    secure_sum = ManualSum(sites).share_keys().request_parts(sum_changes={"min_sites": 5})
    with pytest.raises(SiteError, match="4 parts, and min_sites is 5"):
        secure_sum.confirm_dropouts("a", dropped="e")
    with pytest.raises(SiteError, match="4 parts, and min_sites is 5"):
        secure_sum.request_shares("a", dropped="e")


def test_a_masking_key_needs_a_majority_to_confirm_the_same_dropouts(sites):
    secure_sum = ManualSum(sites).share_keys().request_parts()
    of_d, of_e = secure_sum.confirm_dropouts("c", "d"), secure_sum.confirm_dropouts("ab", "e")
    for confirmations in ({}, of_e, of_e | of_d, of_e | {"c": of_e["a"]}):
        with pytest.raises(SiteError, match="sites confirmed its drop-outs"):
            secure_sum.request_shares("a", "e", confirmations)
    assert secure_sum.request_shares(
        "a", "e", of_e | secure_sum.confirm_dropouts("d", "e")
    ).revealed


def test_a_site_accepts_one_list_of_dropouts_in_a_sum(sites):
    secure_sum = ManualSum(sites).share_keys().request_parts()
    secure_sum.confirm_dropouts("a", dropped="e")
    with pytest.raises(SiteError, match="differ from those that the site confirmed"):
        secure_sum.confirm_dropouts("a", dropped="d")
    with pytest.raises(SiteError, match="differ from those that the site confirmed"):
        secure_sum.request_shares("a")  # which would reveal its share of e's seed
    assert secure_sum.request_shares("b").revealed
    with pytest.raises(SiteError, match="no keys for this stage"):
        secure_sum.confirm_dropouts("b", dropped="e")
    with pytest.raises(SiteError, match="reuse the secure sum number"):
        secure_sum.send_stage("b", make_keys=secure_sum.graph.number)


def test_a_step_is_summed_again_only_over_the_same_sites_in_any_run(tmp_path):
    sites = create_stub_sites(tmp_path, 4)
    totals = [
        ManualSum(sites, Count(run=run), "step").compute_total(survivors)
        for run, survivors in [("1", "abcd"), ("1", "abc"), ("2", "abc"), ("2", "abcd")]
    ]
    assert [total is not None for total in totals] == [True, False, False, True]


def test_a_site_added_to_the_roster_does_not_raise_a_running_studys_min_sites(sites):
    masker = replace(sites["a"].masker, run="running")
    founders = dict(list(masker.identity.pinned.items())[:1])
    replace(masker, identity=Identity(masker.identity.key, founders)).record_roster()
    assert masker.make_keys(1).min_sites == 2
    assert replace(masker, run="next").make_keys(1).min_sites == 3
    assert replace(masker, min_sites=4).make_keys(2).min_sites == 4


def test_a_ring_unmasks_only_connected_sets_with_majorities(monkeypatch):
    monkeypatch.setattr("common.protocol.ring.REACH", 2)
    ring, disconnected_count = Ring("abcdefghijkl"), 0
    for subset in (each for size in (7, 8, 9) for each in combinations(ring.members, size)):
        if not ring.has_majorities(set(subset)):
            assert not ring.can_unmask(set(subset))
            continue
        adjacency = [[other in ring.get_neighbours(site) for other in subset] for site in subset]
        is_connected = connected_components(np.array(adjacency))[0] == 1
        assert ring.can_unmask(set(subset)) == is_connected
        assert not ring.has_majorities(set(ring.members).difference(subset))
        disconnected_count += not is_connected
    assert disconnected_count
