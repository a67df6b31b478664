import re

from docs import privacy, settings
from tests.support import ROOT


def test_the_settings_page_is_current():
    assert settings.PAGE.read_text() == settings.page(), "run: python -m docs.settings"


def test_the_privacy_page_lists_what_is_declared():
    assert privacy.PAGE.read_text() == privacy.page(), "run: python -m docs.privacy"


def test_links_between_pages_lead_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("benchmarks/*.md")]
    links = [
        page.parent / target
        for page in pages
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    ]
    assert len(links) > 20
    assert [link for link in links if not link.exists()] == []
