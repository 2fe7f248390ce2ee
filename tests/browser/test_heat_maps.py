"""From a zip of good images to a flagged picture with its heat map."""

import base64
import io
import shutil

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from tests.browser.conftest import PATIENCE, ROOT

GOOD_IMAGES = 40
SPOT = (0.3, 0.82)
"""Its (y, x) in a wide picture, outside the middle half that a crop would keep."""


def cloth(rng, width=64):
    weave = 12 * np.sin(np.arange(width) + rng.uniform(0, 7))[:, None]
    return (rng.normal((90, 130, 150), 5, (64, width, 3)) + weave).astype(np.uint8)


def shown_pixels(image):
    content = base64.b64decode(image.get_attribute("src").partition(",")[2])
    return np.asarray(Image.open(io.BytesIO(content)).convert("RGB")).astype(int)


def test_from_a_zip_of_good_images_to_a_heat_map_and_a_similar_place(tab, tmp_path):
    rng, good = np.random.default_rng(0), tmp_path / "cloth" / "good"
    good.mkdir(parents=True)
    for number in range(GOOD_IMAGES):
        Image.fromarray(cloth(rng)).save(good / f"{number}.png")
    zipped = shutil.make_archive(good.parent, "zip", good.parent)
    stained = cloth(rng, 128)
    row, column = (np.array(SPOT) * stained.shape[:2]).astype(int)
    stained[row - 5 : row + 5, column - 5 : column + 5] = 0
    Image.fromarray(stained).save(tmp_path / "stained.png")

    page = tab.open("your-data").page
    tab.click(page.get_by_text("Optional: your own network"))
    page.get_by_role("combobox", name="Architecture").fill("resnet-20")
    tab.click(page.get_by_role("option", name="resnet-20", exact=True))
    with tab.rerun():
        page.get_by_role("textbox", name="Checkpoint").fill(str(ROOT / "assets/weights/cifar10.safetensors"))
        page.keyboard.press("Enter")
    source = page.locator(".st-key-source-train")
    tab.click(source.get_by_role("radio", name="Upload files"))
    source.locator("input[type=file]").set_input_files(zipped)
    expect(source.locator(".st-key-uploaded-train-files")).to_contain_text("cloth.zip")
    page.get_by_role("button", name="Check").last.click()
    expect(page.get_by_text("First choose, above")).to_be_visible(timeout=PATIENCE)
    tab.settle().click(page.get_by_text("Small defects"))
    page.get_by_role("button", name="Fit the detector").click()
    page.get_by_role("button", name="Judge new pictures").click(timeout=PATIENCE)
    expect(page.get_by_text("What counts as good here")).to_be_visible(timeout=PATIENCE)

    page.locator(".st-key-inbox input[type=file]").set_input_files(tmp_path / "stained.png")
    expect(page.locator(".verdict-card")).to_contain_text("Patch k-NN flags it", timeout=PATIENCE)
    image = page.get_by_role("img", name="Heat map of stained.png")
    heated = shown_pixels(image)
    expect(page.get_by_text("Cropped, not judged")).to_be_hidden()
    page.get_by_role("checkbox", name="Heat").uncheck()
    reddened = (heated - shown_pixels(image))[..., 0]
    rows, columns = np.nonzero(reddened > 0.8 * reddened.max())
    assert reddened.max() > 60
    assert np.abs(np.array([rows.mean(), columns.mean()]) / reddened.shape - SPOT).max() < 0.08

    box = image.bounding_box()
    image.click(position={"y": SPOT[0] * box["height"], "x": SPOT[1] * box["width"]})
    expect(page.get_by_text("The marked place")).to_be_visible()
    here, there = (
        shown_pixels(page.get_by_role("img", name=name)) for name in ("This place", "Most similar")
    )
    assert here[..., 2].min() < 20 < 100 < there[..., 2].min()
    top = page.locator(".st-key-differing tbody button").first
    layer, channel = top.inner_text().split(", channel ")
    top.click()
    expect(page.locator(".hero")).to_contain_text("stained.png", timeout=PATIENCE)
    assert (tab.settle().params["layer"], tab.params["channel"]) == (layer, channel)
