"""From the form to a fitted pair, on one's own machine and on a shared one."""

import shutil

import pytest
from playwright.sync_api import expect

import malcom
from tests.browser.conftest import PATIENCE
from tests.dashboard.own_files import write_own_files

# The pages' own test of "beyond loopback" answers yes, while the server stays on loopback.
AS_IF_EXPOSED = "import dashboard.server; dashboard.server.is_loopback = lambda address: False"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return write_own_files(tmp_path_factory.mktemp("home"))


def name_architecture(tab, name):
    box = tab.page.get_by_role("combobox", name="Architecture")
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
    with tab.page.expect_response(lambda response: "upload_file" in response.url):
        box.locator("input[type=file]").set_input_files(paths)
    expect(box.get_by_role("button", name="Cancel upload")).to_have_count(0, timeout=PATIENCE)


def press(tab, button, until):
    tab.page.get_by_role("button", name=button).last.click()
    expect(tab.page.get_by_text(until).first).to_be_visible(timeout=PATIENCE)
    tab.settle()


def download(tab, button, folder):
    with tab.page.expect_download() as started:
        tab.page.get_by_role("button", name=button).click()
    started.value.save_as(path := folder / started.value.suggested_filename)
    return path


def test_from_typed_paths_to_a_verdict(tab, home):
    page = tab.open("your-model").page
    press(tab, "Check", until="Choose an architecture")
    name_architecture(tab, "net.py:build")
    choose_mnist_preprocessing(tab)
    type_in(tab, "Checkpoint", home / "best.pt")
    type_in(tab, "Training images", home / "digits")
    press(tab, "Check", until="is Python code")
    name_architecture(tab, "resnet-8")
    press(tab, "Check", until="It should take about")
    expect(page.locator(".own-sample img")).to_have_count(12)
    expect(page.locator(".own-facts")).to_contain_text("Accuracy on 20 images")
    expect(page.locator(".own-notes")).to_contain_text("40 of the training images are held out")

    page.get_by_role("combobox", name="Taps").click()
    page.keyboard.type("layer2.0.conv1")
    tab.click(page.get_by_role("option", name="layer2.0.conv1").first)
    page.keyboard.press("Escape")
    tab.go("Try an image")
    page.get_by_role("link", name="Use your own network").click()
    expect(page.locator(".st-key-own-choices")).to_contain_text("layer2.0.conv1")
    press(tab, "Fit the detector", until="digits · resnet-8 is ready")

    tab.open("your-model", **tab.params)  # a reload
    press(tab, "Try an image", until="What counts as normal here")
    with tab.rerun():
        page.locator("input[type=file]").set_input_files(next((home / "pictures").glob("=*")))
    expect(page.locator(".verdict-card")).to_contain_text("Out of distribution")
    press(tab, "Open in Inspect", until="Layer and channel")
    page.get_by_role("combobox", name="Layer and channel").click()
    expect(page.get_by_role("option", name="layer2.0.conv1")).to_be_visible()


def test_a_shared_server_takes_uploads_and_keeps_them_private(start_server, new_tab, home, tmp_path):
    scratch, mine = tmp_path / "tmp", shutil.copytree(home, tmp_path / "mine")
    scratch.mkdir()
    (mine / "digits/3/cut.png").write_bytes(b"\x89PNG")
    with start_server(prelude=AS_IF_EXPOSED, env={"TMPDIR": str(scratch)}) as server:
        owner = new_tab(server).open("your-model")
        expect(owner.page.get_by_role("radio", name="Path")).to_have_count(0)
        name_architecture(owner, "resnet-8")
        choose_mnist_preprocessing(owner)
        upload(owner, "weights", mine / "best.pt")
        owner.page.get_by_role("radio", name="Upload a folder").first.click()
        expect(owner.page.locator(".st-key-own-train-folder")).to_be_visible()
        upload(owner, "train", mine / "digits")
        press(owner, "Check", until="It should take about")
        press(owner, "Fit the detector", until="is ready")
        shown = owner.page.locator("body").text_content().replace("\u2060", "")
        assert "digits/3/cut.png" in shown and str(scratch) not in shown
        assert list(scratch.rglob("best.pt"))
        saved, pair_file = (download(owner, button, mine) for button in ("Detector (", "Pair file"))

        other = new_tab(server).open("your-model", **owner.params)
        assert "digits" not in other.page.locator("body").text_content()
        other.page.get_by_role("radio", name="I have a pair file").click()
        upload(other, "pair", [pair_file, mine / "best.pt"])
        press(other, "Check", until="names digits, which is not among the uploads")
        upload(other, "pair", mine / "digits.zip")
        press(other, "Check", until="It should take about")
    assert not list(scratch.glob("malcom-uploads-*"))
    assert b"malcom-uploads" not in saved.read_bytes() + pair_file.read_bytes()
    assert malcom.load(saved).score_files(next((mine / "pictures").glob("=*"))).ood.tolist() == [True]
