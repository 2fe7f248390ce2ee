"""Pictures in, verdicts out."""

import csv
import io
import re

import pytest
from PIL import Image
from playwright.sync_api import expect

from malcom.cli import main
from tests.browser.conftest import PATIENCE
from tests.browser.results import download
from tests.dashboard.own_files import write_own_files

NOISE = "=a _noise_ [b] &amp;.jpg"


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    return sorted((write_own_files(tmp_path_factory.mktemp("home")) / "pictures").iterdir())


def drop(tab, paths):
    with tab.rerun():
        tab.page.locator("input[type=file]").set_input_files(paths)


def click_table(tab, x, row):
    """The table is a canvas. Row -1 is its heading, and a negative x counts from the right."""
    box = tab.page.get_by_test_id("stDataFrame").bounding_box()
    tab.page.mouse.click(box["x"] + x % box["width"], box["y"] + 55 + 40 * row, delay=100)


def test_verdicts_equal_those_of_malcom_score(tab, pictures, tmp_path, monkeypatch, capsys):
    page = tab.open("try", pair="mnist").page
    drop(tab, pictures)
    card = page.locator(".verdict-card")
    expect(card).to_contain_text(NOISE)
    expect(card).to_contain_text(
        re.compile(r"Out of distribution.*more unusual than 99\.\d% of normal images")
    )
    expect(page.get_by_test_id("stAlert")).to_contain_text("Left out: cut.jpg is cut off")
    with page.expect_download() as started:
        page.get_by_role("button", name="CSV", exact=True).click()

    monkeypatch.setenv("MALCOM_CACHE", str(tab.server.cache))
    monkeypatch.chdir(pictures[0].parent)
    assert main(["fit", "mnist", "--out", str(tmp_path / "saved")]) == 0
    capsys.readouterr()
    assert main(["score", str(tmp_path / "saved"), *(path.name for path in pictures), "--csv"]) == 1
    ours, theirs = (
        list(csv.DictReader(io.StringIO(text)))
        for text in (started.value.path().read_text(encoding="utf-8"), capsys.readouterr().out)
    )
    *ours, broken = ours
    assert broken.pop("error").startswith("cut.jpg is cut off")
    assert broken == dict.fromkeys(theirs[0], "") | {"path": "cut.jpg"}
    assert [row.pop("error") for row in ours] == ["", ""]
    assert [row["path"] for row in ours] == [f"'{NOISE}", "één.png"]
    assert [row | {"score": pytest.approx(float(row["score"]))} for row in theirs] == [
        row | {"score": float(row["score"])} for row in ours
    ]


def test_a_sorted_row_leads_to_its_own_picture_in_inspect(tab, pictures):
    page = tab.open("try", pair="mnist").page
    drop(tab, pictures)
    click_table(tab, -222, row=-1)  # by score: the digit comes first
    expect(page.locator("[data-testid=glide-cell-1-0]")).to_have_text("één.png")
    click_table(tab, 120, row=0)
    expect(page.locator(".verdict-card")).to_contain_text(re.compile(r"één\.png.*Looks normal.*says 1,"))
    click_table(tab, -30, row=1)
    expect(page.locator(".st-key-verdict")).to_contain_text(NOISE, timeout=PATIENCE)
    tab.settle().go("Try an image")
    expect(page.get_by_text("2 pictures, 1 flagged")).to_be_visible()
    page.get_by_role("button", name="Clear").click()
    expect(page.get_by_text("What counts as normal here")).to_be_visible()


def test_a_broken_file_alone_can_be_cleared(tab, pictures):
    page = tab.open("try").page
    drop(tab, [path for path in pictures if path.name == "cut.jpg"])
    expect(page.get_by_text("0 pictures, 1 left out")).to_be_visible()
    assert download(tab, "CSV").splitlines()[1].startswith("cut.jpg,,,,,")
    tab.click(page.get_by_role("button", name="Clear"))
    expect(page.get_by_test_id("stAlert")).to_have_count(0)


def test_a_crop_that_drops_most_of_a_picture_is_mentioned(tab, tmp_path):
    Image.new("L", (280, 28)).save(tmp_path / "strip.png")
    drop(tab.open("try"), [tmp_path / "strip.png"])
    expect(tab.page.locator(".verdict-card")).to_contain_text(
        "Not seen: 90% of the picture, at the left and right."
    )


def test_inspect_lists_every_picture_and_a_reload_keeps_them(tab, tmp_path):
    for number in range(50):
        Image.new("L", (28, 28), 5 * number).save(tmp_path / f"grey {number:02}.png")
    page = tab.open("try").page
    drop(tab, sorted(tmp_path.glob("*.png")))
    tab.click(page.get_by_role("button", name="Open in Inspect"))
    tab.open("inspect", **tab.params | {"page": 1})
    expect(tab.thumbnails("images")).to_have_count(48)
    tab.click(page.get_by_role("button", name="Next images"))
    expect(tab.thumbnails("images")).to_have_count(2)
    tab.click(tab.thumbnails("images").first)
    headline = page.locator(".headline")
    expect(headline).to_contain_text("grey 48.png")
    before = headline.inner_text()
    page.reload()
    tab.settle()
    assert headline.inner_text() == before


def test_a_classroom_tries_pictures_but_fits_nothing(start_server, new_tab, pictures):
    with start_server(["mnist"], read_only=True) as server:
        tab = new_tab(server).open("your-model")
        expect(tab.page.get_by_text("it fits no new models")).to_be_visible()
        expect(tab.page.locator(".st-key-page").locator("input, button")).to_have_count(0)
        tab.go("Try an image")
        tab.page.get_by_role("button", name="Try some examples").click()
        expect(tab.page.get_by_text("6 pictures")).to_be_visible(timeout=PATIENCE)
        drop(tab.settle(), pictures[:1])
        expect(tab.page.get_by_text("7 pictures")).to_be_visible()
        tab.click(tab.page.get_by_text("Show why"))
        expect(tab.page.locator(".st-key-reasons")).to_contain_text(NOISE)
        expect(new_tab(server).open("try").page.locator(".verdict-card")).to_have_count(0)
