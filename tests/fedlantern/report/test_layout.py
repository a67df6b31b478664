"""In a browser: nothing overlaps, is cut, shrinks or fades, on a phone, in the dark or on paper."""

import numpy as np
import pandas as pd
import pytest

import fedlantern
from common.formats.status import stored_status
from fedlantern.report import write_report
from tests.support import patients

LONG = "Universitätsklinikum_der_Freien_und_Hansestadt_Abteilung_für_Innere_Medizin"

# Each piece of text that is off the page, tiny, too faint, or on top of another.
FAULTS = """() => {
  const light = colour => colour.match(/[\\d.]+/g).slice(0, 3)
    .map(v => ((v / 255 + 0.055) / 1.055) ** 2.4)
    .reduce((sum, v, i) => sum + v * [0.2126, 0.7152, 0.0722][i], 0.05);
  const paper = light(getComputedStyle(document.body).backgroundColor);
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  const faults = [], boxes = [], range = document.createRange();
  while (walker.nextNode()) {
    const node = walker.currentNode, text = node.data.trim(), parent = node.parentElement;
    if (!text || !parent.checkVisibility()) continue;
    const style = getComputedStyle(parent);
    const ink = light(parent instanceof SVGElement ? style.fill : style.color);
    if (Math.max(ink / paper, paper / ink) < 4.5) faults.push(`faint: ${text}`);
    range.selectNodeContents(node);
    for (const box of range.getClientRects()) {
      if (box.left < 0 || box.right > innerWidth) faults.push(`cut: ${text}`);
      if (box.height < 10) faults.push(`tiny: ${text}`);
      if (box.width) boxes.push({box, node, text});
    }
  }
  boxes.sort((a, b) => a.box.top - b.box.top);
  boxes.forEach((a, i) => {
    for (let j = i + 1; boxes[j]?.box.top < a.box.bottom - 2; j++) {
      const b = boxes[j];
      const shared = Math.min(a.box.right, b.box.right) - Math.max(a.box.left, b.box.left);
      if (a.node != b.node && shared > 1) faults.push(`overlap: ${a.text} | ${b.text}`);
    }
  });
  return faults;
}"""


@pytest.fixture(scope="module")
def two_classes(tmp_path_factory):
    """With large numbers, long names, and one site's lines copied to make sixty."""
    out, rows = tmp_path_factory.mktemp("two"), patients(1_200)
    rows = rows.assign(age=rows["age"] * 123_456, ward=LONG + rows["ward"])
    rows = rows.replace({"ill": f"{LONG} ill"}).rename(
        columns={"exercise": LONG, "outcome": f"{LONG}!"}
    )
    fedlantern.simulate(rows, f"{LONG}!", out=out, rounds=3, exchanges=2, sites=2)
    names = [f"{LONG} {number}" for number in range(58)]
    status = stored_status(out)
    status.sites |= dict.fromkeys(names, status.sites["site-1"])
    status.write(out)
    sites = pd.read_csv(out / "sites.csv")
    own = sites[sites["site"] == "site-1"]
    pd.concat([sites, *(own.assign(site=name) for name in names)]).to_csv(out / "sites.csv")
    return write_report(out)


@pytest.fixture(scope="module")
def many_classes(tmp_path_factory):
    out, numbers = tmp_path_factory.mktemp("many"), np.arange(2_310) % 77
    rows = pd.DataFrame({"intent": [f"{LONG}_{number}" for number in numbers]})
    rows["query"] = [
        f"please word{n // 2} about topic{n % 9} thanks case{at}" for at, n in enumerate(numbers)
    ]
    settings = {"text": "query", "encoder": "none", "initial": "100%", "budget": 0}
    fedlantern.simulate(rows, "intent", out=out, rounds=2, exchanges=1, sites=2, **settings)
    return out / "report.html"


@pytest.mark.parametrize("report", ["two_classes", "many_classes"])
@pytest.mark.parametrize(
    ("width", "media", "scheme"),
    [(390, "screen", "light"), (740, "screen", "dark"), (680, "print", "dark")],
)
def test_every_label_can_be_read(page, request, report, width, media, scheme):
    page.set_viewport_size({"width": width, "height": 900})
    page.emulate_media(media=media, color_scheme=scheme)
    page.goto(request.getfixturevalue(report).as_uri())
    if media == "screen":
        page.locator("details").evaluate_all("all => all.forEach(each => each.open = true)")
    assert page.locator("#settings pre").evaluate("each => each.checkVisibility()")
    assert page.evaluate(FAULTS)[:5] == []
    is_white = (
        page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
    )
    assert is_white == (media == "print" or scheme == "light")


def test_lines_differ_by_more_than_colour(page, two_classes):
    page.goto(two_classes.as_uri())
    dashes = "all => all.map(each => getComputedStyle(each).strokeDasharray)"
    lines = page.locator("#curve polyline").evaluate_all(dashes)
    assert len(set(lines)) == len(lines) > 1
    assert page.locator("#curve .legend line").evaluate_all(dashes) == lines
