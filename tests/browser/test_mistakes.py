"""Compare's threshold, mistakes and disagreements, as a visitor uses them."""

import numpy as np
import pytest
from playwright.sync_api import expect

from malcom.pairs import judging, open_pair
from tests.analysis import planted
from tests.browser.results import button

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


def reopen(tab):
    tab.page.goto(tab.page.evaluate("location.href"))
    tab.settle()


def confusion(tab):
    return [int(cell.get_attribute("data-count")) for cell in tab.page.locator(".confusion tbody td").all()]


def test_the_threshold_follows_the_hand_and_its_misses_lead_to_their_reasons(visitor, pair):
    def expected(rate):
        alarms, caught = (np.sum(judging.p_values(pair, "energy", it) <= rate) for it in ("test", "Sparks"))
        return [200 - alarms, alarms, 80 - caught, caught]

    page = visitor.open("compare", view="threshold", detector="energy").page
    assert confusion(visitor) == expected(0.05)
    marks = [(page.locator(".panels circle"), "cx"), (page.locator(".panels line.guide"), "x1")]
    dot, line = (float(mark.get_attribute(name)) for mark, name in marks)
    slider = page.get_by_role("slider", name="False-alarm rate")
    slider.hover()
    page.mouse.down()
    slider.hover(position={"x": slider.bounding_box()["width"] - 1, "y": 5})
    assert confusion(visitor) == expected(0.5) and "rate" not in visitor.params
    moved_dot, moved_line = (float(mark.get_attribute(name)) for mark, name in marks)
    assert moved_dot > dot and moved_line < line
    with visitor.rerun():
        page.mouse.up()
    press(visitor, slider, "ArrowLeft")
    reopen(visitor)
    _, alarms, misses, _ = expected(0.45)
    assert confusion(visitor) == expected(0.45)

    visitor.click(button(visitor, "Mistakes"))
    for heading in f"Misses: {misses} of 80", f"False alarms: {alarms} of 200":
        expect(page.get_by_role("heading", name=heading)).to_be_visible()
    expect(page.get_by_role("cell", name="<b>bold</b>").first).to_be_visible()
    worst = pair.features("test").indices[pair.scores("energy", "test").argmax()]
    press(visitor, visitor.thumbnails("false-alarms").first, "Enter")
    expect(page.locator(".hero")).to_contain_text("Energy flags it at 45% false alarms")
    assert [visitor.params[name] for name in ("view", "set", "image")] == ["why", "test", str(worst)]
    page.go_back()
    expect(page.get_by_role("heading", name="False alarms")).to_be_visible()


def test_the_scatter_is_selected_by_mouse_or_by_keyboard(visitor, pair):
    def counted(count):
        expect(visitor.page.get_by_text(f"{count} normal images", exact=True)).to_be_visible()

    visitor.open("compare", view="disagreements", group="box", rate="-1", x="nan-inf", y="-1")
    counted(200)
    first, second = (judging.p_values(pair, it, "test") <= 0.05 for it in (pair.default_detector, "baseline"))
    press(visitor, button(visitor, "Neither"), "Space")
    counted(np.sum(~first & ~second))
    press(visitor, button(visitor, "Pick a box"), "Space")
    counted(200)
    press(visitor, visitor.page.get_by_role("slider").first, "ArrowRight")
    assert visitor.params["x"] == "0.5-100"

    area, mouse = visitor.page.locator(".nsewdrag").bounding_box(), visitor.page.mouse
    for reach in (0.5, 0.8):
        with visitor.rerun():
            mouse.move(area["x"] + 3, area["y"] + area["height"] - 3)
            mouse.down()
            mouse.move(area["x"] + area["width"] * reach, area["y"] + area["height"] / 2, steps=4)
            mouse.up()
        low, high = map(float, visitor.params["x"].split("-"))
        assert low == 0 and high == pytest.approx(100 * reach, abs=3)
    chosen = visitor.thumbnails("chosen-normal").first.get_attribute("data-id")
    reopen(visitor)
    visitor.click(visitor.thumbnails("chosen-normal").first)
    expect(visitor.page.locator(".hero")).to_contain_text(f"#{chosen} ")
