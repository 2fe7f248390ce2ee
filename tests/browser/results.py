"""Reading Compare as a visitor does, and the core to check them against."""

import shutil
from contextlib import contextmanager

import numpy as np

import malcom
from malcom.support.paths import assets_folder

READ_TRACES = """(plot) => plot._fullData.map(
  (trace) => ({ name: trace.name, x: Array.from(trace.x ?? []), y: Array.from(trace.y ?? []) }))"""
READ_ROWS = """(rows) => rows.map(
  (row) => [...row.cells].map((cell) => cell.querySelector(".words > *, b, .badge").textContent))"""


def traces(tab, key):
    """What Plotly has drawn, by name: (x, y)."""
    plot = tab.page.locator(f".st-key-{key} .js-plotly-plot")
    plot.locator(".trace").first.wait_for(state="attached")
    return {each["name"]: (np.array(each["x"]), np.array(each["y"])) for each in plot.evaluate(READ_TRACES)}


def area(x, y):
    return np.diff(x) @ (y[1:] + y[:-1]) / 2


def table(tab, key):
    """Each row's cells without their notes, by its first cell."""
    rows = tab.page.locator(f".st-key-{key} tbody tr")
    rows.first.wait_for()
    cells = rows.evaluate_all(READ_ROWS)
    return {row[0]: row[1:] for row in cells}


@contextmanager
def menu(tab, name):
    """Keep a popover open."""
    tab.page.get_by_role("button", name=name).first.click()
    yield
    tab.page.keyboard.press("Escape")


def button(tab, name):
    return tab.page.get_by_role("button", name=name, exact=True).or_(
        tab.page.get_by_role("radio", name=name, exact=True)
    )


def download(tab, label):
    with tab.page.expect_download() as started:
        tab.page.get_by_role("button", name=label).press("Enter")
    return started.value.path().read_text(encoding="utf-8")


def upload(tab, text):
    with menu(tab, "Add your own scores"), tab.rerun():
        file = {"name": "mine.csv", "mimeType": "text/csv", "buffer": text.encode()}
        tab.page.locator("input[type=file]").set_input_files(file)


def percent(share):
    return f"{100 * share:.1f}"


def core_pair(server, monkeypatch):
    """The default pair, on the tables that the server has cached."""
    monkeypatch.setenv("MALCOM_CACHE", str(server.cache))
    return malcom.open_pair("fashion")


def small_pair_file(folder):
    """The default network on a few of its images, with one OOD set that cannot be read."""
    assets = assets_folder()
    for name, count in ("train", 600), ("test", 240), ("unseen", 100):
        with np.load(assets / "images" / f"fashion-{name}.npz") as arrays:
            rows = np.random.default_rng(0).permutation(len(arrays["images"]))[:count]
            few = {key: arrays[key] if key == "classes" else arrays[key][rows] for key in arrays}
        np.savez(folder / f"{name}.npz", **few)
    (folder / "broken.npz").write_text("not an archive")
    shutil.copy(assets / "weights" / "fashion.safetensors", folder)
    (folder / "small.toml").write_text(
        '[model]\narchitecture = "resnet-8"\nweights = "fashion.safetensors"\nsize = 28\nmean = 0.286\n'
        'std = 0.353\n[data]\ntrain = "train.npz"\ntest = "test.npz"\n'
        '[data.near]\n"<i>Unseen</i>" = "unseen.npz"\n[data.far]\nBroken = "broken.npz"\n'
    )
    return folder / "small.toml"
