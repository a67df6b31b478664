from contextlib import ExitStack

import pytest

from client_app.data.own_data import OwnData
from client_app.site import Site
from fedlantern.deployment.folders import SiteFolder
from fedlantern.deployment.provisioning import provision
from fedlantern.engines.serving import listen
from fedlantern.labelling.page import page_of
from tests.support import UNMASKED, open_queries_at, patients, small_study


@pytest.fixture
def site_of(tmp_path):
    """A provisioned site with twelve open queries, and a model."""

    def make(rows=None, *, data=None, policy=None, oracle=None, **settings):
        if data is None:
            rows, data = patients(300) if rows is None else rows, tmp_path / "data.csv"
            rows.assign(outcome=rows["outcome"].where(rows.index < 100)).to_csv(data, index=False)
        provision(tmp_path, ["A"], "127.0.0.1", None, own_keys=False)
        SiteFolder(tmp_path / "A").remember("data", str(data))
        site = Site("A", OwnData(data, function=oracle), tmp_path / "A", policy or UNMASKED)
        open_queries_at(
            site, small_study(**{"budget": 12, "rounds": 2} | settings), tmp_path / "run"
        )
        return site

    return make


@pytest.fixture
def page(page):
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    assert not errors


@pytest.fixture
def address_of():
    with ExitStack() as pages:
        yield lambda site: pages.enter_context(page_of(site, listen("127.0.0.1", 0)))
