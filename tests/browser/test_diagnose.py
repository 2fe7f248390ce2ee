"""Diagnose, Layer health and What if, as a visitor uses them."""

import csv
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from malcom.detectors import DETECTORS
from malcom.pairs import open_pair
from malcom_dashboard import look
from malcom_dashboard.pages.inspect.changes import spoil
from malcom_dashboard.shared.cells import number
from tests.analysis import planted

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")


@pytest.fixture(scope="module")
def pair_file(tmp_path_factory):
    return planted.write_pair(tmp_path_factory.mktemp("planted"))


@pytest.fixture(scope="module")
def pair(pair_file):
    """The same pair as the server's, to say what the pages should show."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MALCOM_CACHE", str(pair_file.parent / "cache"))
        yield open_pair(pair_file)


@pytest.fixture(scope="module")
def planted_server(start_server, pair_file):
    with start_server([pair_file]) as server:
        yield server


@pytest.fixture
def visitor(new_tab, planted_server):
    return new_tab(planted_server)


def press(tab, locator, key):
    with tab.rerun():
        locator.press(key)


def rows(tab, key):
    return tab.page.locator(f".st-key-{key} tbody tr")


def reopen(tab):
    tab.page.goto(tab.page.evaluate("location.href"))
    tab.settle()


def confusion(tab):
    return [int(cell.get_attribute("data-count")) for cell in tab.page.locator(".confusion tbody td").all()]


def grab_and_drag(tab, slider, to):
    """The button stays down."""
    box = slider.bounding_box()
    tab.page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    tab.page.mouse.down()
    tab.page.mouse.move(box["x"] + box["width"] * to, box["y"] + box["height"] / 2, steps=3)


@pytest.mark.parametrize("by_keyboard", [False, True])
def test_from_the_slider_to_a_miss_its_reasons_and_its_top_channel(tab, by_keyboard):
    def activate(locator):
        press(tab, locator, "Enter") if by_keyboard else tab.click(locator)

    tab.open("diagnose")
    before = confusion(tab)
    press(tab, tab.page.get_by_role("slider", name="False-alarm rate"), "ArrowRight")
    after = confusion(tab)
    assert tab.params["rate"] == "0.06" and after[1] > before[1] and after[2] < before[2]

    miss = tab.thumbnails("misses").first
    image = miss.get_attribute("data-id")
    activate(miss)
    expect(tab.page.locator(".headline")).to_contain_text("MALCOM fused lets it pass")
    expect(tab.thumbnails("neighbours")).to_have_count(6)
    expect(tab.page.get_by_role("img", name="Heat map of")).to_be_visible()

    top = rows(tab, "suspects").first.get_by_role("button")
    channel, layer = top.inner_text().removeprefix("Channel ").split("\n")
    activate(top)
    expect(tab.page.get_by_role("heading", name="Inspect")).to_be_visible()
    assert [tab.params[name] for name in ("image", "layer", "channel")] == [image, layer, channel]


def test_the_operating_point_follows_the_hand_and_its_link_reopens_it(visitor, pair):
    def expected(rate):
        alarms, caught = (int(np.sum(pair.p_values("energy", name) <= rate)) for name in ("test", "Sparks"))
        return [200 - alarms, alarms, 80 - caught, caught]

    visitor.open("diagnose", detector="energy")
    assert confusion(visitor) == expected(0.05)
    marks = [
        (visitor.page.locator(".panels circle"), "cx"),
        (visitor.page.locator(".panels line.guide"), "x1"),
    ]
    dot, line = (float(mark.get_attribute(name)) for mark, name in marks)
    grab_and_drag(visitor, visitor.page.get_by_role("slider"), 1)
    assert confusion(visitor) == expected(0.5) and "rate" not in visitor.params
    moved_dot, moved_line = (float(mark.get_attribute(name)) for mark, name in marks)
    assert moved_dot > dot and moved_line < line
    with visitor.rerun():
        visitor.page.mouse.up()
    reopen(visitor)
    assert confusion(visitor) == expected(0.5)
    expect(visitor.page.get_by_role("cell", name="<b>bold</b>").first).to_be_visible()


def test_every_detector_shows_the_numbers_of_explain(visitor, pair):
    image = pair.preprocessing.normalize(pair.pixels("Sparks", [4]))[0]
    visitor.open("diagnose", set="Sparks", image=4, detector="malcom-fused")
    for name in DETECTORS:
        title = look.line(name).title
        visitor.page.get_by_role("combobox", name="Detector").fill(title)  # a long list is drawn in parts
        visitor.click(visitor.page.get_by_role("option", name=title, exact=True))
        explanation = pair.detector(name).explain(image)
        values = explanation.contributions["value"]
        expect(rows(visitor, "score").locator("b")).to_have_text(number(explanation.score))
        if explanation.parts:
            expect(rows(visitor, "parts-0").locator("b")).to_have_text([number(value) for value in values])
        elif len(values) > 1:
            expect(rows(visitor, "suspects").locator("b")).to_have_text(
                [number(v) for v in values.nlargest(8)]
            )
        expect(visitor.page.get_by_text("first channel 4")).to_be_visible()


def test_each_part_of_the_fused_score_opens_and_has_a_link(visitor):
    visitor.open("diagnose", set="test", image=0, detector="malcom-fused")
    parts = rows(visitor, "parts-0")
    expect(rows(visitor, "suspects").first).to_be_visible()
    for part in parts.all():
        press(visitor, part.get_by_role("button"), "Enter")
        expect(part).to_have_attribute("aria-current", "true")
        expect(part.get_by_role("button")).to_be_focused()
    reopen(visitor)
    expect(parts.last).to_have_attribute("aria-current", "true")
    visitor.click(visitor.page.get_by_role("button", name="Back to the mistakes"))
    expect(visitor.page.locator(".confusion")).to_be_visible()


def test_the_scatter_is_selected_by_mouse_or_by_keyboard(visitor, pair):
    def counted(count):
        expect(visitor.page.get_by_text(f"{count} normal images", exact=True)).to_be_visible()

    visitor.open("diagnose", view="disagreements")
    first, second = (pair.p_values(name, "test") <= 0.05 for name in (pair.default_detector, "baseline"))
    press(visitor, visitor.page.get_by_role("radio", name="Neither"), "Space")
    counted(np.sum(~first & ~second))
    press(visitor, visitor.page.get_by_role("radio", name="Pick a box"), "Space")
    counted(200)
    press(visitor, visitor.page.get_by_role("slider").first, "ArrowRight")
    assert visitor.params["x"] == "0.5-100"

    area = visitor.page.locator(".nsewdrag").bounding_box()
    for reach in (0.5, 0.8):
        with visitor.rerun():
            visitor.page.mouse.move(area["x"] + 3, area["y"] + area["height"] - 3)
            visitor.page.mouse.down()
            visitor.page.mouse.move(
                area["x"] + area["width"] * reach, area["y"] + area["height"] / 2, steps=4
            )
            visitor.page.mouse.up()
        low, high = map(float, visitor.params["x"].split("-"))
        assert low == 0 and high == pytest.approx(100 * reach, abs=3)
    chosen = visitor.thumbnails("chosen-normal").first.get_attribute("data-id")
    reopen(visitor)
    visitor.click(visitor.thumbnails("chosen-normal").first)
    expect(visitor.page.locator(".headline")).to_contain_text(f"#{chosen} ")


def test_layer_health_names_the_planted_faults_and_leads_to_their_maps(visitor):
    visitor.open("layer-health")
    expect(rows(visitor, "layers").first).to_contain_text("5 of 8 amiss")
    table = visitor.page.locator(".st-key-channels")
    press(visitor, table.get_by_role("button", name="Channel"), "Enter")
    findings = ["Dead", "Constant", "Copy of 2", "Wakes on OOD only", "Nearly dead"]
    expect(table.locator(".badge")).to_have_text(findings)
    with visitor.page.expect_download() as download:
        visitor.page.get_by_role("button", name="CSV").click()
    records = list(csv.DictReader(Path(download.value.path()).read_text().splitlines()))
    assert len(records) == 14 and records[planted.WAKING]["woken_ood"] == "20"

    visitor.click(visitor.page.get_by_role("radio", name="Wakes on OOD only"))
    expect(rows(visitor, "channels")).to_have_count(1)
    press(visitor, rows(visitor, "channels").get_by_role("button"), "Enter")
    reopen(visitor)
    expect(visitor.page.get_by_text("but does on 20 OOD images")).to_be_visible()
    press(visitor, visitor.thumbnails("maps-ood").first, "Enter")
    expect(visitor.page.get_by_role("heading", name="Inspect")).to_be_visible()
    params = visitor.params
    assert (params["layer"], params["channel"], int(params["image"]) % 4) == ("first", "4", 0)


def test_what_if_follows_the_hand_and_its_link_reopens_it(visitor, pair):
    series = spoil(pair, pair.pixels("test", [7])[0], "noise", {"first": planted.IDENTITY})
    page = visitor.page

    def check(step):
        names = dict.fromkeys([pair.default_detector, *DETECTORS])
        verdicts = ["OOD" if series.p_values[name][step] <= 0.05 else "normal" for name in names]
        expect(page.locator(".says b")).to_have_text(verdicts)
        track, row = series.tracks[0], page.locator(".tracks tbody tr").first
        expect(row.get_by_role("img", name=f"{track.length[step]:.0f} phrases")).to_be_visible()
        expect(row.locator("b").last).to_have_text(f"{track.tncd[step]:.3f}")
        return row.get_by_role("img", name="The feature map").get_attribute("src")

    visitor.open("what-if", set="test", image=7, corruption="noise", layer="first", channel=planted.IDENTITY)
    untouched = check(0)
    grab_and_drag(visitor, page.get_by_role("slider"), 1)
    assert check(10) != untouched and "step" not in visitor.params
    with visitor.rerun():
        page.mouse.up()
    press(visitor, page.get_by_role("slider"), "ArrowLeft")
    reopen(visitor)
    check(9)


@pytest.mark.parametrize("path", ["diagnose", "layer-health", "what-if"])
def test_nonsense_in_the_link_falls_back_to_the_defaults(visitor, path):
    names = [
        "rate",
        "image",
        "part",
        "x",
        "y",
        "sort",
        "layer-sort",
        "only",
        "layer",
        "channel",
        "page",
        "step",
    ]
    for nonsense in ("-1", "nan-inf"):
        visitor.open(path, view="disagreements", group="box", **dict.fromkeys(names, nonsense))
        expect(visitor.page.locator(".st-key-page [role=option]").first).to_be_visible()
