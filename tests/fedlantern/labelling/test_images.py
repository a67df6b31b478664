import io

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from common.modalities.image.display import full_size
from common.modalities.image.pictures import at_full_depth, read_images
from fedlantern.labelling.task import Task
from tests.common.modalities.image.test_dicom import write
from tests.fedlantern.labelling.browsing import (
    ask_only_about,
    audit,
    press,
    stored,
    visit,
    with_images,
)
from tests.support import squares

WINDOW = {"RescaleSlope": 1, "RescaleIntercept": -1_000, "WindowCenter": 40, "WindowWidth": 400}
GREY_AT = """([x, y]) => {
    const canvas = document.querySelector("canvas");
    return !canvas.hidden && canvas.getContext("2d").getImageData(x, y, 1, 1).data[0];
}"""


def write_scans(folder, count):
    """In their corner, two kinds of lung that the files' own window shows as black."""
    for number, (pixels, name) in enumerate(zip(*squares(count, 24), strict=True)):
        values = np.kron(pixels.astype(np.uint16) + 900, np.ones((5, 50), np.uint16))
        values[0, :2] = 100, 500
        write(folder / name / f"{number}.dcm", values, **WINDOW)


def test_a_heat_map_shows_only_when_it_is_asked_for(page, site_of, address_of, tmp_path):
    site = with_images(site_of, tmp_path / "images")
    ask_only_about(site, lambda query: query.reason != "audit")
    visit(page, address_of(site))
    overlay, switch = page.get_by_alt_text("Its heat map"), page.get_by_role("checkbox")
    page.keyboard.press("w")
    expect(switch).not_to_be_checked()
    expect(overlay).to_have_count(0)
    for key, maps in [("m", 1), ("m", 0), ("m", 1), ("w", 0), ("m", 0)]:
        page.keyboard.press(key)
        expect(overlay).to_have_count(maps)
    page.keyboard.press("w")
    switch.check()
    expect(overlay).to_be_visible()
    audit(page)
    page.keyboard.press("1")
    expect(page.locator("#message")).to_contain_text("Saved")
    expect(overlay).to_have_count(0)

    page.keyboard.press("t")
    expect(page.locator("img.map")).to_have_count(2)  # of two classes, the positive one
    expect(page.locator("img.map").first).to_have_js_property("naturalWidth", 224)
    audit(page)


def test_a_scan_is_zoomed_panned_and_windowed(page, site_of, address_of, tmp_path):
    site = with_images(site_of, tmp_path / "scans", write_scans, explain=False, rounds=1)
    page.set_viewport_size({"width": 390, "height": 720})
    visit(page, address_of(site))
    image = page.get_by_alt_text("The image to label")
    expect(image).to_have_js_property("naturalWidth", 1_200)
    fitted = image.bounding_box()
    x, y = fitted["x"] + fitted["width"] / 2, fitted["y"] + fitted["height"] / 2

    def shows(zoom, moved=0):
        page.wait_for_function(
            """([image, width, centre]) => {
                const box = image.getBoundingClientRect();
                return Math.abs(box.width - width) + Math.abs(box.x + box.width / 2 - centre) < 3;
            }""",
            arg=[image.element_handle(), zoom * fitted["width"], x + moved],
        )

    for key, zoom, moved in [("+", 1.5, 0), ("ArrowRight", 1.5, -60), ("Home", 1, 0)]:
        page.keyboard.press(key)
        shows(zoom, moved)
    page.mouse.move(x, y)
    page.mouse.wheel(0, -120)
    shows(1.5)
    page.mouse.down()
    page.mouse.move(x + 40, y)
    page.mouse.up()
    shows(1.5, 40)
    page.get_by_role("button", name="Reset").click()
    page.get_by_role("button", name="1:1").click()
    shows(1_200 / fitted["width"])
    page.keyboard.press("Home")

    touch = page.context.new_cdp_session(page)
    for kind, fingers in [("Start", [0, 40]), ("Move", [0, 80]), ("End", [])]:
        points = [{"x": x + right, "y": y, "id": at} for at, right in enumerate(fingers)]
        touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    shows(2)

    page.keyboard.press("Shift+ArrowUp")
    page.wait_for_function(f"() => ({GREY_AT})([1, 0]) === 0")
    page.get_by_label("Width").fill("10")
    page.get_by_label("Level").fill("-400")
    # -900 and -500 HU are at -473 and -217 on the scale of the window from -160 to 239.
    page.wait_for_function(f"() => ({GREY_AT})([0, 0]) === 109 && ({GREY_AT})([1, 0]) === 173")
    audit(page)
    assert stored(site) == []


@pytest.mark.parametrize("kind", [np.uint8, np.uint16])
def test_every_pixel_and_every_bit_reaches_the_page(tmp_path, kind):
    white = np.iinfo(kind).max
    values = np.random.default_rng(0).integers(0, white, (30, 1_500), kind)
    Image.fromarray(values).save(tmp_path / "scan.png")
    picture = read_images(tmp_path / "scan.png")["image"][0]
    shown, deep = Image.open(io.BytesIO(full_size(picture, None)[0])), at_full_depth(picture, None)
    np.testing.assert_allclose(shown, values / white * 255, atol=0.51)
    assert deep is None if kind == np.uint8 else np.allclose(deep, values / white * 255)


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (lambda file: file.write_bytes(file.read_bytes()[:-80]), "is not a readable image"),
        (lambda file: file.rename(file.parent.with_name(file.name)), "does not exist"),
    ],
    ids=["damaged", "moved"],
)
def test_an_image_that_cannot_be_shown_takes_no_class_and_is_passed(
    page, site_of, address_of, tmp_path, caplog, fault, said
):
    files = [f"scans/{at}.png" for at in range(100)]
    (tmp_path / "scans").mkdir()
    pixels, names = squares(100, 24)
    for file, each in zip(files, pixels, strict=True):
        Image.fromarray(each).save(tmp_path / file)
    lines = [f"{file},{names[at] if at < 50 else ''}" for at, file in enumerate(files)]
    (tmp_path / "scans.csv").write_text("\n".join(["path,outcome", *lines]))
    site = site_of(data=tmp_path / "scans.csv", encoder="none", explain=False, rounds=1)
    task = Task.latest(site)
    fault(task.row(task.open_queries()[0].row)["image"][0].source)

    visit(page, address_of(site))
    expect(page.locator("#record")).to_contain_text(said)
    assert said in caplog.text
    audit(page)
    page.keyboard.press("1")
    press(page, "s", "1 done")
    press(page, "1", "2 done")
    assert stored(site) == [(None, "Ada"), ("left", "Ada")]
