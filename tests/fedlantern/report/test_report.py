from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pandas as pd

import fedlantern
from common.modalities.schema import NumberColumn, Schema
from fedlantern.report import write_report
from fedlantern.report.contents import read_contents
from tests.support import patients, write_squares

MARKUP = "<img src=x onerror=alert(1)>"


def test_the_report_stands_alone_and_names_stay_text(tmp_path, page):
    rows = patients(400).rename(columns={"age": MARKUP}).replace({"ill": "</h3><script>x</script>"})
    fedlantern.simulate(
        rows, "outcome", out=tmp_path, rounds=3, purpose=MARKUP, positive="</h3><script>x</script>"
    )
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())

    assert len(requests) == 1
    assert page.locator("img, script").count() == 0
    assert page.locator("#features article h3").all_inner_texts() == ["</h3><script>x</script>"]
    assert page.locator("#features th").first.inner_text() == MARKUP
    assert len(page.locator("#curve polyline").first.get_attribute("points").split()) == 3
    assert page.locator("#card dd").first.inner_text() == MARKUP
    assert "160 labels in 3 rounds" in page.locator(".lead").inner_text()


def test_each_class_has_a_heat_map_and_bars_for_any_columns(tmp_path, page):
    write_squares(tmp_path / "images", 120)
    fedlantern.simulate(tmp_path / "images", out=(run := tmp_path / "run"), sites=2, rounds=2)
    page.goto((run / "report.html").as_uri())
    widths = page.locator("#features img").evaluate_all("all => all.map(a => a.naturalWidth)")
    assert set(widths) == {224}
    assert page.locator("#features .bars").count() == 0

    alone = read_contents(run)
    age = NumberColumn(kind="number", name="age", mean=50, scale=10, marks_missing=False)
    schema = Schema(**alone.schema.model_dump() | {"columns": [age]})
    line = pd.DataFrame({"class": schema.classes, "feature": "age", "weight": 0.5, "direction": -1})
    shared = replace(
        alone.explanation,
        schema=schema,
        prior=np.insert(alone.explanation.prior, 0, -0.5, axis=1),
        lines=pd.concat([line, alone.explanation.lines]),
    )
    both = replace(alone, schema=schema, explanation=shared)
    with patch("fedlantern.report.read_contents", return_value=both):
        page.goto(write_report(run).as_uri())
    assert page.locator("#features th").all_inner_texts() == ["age"] * len(shared.classes)
    drawn = page.locator("#features img").first.get_attribute("src")
    assert drawn == alone.explanation.heat_map(shared.classes[0])


def test_only_a_built_in_network_is_said_to_be_trained_from_scratch(tmp_path, monkeypatch):
    write_squares(tmp_path / "images", 40)
    (tmp_path / "pretrained_module.py").write_text(
        "from math import prod\nfrom torch import nn\n"
        "def build(shape, classes): return nn.Flatten(), nn.Linear(prod(shape), classes)\n"
    )
    monkeypatch.chdir(tmp_path)

    def render_report(name, **settings):
        settings |= {"sites": 2, "rounds": 1, "exchanges": 1, "explain": False}
        run = fedlantern.simulate(tmp_path / "images", out=tmp_path / name, **settings)
        return (run.folder / "report.html").read_text()

    custom = render_report("custom", model="pretrained_module:build")
    assert "from scratch" not in custom
    assert "began from the weights that it was built with" in custom
    assert "trained from scratch" in render_report("built-in", network="linear")
