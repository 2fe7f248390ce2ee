"""Inspect, as a visitor uses it."""

import io
import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import malcom
from malcom.pairs import judging
from malcom.scorers.registry import USUAL
from malcom_dashboard import look, words
from malcom_dashboard.components.cells import number
from malcom_dashboard.pages.inspect.what_if.compute import corrupted_series
from tests.analysis import planted
from tests.browser import phones

OOD = "Sandals and bags"
LIT_PANELS = """(story) => [...story.querySelectorAll(".panel canvas:nth-of-type(2)")].filter((canvas) =>
    canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.some(Boolean)).length"""


@pytest.fixture
def fashion(server, monkeypatch):
    """The default pair, reading the tables that the server has cached."""
    monkeypatch.setenv("MALCOM_CACHE", str(server.cache))
    return malcom.open_pair("fashion")


def heading(tab):
    locator = tab.page.locator(".story h2")
    expect(locator).to_contain_text("tNCD")
    return locator.inner_text()


def headline(tab):
    return tab.page.locator(".hero").inner_text()


def shown_lengths(tab):
    """C(x), C(y), C(xy) and C(yx), read from the formula."""
    found = re.search(r"max\((\d+) − (\d+), (\d+) − (\d+)\)", tab.page.locator(".formula").inner_text())
    c_yx, c_y, c_xy, c_x = map(int, found.groups())
    return c_x, c_y, c_xy, c_yx


def scored_lengths(pair, name, image, layer, channel):
    table = pair.features(name)
    column = table.columns(layer).start + channel
    return table.c_x[image, column], table.c_y[column], table.c_xy[image, column], table.c_yx[image, column]


def button(tab, name):
    return tab.page.get_by_role("button", name=name)


def rows(tab, key):
    return tab.page.locator(f".st-key-{key} tbody tr")


def press(tab, locator, key):
    with tab.rerun():
        locator.press(key)


def test_a_first_visit_shows_one_picture_one_verdict_and_the_chain(tab):
    fetched = []
    tab.page.on("request", lambda request: fetched.append(request.url))
    page, first = tab.open().page, headline(tab)
    assert re.search(r"(?s)Out of distribution.*MALCOM fused flags it.*says .+, (9\d|100)[.\d]*% sure", first)
    heading(tab)
    for part in (*page.locator(".story .panel").all(), page.get_by_role("link", name="Take the lessons")):
        expect(part).to_be_in_viewport(ratio=0.99)
    expect(page.locator(".st-key-page").locator("[role=option], [role=combobox], .verdicts")).to_have_count(0)
    assert not [address for address in fetched if "plotly.min" in address]

    tab.click(button(tab, "Next image"))
    assert headline(tab) != first
    tab.click(button(tab, "Choose an image"))
    expect(tab.thumbnails("images").nth(1)).to_have_attribute("aria-selected", "true")
    tab.click(button(tab, "Choose an image"))
    expect(tab.thumbnails("images")).to_have_count(0)


def test_ones_own_picture_gets_a_verdict_and_a_broken_file_is_named(tab, fashion):
    def drop(name, content):
        with tab.rerun():
            box = tab.page.locator("input[type=file]")
            box.set_input_files({"name": name, "mimeType": "image/png", "buffer": content})

    tab.open(menu="own")
    drop("broken.png", b"no picture")
    expect(tab.page.get_by_text(re.compile("Left out: .*broken.png"))).to_be_visible()
    Image.fromarray(fashion.pixels("test", [17])[0, ..., 0].astype(np.uint8)).save(
        file := io.BytesIO(), "PNG"
    )
    drop("mine.png", file.getvalue())
    expect(tab.page.locator(".hero")).to_contain_text("mine.png")
    assert tab.page.locator(".hero h2").inner_text() == "Looks normal"
    tab.click(tab.page.get_by_role("radio", name="Why this score"))
    expect(tab.thumbnails("neighbours")).to_have_count(6)
    expect(tab.page.locator(".hero")).to_contain_text("mine.png")


def test_the_numbers_are_those_that_were_scored(tab, fashion):
    layer = fashion.layers[1].name
    tab.open("inspect", set="test", image=17, layer=layer, channel=5, menu="detectors")
    table = fashion.features("test")
    assert shown_lengths(tab) == scored_lengths(fashion, "test", 17, layer, 5)
    assert heading(tab).endswith(f"{table.tncd[17, table.columns(layer).start + 5]:.3f}")
    expect(tab.page.locator(".verdicts li")).to_have_count(8)
    for item in tab.page.locator(".verdicts li").all():
        p = judging.p_values(fashion, item.get_attribute("data-detector"), "test")[17]
        assert item.locator("small").inner_text() == f"p {words.p_value(p)}"
        assert item.locator("b").inner_text() == ("OOD" if p <= 0.05 else "normal")


def test_clicks_change_the_view_and_its_link_reopens_it(tab, new_tab):
    tab.open()
    first = headline(tab)
    tab.choose("Model and data", "DenseNet")
    assert tab.params == {"pair": "fashion-densenet"} and headline(tab) != first

    tab.click(button(tab, "Choose an image"))
    thumbnail = tab.thumbnails("images").nth(3)
    tab.click(thumbnail)
    assert f"#{thumbnail.get_attribute('data-id')} " in headline(tab)

    tab.click(button(tab, "Layer and channel"))
    before, channel = heading(tab), tab.thumbnails("channels").nth(5)
    tab.click(channel)
    expect(tab.page.locator(".story h2")).to_contain_text(f"channel {channel.get_attribute('data-id')}:")
    assert heading(tab) != before
    tab.click(tab.page.get_by_role("button", name="Zoom in", exact=True))

    other = new_tab().open(**tab.params)
    assert (headline(other), heading(other)) == (headline(tab), heading(tab))
    expect(other.page.locator(".zoom")).to_contain_text("Part 3 of 4")


def test_hover_lights_every_panel_without_asking_the_server(tab):
    tab.open()
    story, readout = tab.page.locator(".story"), tab.page.locator(".readout")
    heading(tab)
    runs = tab.page.evaluate("window.finishedRuns")
    assert story.evaluate(LIT_PANELS) == 0

    tab.page.locator(".map .panel").first.hover(position={"x": 2, "y": 2})
    expect(readout).to_contain_text("Step 1 · row 0, column 0")
    seen = set()
    for kind in ("picture", "map", "signal", "symbols", "string"):
        tab.page.locator(f".story .{kind} .panel").last.hover(position={"x": 70, "y": 50})
        assert story.evaluate(LIT_PANELS) == 10
        seen.add(readout.inner_text())
    assert len(seen) == 3  # the three square panels agree on the place
    assert tab.page.evaluate("window.finishedRuns") == runs


def test_the_keyboard_picks_an_image_and_walks_the_scan(tab):
    tab.open(menu="image")
    tab.thumbnails("images").first.focus()
    tab.page.keyboard.press("ArrowRight")
    with tab.rerun():
        tab.page.keyboard.press("Enter")
    assert tab.params["image"] == tab.thumbnails("images").nth(1).get_attribute("data-id")
    expect(tab.thumbnails("images").nth(1)).to_be_focused()

    tab.page.locator(".story .columns").focus()
    for _ in range(4):
        tab.page.keyboard.press("ArrowRight")
    row, column = divmod(malcom.hilbert_order(28, 28)[3], 28)
    expect(tab.page.locator(".readout")).to_contain_text(f"Step 4 · row {row}, column {column}")


def test_a_dot_in_the_chart_picks_its_channel(tab):
    tab.open(channel=0, usual=1)
    dots = tab.page.locator(".st-key-all-channels .scatterlayer .trace").first.locator(".point")
    dots.last.scroll_into_view_if_needed()
    channel = int(dots.last.evaluate("(dot) => dot.__data__.x"))
    with tab.rerun():
        dots.last.click(force=True, delay=50)
    assert channel > 0 and tab.params["channel"] == str(channel)


def test_a_previewed_reference_gives_what_adopting_it_does(tab, new_tab):
    tab.open(pair="mnist", menu="reference")
    before, verdict = shown_lengths(tab), headline(tab)
    tab.click(tab.thumbnails("references").nth(2))
    previewed, reference = shown_lengths(tab), tab.params["preview"]
    assert previewed[0] == before[0] and previewed != before and headline(tab) == verdict

    tab.click(tab.page.get_by_role("button", name="Adopt and refit"))
    assert tab.params["ref"] == reference and "preview" not in tab.params
    assert shown_lengths(tab) == previewed
    assert shown_lengths(new_tab().open(pair="mnist")) == before

    tab.click(tab.page.get_by_role("button", name="Use the pair's own"))
    assert shown_lengths(tab) == before


def test_two_tabs_at_once_each_get_their_own_results(new_tab, fashion):
    layer = fashion.layers[0].name
    tabs = {name: new_tab().open(set=name, order="stored", channel=2) for name in ("test", OOD)}
    first, second = tabs.values()
    for image in (1, 2):
        with first.rerun(), second.rerun():
            for tab in tabs.values():
                button(tab, "Next image").dispatch_event("click")
        for name, tab in tabs.items():
            assert shown_lengths(tab) == scored_lengths(fashion, name, image, layer, 2)


def test_nonsense_in_the_url_falls_back(tab):
    expected = headline(tab.open())
    nonsense = {"ood": "<b>", "ref": "1e9", "set": "../x", "image": "-1", "layer": "é", "channel": "9" * 5000}
    tab.visit("inspect", pair="/no/such.toml", preview="nan", zoom=99, at="x", page=0, order="", **nonsense)
    assert headline(tab) == expected
    expect(tab.page.get_by_text("not on offer here")).to_be_visible()
    for view in ("why", "what-if"):
        tab.visit(view=view, **dict.fromkeys(["menu", "part", "place", "layer", "channel", "step"], "nan-1"))
        assert headline(tab) == expected
        expect(tab.page.get_by_role("img", name="Heat map of")).to_be_visible()


def test_it_reads_well_on_a_phone(new_tab):
    tab = new_tab(**phones.PHONE).open()
    expect(button(tab, "Next image")).to_be_in_viewport()
    for view, menu, drawn in [
        ("chain", "image", ".hint"),
        ("why", "detectors", ".ledger"),
        ("what-if", "own", ".says"),
    ]:
        expect(tab.visit(view=view, menu=menu).page.locator(drawn).first).to_be_visible()
        assert tab.page.evaluate(phones.FAULTS) == [], view
    assert tab.visit(view="why").page.get_by_role("combobox", name="Detector").bounding_box()["width"] > 100


def test_the_flagged_zone_holds_its_label_at_a_strict_rate(tab):
    zone = tab.open(set="test", image=17, rate=0.002).page.locator(".histogram u")
    assert zone.evaluate("zone => zone.scrollWidth <= zone.clientWidth")


@pytest.fixture(scope="module")
def planted_server(start_server, tmp_path_factory):
    """A server on a small network whose faults are known, and the same pair."""
    file = planted.write_pair(tmp_path_factory.mktemp("planted"))
    with start_server([file]) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("MALCOM_CACHE", str(server.cache))
        yield server, malcom.open_pair(file)


@pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
def test_every_detector_shows_the_numbers_of_explain(new_tab, planted_server):
    server, pair = planted_server
    row = pair.features("Sparks").take([4])
    tab = new_tab(server).open(view="why", set="Sparks", image=4)
    for name in USUAL:
        title = look.line(name).title
        tab.page.get_by_role("combobox", name="Detector").fill(title)  # a long list is drawn in parts
        tab.click(tab.page.get_by_role("option", name=title, exact=True))
        explanation = judging.calibrated(pair, name).explain(row)
        values = explanation.contributions["value"]
        expect(rows(tab, "score").locator("b")).to_have_text(number(explanation.score))
        if explanation.parts:
            expect(rows(tab, "parts-0").locator("b")).to_have_text([number(value) for value in values])
        elif len(values) > 1:
            expect(rows(tab, "suspects").locator("b")).to_have_text([number(v) for v in values.nlargest(8)])
        expect(tab.page.get_by_text("first channel 4")).to_be_visible()


def test_each_part_of_the_fused_score_opens_and_a_channel_leads_to_its_chain(new_tab, planted_server):
    tab = new_tab(planted_server[0]).open(view="why", set="test", image=0)
    parts = rows(tab, "parts-0")
    expect(rows(tab, "suspects").first).to_be_visible()
    for part in parts.all():
        press(tab, part.get_by_role("button"), "Enter")
        expect(part).to_have_attribute("aria-current", "true")
        expect(part.get_by_role("button")).to_be_focused()
    tab.open(**tab.params)
    expect(parts.last).to_have_attribute("aria-current", "true")

    tab.click(parts.first.get_by_role("button"))
    top = rows(tab, "suspects").first.get_by_role("button")
    channel, layer = top.inner_text().removeprefix("Channel ").split("\n")
    tab.click(top)
    assert heading(tab).startswith(f"Layer {layer}, channel {channel}:") and tab.params["image"] == "0"


@pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
def test_what_if_follows_the_hand_and_its_link_reopens_it(new_tab, planted_server):
    server, pair = planted_server
    follow = {"first": planted.IDENTITY}
    series = corrupted_series(pair, pair.pixels("test", [7])[0], "noise", follow, pair.default_detector)
    tab = new_tab(server).open(view="what-if", corruption="noise", layer="first", channel=planted.IDENTITY)
    page, slider = tab.page, tab.page.get_by_role("slider")

    def check(step):
        verdicts = ["OOD" if each[step] <= 0.05 else "normal" for each in series.p_values.values()]
        expect(page.locator(".says b")).to_have_text(verdicts)
        track, row = series.tracks[0], page.locator(".tracks tbody tr").first
        expect(row.get_by_role("img", name=f"{track.length[step]:.0f} phrases")).to_be_visible()
        expect(row.locator("b").last).to_have_text(f"{track.tncd[step]:.3f}")
        return row.get_by_role("img", name="The feature map").get_attribute("src")

    tab.click(button(tab, "Start from a normal image"))
    expect(page.locator(".hero h2")).to_have_text("Looks normal")
    tab.visit(**tab.params, image=7)
    expect(page.get_by_role("checkbox", name="Heat")).not_to_be_checked()
    untouched, box = check(0), slider.bounding_box()
    slider.hover()
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"], box["y"] + box["height"] / 2, steps=3)
    assert check(10) != untouched and "step" not in tab.params
    with tab.rerun():
        page.mouse.up()
    press(tab, slider, "ArrowLeft")
    tab.open(**tab.params)
    check(9)


NETWORK = """
import torch
from torch import nn

def build():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 4, 3, 2, 1), nn.ReLU(), nn.AvgPool2d(16), nn.Conv2d(4, 300, 1), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(300, 2))
"""
AWKWARD = "*a* <i>b</i> $c$ :red[d]"
PAIR_FILE = f"""
name = "Large {AWKWARD}"
[model]
architecture = "net.py:build"
size = 224
mean = 0.5
std = 0.25
layers = ["1", "4"]
[data]
train = "train.npz"
test = "test.npz"
[data.far]
"{AWKWARD}" = "generated:shuffled-tiles"
"""


def test_a_large_map_opens_zoomed_and_names_stay_text(start_server, new_tab, tmp_path):
    random = np.random.default_rng(0)
    for name in ("train", "test"):
        images = random.integers(0, 256, (48, 14, 14, 3), dtype=np.uint8)
        np.savez(tmp_path / f"{name}.npz", images=images, labels=np.arange(48) % 2, classes=[AWKWARD, "<u>"])
    (tmp_path / "net.py").write_text(NETWORK)
    (tmp_path / "large.toml").write_text(PAIR_FILE)
    with start_server([tmp_path / "large.toml"]) as server:
        tab = new_tab(server).open(usual=1, menu="channel")
        zoom = tab.page.locator(".zoom")
        expect(zoom).to_contain_text(re.compile(r"Part \d+ of 16"))
        with tab.rerun():
            tab.page.locator(".map .panel").first.click()
        expect(zoom).to_contain_text(re.compile(r"Part \d+ of 64"))
        assert headline(tab).startswith(AWKWARD)
        expect(tab.page.locator(".st-key-placement .legend")).to_contain_text(AWKWARD)

        tab.choose("Layer", "300 maps")
        reached = set()
        for size in (128, 128, 44):
            if reached:
                tab.click(tab.page.get_by_role("button", name="Next page"))
            expect(tab.thumbnails("channels")).to_have_count(size)
            reached |= set(tab.thumbnails("channels").all_inner_texts())
        assert sorted(map(int, reached)) == list(range(300))
        expect(zoom).to_contain_text("Whole map")
        expect(tab.page.get_by_test_id("stSidebar")).to_contain_text("on this pair")
        expect(tab.page.get_by_test_id("stAlert")).to_contain_text("near chance")
