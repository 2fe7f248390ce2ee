"""Going from page to page, back, and in by a link: the view is the one asked for, or says that it is not."""

import re

from playwright.sync_api import expect

from malcom.pairs import judging
from tests.browser.results import core_pair

OOD = "Sandals and bags"
SIZES = [(1440, 900), (1024, 768), (390, 844)]


def heading(tab, name):
    return tab.page.get_by_role("heading", name=name, exact=True)


def there_and_back(tab, locator, title):
    before = tab.page.evaluate("location.href")
    tab.click(locator)
    expect(heading(tab, "Inspect")).to_be_visible()
    with tab.rerun():
        tab.page.go_back()
    expect(heading(tab, title)).to_be_visible()
    assert tab.page.evaluate("location.href") == before


def test_one_back_restores_the_page_that_was_left(tab, monkeypatch):
    tab.open("compare", view="mistakes", detector="mahalanobis", rate=0.01)
    there_and_back(tab, tab.thumbnails("misses").first, "Compare")
    expect(tab.page.get_by_role("combobox", name="Detector")).to_have_value("Mahalanobis")

    layer = core_pair(tab.server, monkeypatch).layers[1].name
    tab.visit("debug", view="health", only=layer, sort="-place", page=2)
    table = tab.page.locator(".st-key-channels tbody")
    before = table.inner_text()
    there_and_back(tab, tab.thumbnails("maps-ood").first, "Debug")
    expect(table).to_have_text(before, use_inner_text=True)


def test_the_menu_keeps_the_detector_between_inspect_and_collection(tab):
    tab.open("collection", detector="energy")
    for page in ("Inspect", "Collection"):
        tab.go(page)
        assert tab.params["detector"] == "energy"
    tab.go("Compare")
    assert "detector" not in tab.params


def test_the_rate_goes_along_and_is_named(tab, monkeypatch):
    tab.open("inspect")
    pair = core_pair(tab.server, monkeypatch)
    p_values = judging.p_values(pair, pair.default_detector, OOD)
    image = int(((p_values > 0.01) & (p_values <= 0.05)).argmax())
    assert 0.01 < p_values[image] <= 0.05
    verdict = tab.visit("inspect", image=image).page.locator(".hero")
    expect(verdict).to_contain_text("MALCOM fused flags it at 5% false alarms")
    tab.visit("inspect", rate=0.01, image=image)
    expect(verdict).to_contain_text("MALCOM fused lets it pass at 1% false alarms")

    tab.go_to_new_pictures()
    tab.page.get_by_role("button", name="Try some examples").click()
    expect(tab.page.locator(".verdict-card")).to_contain_text("at 1% false alarms")


def test_another_ood_set_keeps_the_layer_and_channel(tab):
    tab.open("inspect", layer="layer1", channel=5, image=3)
    tab.choose("Out-of-distribution", "Digits")
    expect(tab.page.locator(".hero")).to_contain_text("Digits #")
    assert tab.params == {"layer": "layer1", "channel": "5", "ood": "Digits"}

    tab.choose("Model and data", re.compile("^MNIST"))  # it has no such set, which needs no notice
    expect(tab.page.get_by_test_id("stAlert")).to_have_count(0)


def test_a_link_that_cannot_be_followed_says_so_on_the_page(tab):
    notice = tab.page.locator(".st-key-page").get_by_test_id("stAlert")
    for path, params, what, left in [
        ("inspect", {"pair": "gone", "set": "test", "image": 7, "ref": 2}, "pair", {}),
        ("inspect", {"ref": 10**9, "image": 7}, "reference", {"image": "7"}),
        ("collection", {"view": "new", "ood": "Gone", "image": 7}, "OOD set", {"view": "new"}),
        ("inspect", {"set": "Gone", "image": 7}, "set", {}),
        ("debug", {"set": "test", "image": 10**9}, "image", {"set": "test"}),
        ("inspect", {"set": "uploads", "image": "0a1b2c3d-0"}, "uploaded picture", {}),
    ]:
        tab.visit(path, **params)
        expect(notice).to_contain_text(f"The {what} in this link")
        assert tab.params == left


def overlap(first, second):
    return all(
        first[start] < second[start] + second[size] - 1 and second[start] < first[start] + first[size] - 1
        for start, size in (("x", "width"), ("y", "height"))
    )


def test_the_folded_sidebar_is_clear_of_the_title(tab):
    page = tab.open("collection", view="new").page
    page.get_by_test_id("stSidebarHeader").hover()
    page.get_by_test_id("stSidebarCollapseButton").locator("button").click()
    for width, height in SIZES:
        page.set_viewport_size({"width": width, "height": height})
        for name in "stExpandSidebarButton", "stHeaderLogo":
            box = page.get_by_test_id(name).bounding_box()
            assert box["y"] + box["height"] <= page.locator(".page-title").bounding_box()["y"], width


def test_plotlys_toolbar_covers_nothing_and_can_be_reached(tab):
    for view in ("ranking", "disagreements"):
        plot = tab.visit("compare", view=view).page.locator(".js-plotly-plot").first
        plot.hover()
        toolbar = plot.locator(".modebar")
        assert not overlap(toolbar.bounding_box(), plot.locator(".main-svg").first.bounding_box())
        frame = plot.locator("xpath=ancestor::*[@data-testid='stElementContainer'][1]")
        assert frame.evaluate("(box) => box.scrollHeight <= box.clientHeight + 1")  # nothing is cut off
        toolbar.locator(".modebar-btn").last.click(trial=True, timeout=5000)
