"""From the form to a fitted pair, on one's own machine and on a shared one."""

import re
import shlex
import shutil

import pytest
from playwright.sync_api import expect

import malcom
from malcom.cli import main
from tests.browser.conftest import PATIENCE
from tests.dashboard.own_files import write_own_files

# The pages' own test of "beyond loopback" answers yes, while the server stays on loopback.
AS_IF_EXPOSED = "from malcom_dashboard import server; server.is_loopback = lambda address: False"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return write_own_files(tmp_path_factory.mktemp("home"))


def name_architecture(tab, name):
    box = tab.page.get_by_role("combobox", name="Architecture")
    if not box.is_visible():
        tab.click(tab.page.get_by_text("Optional: your own network"))
    box.click()
    box.fill(name)
    tab.page.get_by_role("option", name=f"Add: {name}").click()


def choose_mnist_preprocessing(tab):
    tab.page.get_by_role("combobox", name="Preprocessing").click()
    tab.page.get_by_role("option", name="MNIST", exact=True).click()
    expect(tab.page.get_by_text("mean 0.1307")).to_be_visible()


def type_in(tab, label, text):
    tab.page.get_by_role("textbox", name=label).fill(str(text))


def upload(tab, source, paths):
    box = tab.page.locator(f".st-key-source-{source}")
    expect(box.locator("input[type=file]")).to_have_count(1)  # not the last run's, which may linger
    box.locator("input[type=file]").set_input_files(paths)
    last = paths[-1] if isinstance(paths, list) else paths
    expect(box.locator("[class*=st-key-uploaded-]")).to_contain_text(last.name, timeout=PATIENCE)
    tab.settle()


def press(tab, button, until):
    tab.page.get_by_role("button", name=button).last.click()
    expect(tab.page.get_by_text(until).first).to_be_visible(timeout=PATIENCE)
    tab.settle()


def check_new_images(tab):
    """The checkpoint has the classes of the images, so the page asks about them."""
    press(tab, "Check", until="Was the network trained on these images?")
    press(tab, "No, it never saw them", until="It should take about")


def download(tab, button, folder):
    with tab.page.expect_download() as started:
        tab.page.get_by_role("button", name=button).click()
    started.value.save_as(path := folder / started.value.suggested_filename)
    return path


def test_a_shared_server_takes_uploads_and_keeps_them_private(start_server, new_tab, home, tmp_path):
    scratch, mine = tmp_path / "tmp", shutil.copytree(home, tmp_path / "mine")
    scratch.mkdir()
    (mine / "digits/3/cut.png").write_bytes(b"\x89PNG")
    with start_server(prelude=AS_IF_EXPOSED, env={"TMPDIR": str(scratch)}) as server:
        owner = new_tab(server)
        owner.context.clear_cookies()
        assert owner.page.goto(server.url).status == 403
        owner.page.goto(server.link)
        assert "token" not in owner.params
        owner.open("your-data")
        expect(owner.page.get_by_role("radio", name="Path")).to_have_count(0)
        name_architecture(owner, "resnet-8")
        choose_mnist_preprocessing(owner)
        upload(owner, "weights", mine / "best.pt")
        owner.page.locator(".st-key-source-train").get_by_role("radio", name="Upload a folder").click()
        expect(owner.page.locator(".st-key-own-train-folder")).to_be_visible()
        upload(owner, "train", mine / "digits")
        check_new_images(owner)
        press(owner, "Fit the detector", until="is ready")
        shown = owner.page.locator("body").text_content()
        assert "digits/3/cut.png" in shown and str(scratch) not in shown
        assert list(scratch.rglob("best.pt"))
        saved, pair_file = (download(owner, button, mine) for button in ("Detector (", "Pair file"))

        assert not (server.log.parent / "data").exists()
        expect(owner.open("your-data", **owner.params).page.get_by_text("is ready")).to_be_visible()

        other = new_tab(server).open("your-data", **owner.params)
        assert "digits" not in other.page.locator("body").text_content()
        other.click(other.page.get_by_role("radio", name="I have a pair file"))
        upload(other, "pair", [pair_file, mine / "best.pt"])
        press(other, "Check", until="names digits, which is not among the uploads")
        upload(other, "pair", mine / "digits.zip")
        press(other, "Check", until="It should take about")
    assert not list(scratch.glob("malcom-uploads-*"))
    assert b"malcom-uploads" not in saved.read_bytes() + pair_file.read_bytes()
    assert malcom.load(saved).score_files(next((mine / "pictures").glob("=*"))).ood.tolist() == [True]


# Holds every fit back for as long as the file `hold` exists.
HELD_FITS = """
import time
from pathlib import Path
from malcom_dashboard.pages.your_data.compute import drafts

def held(draft, report, fit=drafts.fit):
    while Path("hold").exists():
        report("Held", 1, 4)
        time.sleep(0.05)
    return fit(draft, report)

drafts.fit = held
"""


def upload_and_check(tab, home):
    tab.open("your-data")
    name_architecture(tab, "resnet-8")
    choose_mnist_preprocessing(tab)
    for source, name in (("weights", "best.pt"), ("train", "digits.zip")):
        if (way := tab.page.locator(f".st-key-source-{source}").get_by_role("radio", name="file")).count():
            way.click()
        upload(tab, source, home / name)
    check_new_images(tab)


def verdict(tab, picture):
    """The card's text, with its score and p-value."""
    tab.go_to_new_pictures()
    with tab.rerun():
        tab.page.locator("input[type=file]").set_input_files(picture)
    return tab.page.locator(".st-key-card").inner_text()


def test_a_fit_outlives_a_closed_tab_and_its_pair_a_killed_server(start_server, new_tab, home, tmp_path):
    data, picture = tmp_path / "my data", home / "pictures" / "één.png"
    env = {"MALCOM_DATA": str(data), "TMPDIR": str(tmp_path / "tmp")}
    (tmp_path / "tmp").mkdir()
    with start_server(env=env, prelude=HELD_FITS) as server:
        (hold := server.log.parent / "hold").touch()
        tab = new_tab(server)
        page, corner = tab.page, tab.page.locator(".st-key-job-corner")
        upload_and_check(tab, home)
        page.get_by_role("button", name="Fit the detector").click()
        corner.get_by_role("button", name="Stop").click()
        expect(page.get_by_role("button", name="Fit the detector")).to_be_enabled()
        expect(corner.get_by_text("Fitting")).to_have_count(0)

        page.get_by_role("button", name="Fit the detector").click()
        expect(corner).to_contain_text("Held: 1 of 4")
        page.reload()
        expect(corner).to_contain_text("Held: 1 of 4")
        wide = page.viewport_size
        page.set_viewport_size({"width": 390, "height": 844})
        page.wait_for_timeout(500)
        content = page.locator(".st-key-page").bounding_box()
        assert corner.bounding_box()["y"] >= content["y"] + content["height"]
        page.set_viewport_size(wide)
        page.reload()
        page.get_by_text("Bring your images").click()
        page.get_by_text("Optional: test images").click()
        type_in(tab, "in the picker", "Typed late")
        page.keyboard.press("Tab")
        page.wait_for_timeout(500)
        tab.go("Video")
        expect(corner).to_contain_text(re.compile("Fitting digits · resnet-8.*Held: 1 of 4.*Stop"))

        page.goto("about:blank")
        assert not list(data.glob("pairs/*/pair.toml"))
        hold.unlink()
        tab._wait_until(lambda: list(data.glob("pairs/typed-late-*/pair.toml")))
        tab.open("video")
        expect(corner).to_contain_text("Done")
        corner.get_by_role("link", name="Show").click()
        expect(page.get_by_text("Typed late is ready")).to_be_visible(timeout=PATIENCE)
        tab.settle()
        expect(corner.get_by_text("Done")).to_have_count(0)

        if not page.get_by_role("combobox", name="Architecture").is_visible():
            tab.click(page.get_by_text("Bring other images"))
        expect(page.get_by_role("combobox", name="Architecture")).to_have_value("resnet-8")
        expect(page.locator(".st-key-source-train")).to_contain_text("digits.zip")
        name_architecture(tab, "resnet-14")
        expect(page.get_by_role("textbox", name="in the picker", include_hidden=True)).to_have_value("")
        press(tab, "Check", until="resnet-14 ")
        tab.go("Video")
        tab.go("Your data")
        expect(page.get_by_role("alert")).to_contain_text("best.pt")
        expect(page.locator(".own-step.ahead")).to_have_count(2)
        expect(page.get_by_text("Typed late is ready")).to_be_visible()

        command = shlex.split(page.locator(".st-key-halves-ready code").last.inner_text())
        before = verdict(tab, picture)
        assert "more unusual than" in before
        tab.check()
        tab.page.goto("about:blank")
        server.process.kill()
        server.process.join()
    shutil.rmtree(tmp_path / "tmp")
    (tmp_path / "tmp").mkdir()

    with start_server(env=env) as server:
        tab = new_tab(server).open("collection", view="new")
        page = tab.page
        tab.choose("Model and data", "Typed late")
        assert verdict(tab, picture) == before
        assert command[:2] == ["malcom", "fit"] and main([*command[1:4], str(tmp_path / "out")]) == 0
        assert len(malcom.load(tmp_path / "out").score_files(picture)) == 1

        tab.go("Your data")
        tab.click(page.get_by_role("button", name="Rename"))
        type_in(tab, "New name", "My *digits*")
        press(tab, "Save the name", until="My *digits* is ready")
        expect(page.get_by_role("combobox", name="Model and data")).to_have_value("My *digits*")
        assert malcom.open_pair(command[2]).name == "My *digits*"

        tab.click(page.get_by_role("button", name="Remove"))
        assert list(data.rglob("best.pt"))
        tab.click(page.get_by_role("button", name="Remove for good"))
        expect(page.locator(".st-key-own-pairs")).to_have_count(0)
        assert "pair" not in tab.params
        assert [path.name for path in (data / "pairs").iterdir()] in ([], [".lock"])


def test_a_pair_from_paths_survives_a_failed_fit_and_a_folder_that_changes_and_moves(
    start_server, new_tab, home, tmp_path
):
    mine = shutil.copytree(home, tmp_path / "mine")
    with start_server() as server:
        tab = new_tab(server).open("your-data")
        page = tab.page
        press(tab, "Check", until="Add your normal images")
        name_architecture(tab, "resnet-8")
        choose_mnist_preprocessing(tab)
        type_in(tab, "Checkpoint", mine / "best.pt")
        type_in(tab, "Good or normal images", mine / "digits")
        press(tab, "Check", until="Was the network trained on these images?")
        expect(page.locator(".own-sample img")).to_have_count(12)
        expect(page.locator(".own-facts")).to_contain_text("Accuracy on 160 images")
        expect(page.locator(".st-key-counts table")).to_contain_text(
            re.compile(r"digits.+normal \(train\)160")
        )
        press(tab, "Yes, it was trained", until="Verdicts need at least 38")
        tab.click(page.get_by_role("button", name="Add test images"))
        type_in(tab, "Test images", mine / "held")
        press(tab, "Check", until="It should take about")

        page.get_by_role("combobox", name="Layers whose").click()
        page.keyboard.type("layer2.0.conv1")
        tab.click(page.get_by_role("option", name="layer2.0.conv1").first)
        page.keyboard.press("Escape")
        tab.go("Video")
        tab.go("Your data")
        expect(page.locator(".st-key-own-choices")).to_contain_text("layer2.0.conv1")

        (mine / "digits").rename(mine / "away")
        press(tab, "Fit the detector", until="The fit failed")
        expect(page.locator(".st-key-step-2").get_by_role("alert")).to_contain_text("does not exist")
        expect(page.get_by_text("Fitting digits")).to_have_count(0)
        (mine / "away").rename(mine / "digits")
        press(tab, "Try again", until="is ready")
        expect(page.get_by_text("95% interval")).to_be_visible()
        assert "layer2.0.conv1" in next(server.log.parent.glob("data/pairs/*/pair.toml")).read_text()

        (mine / "digits").rename(mine / "away")
        tab.visit("collection", pair=tab.params["pair"], view="new")
        expect(page.get_by_role("alert")).to_contain_text(f"{mine / 'digits'} is missing")
        with tab.rerun():
            page.locator("input[type=file]").set_input_files(next((mine / "pictures").glob("=*")))
        expect(page.locator(".st-key-page table")).to_contain_text("Out of distribution")
        expect(page.get_by_text("Judged by MALCOM fused, at 5% false alarms")).to_be_visible()
        type_in(tab, "Where is digits now?", mine / "pictures")
        press(tab, "Use this path", until="These are not the fitted images")
        type_in(tab, "Where is digits now?", mine / "away")
        press(tab, "Use this path", until="What counts as normal here")

        next((mine / "away/7").iterdir()).unlink()
        tab.go("Your data")
        expect(page.get_by_role("alert")).to_contain_text("has changed since the fit")
        expect(page.get_by_text("is ready")).to_have_count(0)
        press(tab, "Refit", until="is ready")
