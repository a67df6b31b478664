import pytest

from common.protocol.requests import Sum
from server_app.federation.summing import Question


def test_a_fifth_of_the_participants_may_drop_out():
    counts = [Question("step", []).get_min_sites(count) for count in (1, 2, 3, 4, 9, 10, 100)]
    assert counts == [1, 2, 2, 3, 8, 8, 80]
    assert Question("step", [], allows_dropouts=False).get_min_sites(10) == 10


@pytest.mark.parametrize(("min_sites", "expected"), [(1, 1), (2, 1), (3, 0.5), (9, 0.125)])
def test_the_other_sites_add_the_full_noise(min_sites, expected):
    assert Sum(step="step", statistics=[], min_sites=min_sites).noise_fraction == expected
