"""Collection: from a folder to its map, its marks and its cleaned list."""

import csv
import io
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

import malcom
from malcom.support.text import csv_cells
from tests.browser.results import button, download
from tests.dashboard.own_files import write_digits

# In place of the pretrained backbone, which would have to be fetched.
BACKBONE = """
from malcom.networks.loading import load_model
from malcom.support.paths import assets_folder

def build():
    weights = assets_folder() / "weights" / "mnist.safetensors"
    return load_model("resnet-8", weights, folder=weights.parent, allow_code=False).model
"""
PRELUDE = """
from malcom.pairs import bare
bare.DEFAULT_BACKBONE, bare.BACKBONE_SETTINGS = {architecture!r}, dict(size=28, mean=[0.131], std=[0.308])
"""


@pytest.fixture(scope="module")
def prelude(tmp_path_factory):
    (code := tmp_path_factory.mktemp("backbone") / "backbone.py").write_text(BACKBONE)
    return PRELUDE.format(architecture=f"{code}:build")


@pytest.fixture(scope="module")
def server(start_server, prelude):
    with start_server(prelude=prelude) as running:
        yield running


def lasso(tab, left, right):
    """Around a strip of the map, between two shares of its width."""
    box, mouse = tab.page.locator(".map[aria-busy=false] canvas").first.bounding_box(), tab.page.mouse
    corners = [(right, 0.99), (left, 0.99), (left, 0.01), (right, 0.01)]
    with tab.rerun():
        for place, (x, y) in enumerate(corners):
            mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
            if not place:
                mouse.down()
        mouse.up()


def drag_in(tab, path):
    """As from a file manager, onto the page's title."""
    session, data = (
        tab.context.new_cdp_session(tab.page),
        {"items": [], "files": [str(path)], "dragOperationsMask": 1},
    )
    with tab.rerun():
        for kind in ("dragEnter", "dragOver", "drop"):
            session.send("Input.dispatchDragEvent", {"type": kind, "x": 700, "y": 30, "data": data})


def read_list(tab, label):
    """By its headings, as a spreadsheet shows it."""
    header, *rows = map(csv_cells, download(tab, label).removeprefix("\ufeff").splitlines())
    return [dict(zip(header, row, strict=True)) for row in rows]


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_marks_from_a_lasso_outlast_the_server_and_shape_the_cleaned_list(
    start_server, prelude, new_tab, tmp_path
):
    folder = write_digits(tmp_path / "home" / "digits", "mnist-train", 160)
    options, before = (
        {"prelude": prelude, "env": {"MALCOM_DATA": str(tmp_path / "data")}},
        contents(folder.parent),
    )
    with start_server([folder], **options) as server:
        assert server.link.endswith("/collection")
        page = (tab := new_tab(server).open("collection")).page
        expect(page.locator(".headline")).to_contain_text("digits: 160 images in 8 classes.")
        lasso(tab, 0.5, 0.99)
        chosen = {row["path"] for row in read_list(tab, "List")}
        assert 10 < len(chosen) < 150
        expect(page.get_by_text(f"In the lasso: {len(chosen)} images")).to_be_visible()
        for label in ("Ignored", "Normal"):
            tab.click(button(tab, label))
        expect(tab.thumbnails("grid").first).to_contain_text("normal")
        tab.click(page.get_by_role("button", name="Undo"))
        expect(tab.thumbnails("grid").first).to_contain_text("ignored")
        view = tab.params
        page.goto("about:blank")

    with start_server([folder], **options) as server:
        page = (tab := new_tab(server).open("collection", **view)).page
        expect(page.get_by_text(f"In the lasso: {len(chosen)} images")).to_be_visible()
        expect(page.locator(".headline")).to_contain_text(f"Marked so far: {len(chosen)}.")
        tab.click(button(tab, "Corrections"))
        kept = {row["path"] for row in read_list(tab, "Findings") if row["keep"].lower() == "true"}
        cleaned = read_list(tab, "Cleaned list")
        assert cleaned and {row["path"] for row in cleaned} == kept - chosen
        assert all(Path(row["path"]).parent == folder / row["label"] for row in cleaned)
        page.goto("about:blank")
    (marks,) = (tmp_path / "data").rglob("*.csv")
    assert {
        row["path"]: row["mark"] for row in csv.DictReader(io.StringIO(marks.read_text()))
    } == dict.fromkeys(chosen, "ignored")
    assert contents(folder.parent) == before


def test_a_dropped_folder_keeps_its_classes_and_its_names_stay_text(tab, tmp_path):
    digits, folder = write_digits(tmp_path / "digits", "mnist-train", 240), tmp_path / "<i>ünï"
    for digit, name in {"0": "<b>", "1": "=1+1", "2": "*a* [b](c)"}.items():
        shutil.copytree(digits / digit, folder / name)
    original, stray = min((digits / "0").iterdir()), "<img src=x>" + "long" * 30 + ".png"
    shutil.copy(original, folder / "=1+1" / stray)
    page = tab.open("collection", view="marks", pair="mnist").page
    drag_in(tab, folder)
    expect(page.locator(".headline")).to_contain_text("<i>ünï")
    expect(page.locator(".legend .entry")).to_contain_text(["*a* [b](c)", "<b>", "=1+1"])

    tab.click(button(tab, "Findings"))
    finding = page.locator("[class*=st-key-finding-]").filter(has=page.get_by_alt_text(stray)).first
    expect(finding).to_contain_text("<b>")
    tab.click(finding.get_by_role("button", name="Show on the map"))
    name = page.locator(".image-card .name").inner_text()
    nearest = tab.thumbnails("nearest").first.get_attribute("title")
    assert {name, nearest} == {f"<b>/{original.name}", f"=1+1/{stray}"}
    tab.choose("Mark as the class", "=1+1")
    expect(page.locator(".image-card")).to_contain_text("Marked as =1+1")
    assert not page.locator(".st-key-page img[src=x]").count()

    tab.click(button(tab, "Corrections"))
    assert ",=1+1" not in download(tab, "Cleaned list")  # a spreadsheet would compute it
    labels = {row["path"]: row["label"] for row in read_list(tab, "Cleaned list")}
    assert set(labels.values()) == {"<b>", "=1+1", "*a* [b](c)"}
    assert labels[f"./{folder.name}/{name}"] == "=1+1" and all((tmp_path / path).exists() for path in labels)
    tab.click(tab.thumbnails("of-0").first)
    page.get_by_role("button", name="Open in Inspect").click()
    expect(page.locator(".hero")).to_be_visible(timeout=60_000)
    tab.settle()


def test_a_saved_detector_groups_a_chosen_folders_flagged_pictures(tab, tmp_path, monkeypatch):
    monkeypatch.setenv("MALCOM_CACHE", str(tab.server.cache))
    detector = malcom.open_pair("mnist", fit_size=200, limit=50).detector("mahalanobis")
    detector.save(tmp_path / "mine.safetensors")
    write_digits(tmp_path / "new" / "clothes", "fashion-test", 20)
    write_digits(tmp_path / "new" / "digits", "mnist-test", 20)
    flagged = detector.score_files(tmp_path / "new")["ood"].sum()

    page = tab.open("collection", view="new").page
    page.get_by_role("button", name="Saved detector").click()
    with tab.rerun():
        page.locator("input[type=file]").last.set_input_files(tmp_path / "mine.safetensors")
    page.keyboard.press("Escape")
    with tab.rerun(), page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="a folder").click()
        chooser.value.set_files(tmp_path / "new")
    expect(page.get_by_text(f"40 pictures, {flagged} flagged by Mahalanobis")).to_be_visible()
    counts = page.locator(".st-key-kinds p").all_inner_texts()
    assert sum(int(text.split()[-2]) for text in counts) == flagged >= 20
    expect(page.locator(".st-key-list")).to_contain_text("Page 1 of 5")
    page.locator(".map").scroll_into_view_if_needed()
    lasso(tab, 0.7, 0.99)
    expect(page.locator(".st-key-list")).not_to_contain_text("Page 1 of 5")
