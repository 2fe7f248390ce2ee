"""The frame around the pages: links, long work, downloads, errors and the classroom."""

import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import streamlit
from playwright.sync_api import expect

ROOT = Path(__file__).parents[2]
TEXTS = [
    "*a* _b_ `c` [d](e) # f",
    "<b>g</b> &amp; $h$ \\i",
    ":red[j] :smile: :material/home: k -> l -- m",
    "www.n.org o@p.org",
    "timm:resnet18 http://q.org C:\\r --out <-> >= :streamlit: s::t",
]

# Replaces three pages, so that the shell is tested apart from them.
TEST_PAGES = f"""
import importlib, time
from pathlib import Path
import streamlit as st
from PIL import Image
from malcom_dashboard import jobs, navigation, registry, ui, uploads, url
from malcom import MalcomError
from malcom.data import downloads
from malcom.support.notes import warn
from malcom.support.paths import assets_folder

starts = []

def slow(report):
    starts.append(1)
    while not Path("finish").exists():
        report("Counting", 1, 2)
        time.sleep(0.05)
    warn("Mind *this*.")
    return len(starts)

def long_work():
    url.toggle("Nudge", "nudge")
    st.text(f"Started {{jobs.run('slow', 'Slow work', slow)}} time")

def own_things():
    if st.button("Add a pair"):
        navigation.go("inspect", pair=registry.add_own(assets_folder() / "fashion.toml"))
    if st.button("Add a picture"):
        Image.linear_gradient("L").save("cat.png")
        uploads.tray().add([("my *cat*.png", Path("cat.png").read_bytes())])
        navigation.go("inspect", set=uploads.SET, image=uploads.tray().drops[0].id(0))

def texts():
    for text in {TEXTS!r}:
        ui.caption(text)
    raise MalcomError("my_file_1.png is *cut off*.")

for name, render in dict(compare=long_work, your_data=own_things, learn=texts).items():
    importlib.import_module(f"malcom_dashboard.pages.{{name}}.page").render = render

def no_network(*_):
    raise OSError("no route")

assert downloads.fetch
downloads.fetch = no_network
"""


@pytest.fixture(scope="module")
def server(start_server):
    with start_server(prelude=TEST_PAGES) as running:
        yield running


def offered_pairs(tab):
    tab.page.get_by_role("combobox", name="Model and data").click()
    options = tab.page.get_by_test_id("stSelectboxVirtualDropdown").get_by_role("option")
    expect(options.first).to_be_visible()
    names = options.all_inner_texts()
    tab.page.keyboard.press("Escape")
    return names


def test_the_selection_survives_a_change_of_page_and_back_undoes_a_click(tab):
    tab.open(pair="mnist", image=3)
    tab.choose("Out-of-distribution", "Gaussian noise")
    selection = {"pair": "mnist", "ood": "Gaussian noise"}
    assert tab.params == selection
    tab.go("Your data")
    assert tab.params == selection and "/your-data?" in tab.page.url
    tab.go("Inspect")
    expect(tab.page.locator(".hero")).to_contain_text("Gaussian noise #")

    tab.choose("Out-of-distribution", "Uniform noise")
    with tab.rerun():
        tab.page.go_back()
    expect(tab.page.locator(".hero")).to_contain_text("Gaussian noise #")
    expect(tab.page.get_by_role("combobox", name="Out-of-distribution")).to_have_value(re.compile("Gaussian"))


def test_an_unknown_address_opens_inspect_on_the_same_pair(tab):
    tab.open("nowhere", pair="mnist")
    expect(tab.page.get_by_role("dialog")).to_contain_text("Page not found")
    expect(tab.page.locator(".page-title h1")).to_have_text("Inspect")
    assert tab.params == {"pair": "mnist"}


def test_one_job_serves_two_tabs_and_outlives_a_rerun(new_tab, server):
    tabs = new_tab(), new_tab()
    for tab in tabs:
        tab.page.goto(f"{server.url}/compare")
        expect(tab.page.get_by_test_id("stProgress")).to_contain_text("Slow work · Counting: 1 of 2")
    tabs[0].page.get_by_text("Nudge").click()
    expect(tabs[0].page).to_have_url(re.compile("nudge=1"))
    (server.log.parent / "finish").touch()
    for tab in tabs:
        expect(tab.page.get_by_text("Started 1 time")).to_be_visible()
        expect(tab.page.get_by_test_id("stAlert")).to_contain_text("Mind *this*.")


def test_text_stays_text_and_an_error_is_a_sentence(tab):
    tab.open("learn")
    captions = tab.page.locator(".st-key-page").get_by_test_id("stCaptionContainer")
    assert captions.all_inner_texts() == TEXTS
    expect(captions.locator("a")).to_have_count(0)
    expect(tab.page.get_by_test_id("stAlert")).to_contain_text("my_file_1.png is *cut off*.")


def test_a_visitors_pair_and_picture_are_theirs_alone(tab, new_tab):
    shared = offered_pairs(tab.open("your-data"))
    tab.click(tab.page.get_by_role("button", name="Add a pair"))
    assert tab.params["pair"].startswith("own-") and len(offered_pairs(tab)) == len(shared) + 1

    tab.go("Your data")
    tab.click(tab.page.get_by_role("button", name="Add a picture"))
    expect(tab.page.locator(".hero")).to_contain_text(re.compile(r"^my \*cat\*\.png.+flags it"))

    other = new_tab().open(set="uploads", image=tab.params["image"])
    assert offered_pairs(other) == shared
    expect(other.page.locator(".hero")).not_to_contain_text("cat")


def test_a_download_waits_for_a_click_and_its_failure_spares_the_other_pairs(tab):
    tab.open(pair="cifar10")
    expect(tab.page.get_by_test_id("stAlert")).to_contain_text("CIFAR-10 (170 MB)")
    tab.click(tab.page.get_by_role("button", name="Download 403 MB"))
    expect(tab.page.get_by_test_id("stAlert").last).to_contain_text(re.compile("no route.+MALCOM_DATA"))
    tab.choose("Model and data", "Fashion-MNIST · ResNet-8")
    expect(tab.page.locator(".hero")).to_be_visible()


def test_a_classroom_offers_what_is_prepared_and_starts_no_long_work(start_server, new_tab):
    with start_server(["mnist"], prelude=TEST_PAGES, read_only=True) as classroom:
        tab = new_tab(classroom).open(ood="Gaussian noise", ref=5, preview=7)
        names = offered_pairs(tab)
        assert names[0].startswith("MNIST") and not any("CIFAR" in name for name in names)
        expect(tab.page.get_by_role("button", name="Adopt and refit").first).to_be_disabled()
        expect(tab.page.get_by_text("reference in this link cannot be used")).to_be_visible()
        tab.go("Compare")
        expect(tab.page.get_by_test_id("stAlert")).to_contain_text("read-only")


def test_streamlit_run_works_from_any_folder_with_the_same_settings(server, new_tab, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "streamlit", "run", ROOT / "dashboard" / "app.py"]
    log, libraries = tmp_path / "log.txt", str(Path(streamlit.__file__).parents[1])
    with log.open("w") as output:
        process = subprocess.Popen(
            [*command, f"--server.port={port}", "--server.headless=true"],
            cwd=tmp_path,
            env=os.environ
            | {"MALCOM_CACHE": str(server.cache), "PYTHONPATH": libraries, "PYTHONUNBUFFERED": "1"},
            stdout=output,
            stderr=output,
        )
    try:
        deadline = time.monotonic() + 120
        while f"URL: http://127.0.0.1:{port}" not in log.read_text():
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        tab = new_tab(SimpleNamespace(url=f"http://127.0.0.1:{port}", log=log), color_scheme="dark").open()
        expect(tab.page.locator(".hero")).to_contain_text("flags it")
        expect(tab.page.get_by_test_id("stApp")).to_have_css("background-color", "rgb(18, 20, 27)")
        expect(tab.page.get_by_text("Deploy")).to_have_count(0)
    finally:
        process.kill()
        process.wait()
