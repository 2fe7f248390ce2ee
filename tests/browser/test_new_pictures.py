"""Collection, What is new: pictures in, verdicts out."""

import csv
import io
import re

import pytest
from PIL import Image
from playwright.sync_api import expect

from malcom.cli import main
from tests.browser.conftest import PATIENCE
from tests.browser.results import download, table
from tests.dashboard.own_files import write_own_files

NOISE = "=a _noise_ [b] &amp;.jpg"


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    return sorted((write_own_files(tmp_path_factory.mktemp("home")) / "pictures").iterdir())


def drop(tab, paths):
    with tab.rerun():
        tab.page.locator("input[type=file]").set_input_files(paths)


def test_verdicts_equal_those_of_malcom_score_and_a_row_leads_to_its_reasons(
    tab, pictures, tmp_path, monkeypatch, capsys
):
    page = tab.open("collection", view="new", pair="mnist").page
    drop(tab, pictures)
    card = page.locator(".verdict-card")
    expect(card).to_contain_text(NOISE)
    expect(card).to_contain_text(
        re.compile(r"Out of distribution.*more unusual than 99\.\d% of normal images")
    )
    expect(page.get_by_role("alert")).to_contain_text("Left out: cut.jpg is cut off")
    saved = download(tab, "CSV")

    monkeypatch.setenv("MALCOM_CACHE", str(tab.server.cache))
    monkeypatch.chdir(pictures[0].parent)
    assert main(["fit", "mnist", "--out", str(tmp_path / "saved")]) == 0
    capsys.readouterr()
    assert main(["score", str(tmp_path / "saved"), *(path.name for path in pictures), "--csv"]) == 1
    ours, theirs = (list(csv.DictReader(io.StringIO(text))) for text in (saved, capsys.readouterr().out))
    *ours, broken = ours
    assert broken.pop("error").startswith("cut.jpg is cut off")
    assert broken == dict.fromkeys(theirs[0], "") | {"path": "cut.jpg"}
    assert [row.pop("error") for row in ours] == ["", ""]
    assert [row["path"] for row in ours] == [f"'{NOISE}", "één.png"]
    assert [row | {"score": pytest.approx(float(row["score"]))} for row in theirs] == [
        row | {"score": float(row["score"])} for row in ours
    ]

    assert list(table(tab, "pictures")) == [NOISE, "één.png"]
    tab.click(page.get_by_role("button", name="Score"))
    assert list(table(tab, "pictures")) == ["één.png", NOISE]
    tab.click(page.get_by_role("button", name="één.png"))
    expect(card).to_contain_text(re.compile(r"één\.png.*Looks normal.*says 1,"))
    tab.click(page.get_by_role("link", name="Show why"))
    expect(page.locator(".hero")).to_contain_text("één.png")
    assert tab.params["view"] == "why"
    tab.visit("collection", view="new", pair="mnist")
    expect(page.get_by_text("2 pictures, 1 flagged")).to_be_visible()


def test_a_broken_file_alone_can_be_cleared_and_a_crop_is_mentioned(tab, pictures, tmp_path):
    page = tab.open("collection", view="new").page
    drop(tab, [path for path in pictures if path.name == "cut.jpg"])
    expect(page.get_by_text("0 pictures, 1 left out")).to_be_visible()
    assert download(tab, "CSV").splitlines()[1].startswith("cut.jpg,,,,,")
    tab.click(page.get_by_role("button", name="Clear"))
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(page.get_by_text("What counts as normal here")).to_be_visible()

    Image.new("L", (280, 28)).save(tmp_path / "strip.png")
    drop(tab, [tmp_path / "strip.png"])
    expect(page.locator(".verdict-card")).to_contain_text(
        "Not seen: 90% of the picture, at the left and right."
    )


def test_every_picture_is_listed_here_and_in_inspect_and_a_reload_keeps_them(tab, tmp_path):
    for number in range(50):
        Image.new("L", (28, 28), 5 * number).save(tmp_path / f"grey {number:02}.png")
    page = tab.open("collection", view="new", sort="path").page
    drop(tab, sorted(tmp_path.glob("*.png")))
    tab.click(page.get_by_role("button", name="Next"))
    assert list(table(tab, "pictures")) == [f"grey {number:02}.png" for number in range(8, 16)]
    tab.click(page.get_by_role("link", name="Open in Inspect"))
    tab.open("inspect", **tab.params | {"menu": "image", "page": 2})
    tab.click(tab.thumbnails("images").last)
    expect(page.locator(".hero")).to_contain_text(f"grey {tab.params['image'].partition('-')[2]}.png")


def test_a_classroom_tries_pictures_but_fits_nothing(start_server, new_tab, pictures):
    with start_server(["mnist"], read_only=True) as server:
        tab = new_tab(server).open("your-data")
        expect(tab.page.get_by_text("it fits no new models")).to_be_visible()
        expect(tab.page.locator(".st-key-page").locator("input, button")).to_have_count(0)
        tab.click(tab.page.get_by_role("link", name="Try your pictures"))
        tab.page.get_by_role("button", name="Try some examples").click()
        expect(tab.page.get_by_text("6 pictures")).to_be_visible(timeout=PATIENCE)
        drop(tab.settle(), pictures[:1])
        expect(tab.page.get_by_text("7 pictures")).to_be_visible()
        expect(tab.page.locator(".verdict-card")).to_contain_text(NOISE)
        expect(tab.page.get_by_role("button", name="Saved detector")).to_have_count(0)
        other = new_tab(server).open("collection", view="new")
        expect(other.page.locator(".verdict-card")).to_have_count(0)
