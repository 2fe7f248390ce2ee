"""From ten dropped pictures to an outlined defect, with nothing typed."""

import numpy as np
from playwright.sync_api import expect

from tests.browser.conftest import PATIENCE
from tests.browser.test_heat_maps import shown_pixels
from tests.core.parts import SIZE, part, with_speck, write

# In place of the pretrained backbone, which would have to be fetched.
BACKBONE = """
from dataclasses import replace
import pytest
from malcom.networks.origin import Origin
from tests.collection import backbone
from tests.core.parts import use_small_banks

def small(origin, *_, load=Origin.load, replace=replace, backbone=backbone):
    loaded = load(replace(origin, architecture=f"{backbone.__file__}:build"), True)
    return replace(loaded, preprocessing=backbone.SETTINGS)

Origin.load = small
use_small_banks(pytest.MonkeyPatch())
"""
SPECK = (30, 110)


def test_from_ten_dropped_pictures_to_an_outlined_defect(start_server, new_tab, tmp_path):
    good = sorted(write(tmp_path / "good", map(part, range(10))).iterdir())
    spoilt, fine = sorted(write(tmp_path / "new", [with_speck(part(50), *SPECK), part(3)]).iterdir())
    with start_server(prelude=BACKBONE) as server:
        tab = new_tab(server).open("your-data")
        page, source = tab.page, tab.page.locator(".st-key-source-train")
        tab.click(source.get_by_role("radio", name="Upload files"))
        source.locator("input[type=file]").set_input_files(good)
        expect(source).to_contain_text("10 files")
        tab.settle().page.get_by_role("button", name="Check").last.click()
        page.get_by_role("button", name="Fit the detector").click(timeout=PATIENCE)
        expect(page.get_by_text("is ready")).to_be_visible(timeout=PATIENCE)
        expect(tab.settle().page.locator(".own-facts")).to_contain_text("10 images")
        page.get_by_role("button", name="Judge new pictures").click()
        expect(page.get_by_text("What counts as good here")).to_be_visible(timeout=PATIENCE)

        page.locator(".st-key-inbox input[type=file]").set_input_files([spoilt, fine])
        expect(page.get_by_text("2 pictures, 1 flagged")).to_be_visible(timeout=PATIENCE)
        expect(page.locator(".verdict-card h2")).to_have_text("Defect", timeout=PATIENCE)
        expect(page.get_by_text("1 defect is outlined.")).to_be_visible()
        expect(page.get_by_text("Found defect")).to_be_visible()
        white = shown_pixels(page.get_by_role("img", name=f"Heat map of {spoilt.name}")).min(axis=2) > 215
        outline = np.argwhere(white) / white.shape * SIZE
        assert (outline.min(axis=0) <= SPECK).all() and (outline.max(axis=0) >= np.add(SPECK, 5)).all()
        assert np.ptp(outline, axis=0).max() < 30

        tab.settle().click(page.locator(".st-key-pictures").get_by_text(fine.name))
        expect(page.get_by_role("img", name=f"Heat map of {fine.name}")).to_be_visible()
        expect(page.get_by_text("Found defect")).to_be_hidden()
        tab.check()
