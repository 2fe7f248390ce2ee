"""Going from page to page, back, and in by a link: the view is the one asked for, or says that it is not."""

import re

import pytest
from playwright.sync_api import expect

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


def test_one_back_restores_diagnose(tab):
    tab.open("diagnose", detector="mahalanobis", rate=0.01)
    tab.click(tab.thumbnails("misses").first)
    for way in tab.page.locator(".st-key-suspects tbody button"), tab.thumbnails("neighbours"):
        there_and_back(tab, way.first, "Diagnose")
        expect(tab.page.locator(".headline")).to_contain_text("Mahalanobis lets it pass at 1% false alarms")
        expect(tab.page.get_by_role("combobox", name="Detector")).to_have_value("Mahalanobis")


def test_one_back_restores_layer_health(tab, monkeypatch):
    layer = core_pair(tab.server, monkeypatch).layers[1].name
    tab.open("layer-health", only=layer, sort="-place", page=2)
    table = tab.page.locator(".st-key-channels tbody")
    before = table.inner_text()
    there_and_back(tab, tab.thumbnails("maps-ood").first, "Layer health")
    expect(table).to_have_text(before, use_inner_text=True)


def test_the_rate_goes_along_and_is_named(tab, monkeypatch):
    tab.open("diagnose", rate=0.01)
    pair = core_pair(tab.server, monkeypatch)
    p_values = pair.p_values(pair.default_detector, OOD)
    image = int(((p_values > 0.01) & (p_values <= 0.05)).argmax())
    assert 0.01 < p_values[image] <= 0.05
    headline = tab.open("diagnose", rate=0.01, image=image).page.locator(".headline")
    expect(headline).to_contain_text("MALCOM fused lets it pass at 1% false alarms")

    tab.click(tab.page.get_by_role("link", name="What if it were blurred?"))
    expect(tab.page.get_by_text("at a false-alarm rate of 1% (")).to_be_visible()
    tab.click(tab.page.get_by_role("link", name="Inspect it, unspoilt"))
    expect(headline).to_contain_text("MALCOM fused lets it pass at 1% false alarms")
    expect(tab.page.locator(".verdicts [data-detector=malcom-fused] b")).to_have_text("normal")
    tab.go("Try an image")
    tab.page.get_by_role("button", name="Try some examples").click()
    expect(tab.page.locator(".verdict-card")).to_contain_text("at 1% false alarms")

    tab.open("inspect", image=image)
    expect(headline).to_contain_text("MALCOM fused flags it at 5% false alarms")


def test_another_ood_set_keeps_the_layer_and_channel(tab, monkeypatch):
    layer = core_pair(tab.server, monkeypatch).layers[1].name
    tab.open("inspect", layer=layer, channel=5, image=3)
    tab.choose("Out-of-distribution", "Digits")
    expect(tab.page.locator(".headline")).to_contain_text("Digits #")
    expect(tab.page.locator(".story h2")).to_contain_text(f"Layer {layer}, channel 5:")

    tab.choose("Model and data", re.compile("^MNIST"))  # it has no such set, which is no news
    expect(tab.page.get_by_test_id("stAlert")).to_have_count(0)


@pytest.mark.parametrize(
    ("path", "params", "what", "left"),
    [
        ("inspect", {"pair": "gone", "set": "test", "image": 7, "ref": 2}, "pair", {}),
        ("compare", {"pair": "gone"}, "pair", {}),
        ("inspect", {"ref": 10**9, "image": 7}, "reference", {"image": "7"}),
        ("diagnose", {"ood": "Gone", "image": 7}, "OOD set", {}),
        ("inspect", {"set": "Gone", "image": 7}, "set", {}),
        ("what-if", {"set": "test", "image": 10**9}, "image", {"set": "test"}),
        ("what-if", {"set": "uploads", "image": "0a1b2c3d-0"}, "uploaded picture", {}),
    ],
)
def test_a_link_that_cannot_be_followed_says_so_on_the_page(tab, path, params, what, left):
    notice = tab.open(path, **params).page.locator(".st-key-page").get_by_test_id("stAlert")
    expect(notice).to_contain_text(f"The {what} in this link")
    assert tab.params == left


def overlap(first, second):
    return all(
        first[start] < second[start] + second[size] - 1 and second[start] < first[start] + first[size] - 1
        for start, size in (("x", "width"), ("y", "height"))
    )


@pytest.mark.parametrize(("width", "height"), SIZES)
def test_the_folded_sidebar_is_clear_of_the_title(new_tab, width, height):
    page = new_tab(viewport={"width": width, "height": height}).open("what-if").page
    if not page.get_by_test_id("stExpandSidebarButton").is_visible():  # a phone starts with it folded
        page.get_by_test_id("stSidebarHeader").hover()
        page.get_by_test_id("stSidebarCollapseButton").locator("button").click()
    expect(page.get_by_test_id("stExpandSidebarButton")).to_be_visible()
    title = page.locator(".page-title").bounding_box()
    for name in "stExpandSidebarButton", "stHeaderLogo":
        box = page.get_by_test_id(name).bounding_box()
        assert box["y"] + box["height"] <= title["y"]


@pytest.mark.parametrize(("path", "params"), [("compare", {}), ("diagnose", {"view": "disagreements"})])
def test_plotlys_toolbar_covers_nothing_and_can_be_reached(tab, path, params):
    plots = tab.open(path, **params).page.locator(".js-plotly-plot")
    expect(plots.first).to_be_visible()
    for plot in plots.all():
        plot.hover()
        toolbar = plot.locator(".modebar")
        assert not overlap(toolbar.bounding_box(), plot.locator(".main-svg").first.bounding_box())
        frame = plot.locator("xpath=ancestor::*[@data-testid='stElementContainer'][1]")
        assert frame.evaluate("(box) => box.scrollHeight <= box.clientHeight + 1")  # nothing is cut off
        toolbar.locator(".modebar-btn").last.click(trial=True, timeout=5000)
