import csv
import io
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from malcom.cli import main
from malcom.video import demo
from malcom.video.frames import read_frames
from malcom.video.model import load_site
from malcom.video.scoring import Scorer

# A server on loopback that takes itself for one that others can reach.
EXPOSED = "from malcom_dashboard import server; server.Settings.exposed = True"


def train(tab):
    tab.click(tab.page.get_by_role("button", name="Train"))


def download(page, label):
    with page.expect_download() as started:
        page.get_by_role("button", name=label).click()
    return started.value.path()


def scrub(tab, frame, frames):
    box = tab.page.get_by_role("slider", name="Frame").bounding_box()
    tab.page.mouse.move(box["x"] + box["width"] * (frame - 0.5) / frames, box["y"] + box["height"] / 2)
    expect(tab.page.locator(".timeline .frame")).to_have_text(f"Frame {frame} of {frames}")


def shown_picture(tab, layer="film", band="L"):
    content = tab.page.locator(f".timeline .{layer}").evaluate(
        """async (canvas) => {
            const blob = await new Promise((done) => canvas.toBlob(done));
            return [...new Uint8Array(await blob.arrayBuffer())];
        }"""
    )
    return np.asarray(Image.open(io.BytesIO(bytes(content))).convert("LA").getchannel(band), dtype=float)


@pytest.fixture
def own_folder(tmp_path):
    """Two sites of ready-made features, one with a name that must stay text."""
    random, rows = np.random.default_rng(0), ["Site;Video;First frame;Last frame"]
    for site in ("<i>gate", "yard"):
        (tmp_path / site).mkdir()
        for number in range(1, 5):
            features = random.normal(size=(80, 6))
            features[20:30] += 3
            np.save(tmp_path / site / f"{number}.npy", features)
            rows.append(f"{site};{number}.npy;101;150")
    (tmp_path / "anomalies.csv").write_text("\n".join(rows), encoding="utf-8-sig")
    return tmp_path


def test_the_demo_trains_shows_where_and_gives_its_models_and_command(tab, tmp_path, monkeypatch, capsys):
    page, sent = tab.page, []
    page.on("websocket", lambda socket: socket.on("framesent", sent.append))
    tab.open("video")
    expect(page.get_by_text("Four synthetic sites")).to_be_visible()
    with tab.rerun():
        page.get_by_role("button", name="Train").click()
        expect(page.get_by_test_id("stProgress")).to_be_visible()

    expect(page.get_by_role("button", name="Trained")).to_be_disabled()
    expect(page.get_by_role("img", name="A frame from the synthetic site")).to_have_count(0)
    for chart in ("roc", "loss", "paths", "similarity"):
        expect(page.locator(f".st-key-video-{chart} .js-plotly-plot")).to_be_visible()
    methods = page.locator(".sharing th[scope=col]").all_inner_texts()
    titles = [text.splitlines()[0] for text in methods]
    assert titles == ["Local", "Averaged", "FedALA", "SSALA", "Mahalanobis", "MALCOM"]
    aucs = np.array(page.locator(".sharing td b").all_inner_texts(), dtype=float).reshape(4, 6)
    assert aucs[:, 3].mean() > 85

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MALCOM_CACHE", str(tab.server.cache))
    for line in page.locator(".st-key-command code").inner_text().splitlines():
        assert main(shlex.split(line)[1:]) == 0
    printed = [line.split() for line in capsys.readouterr().out.splitlines()[-24:]]
    assert [float(row[2]) for row in printed] == aucs.ravel().tolist()
    table = list(csv.DictReader(download(page, "The table as CSV").read_text().splitlines()))
    assert [round(100 * float(row["auc"]), 1) for row in table] == aucs.T.ravel().tolist()
    shutil.unpack_archive(download(page, "The sites' models"), "trained", "zip")
    (stretch, *_) = sorted(
        Scorer(load_site(Path("trained"), "east-hall")).flagged(Path("sites/east-hall/synthetic-2.mp4")),
        key=lambda each: -each.peak,
    )

    frames = np.stack(list(read_frames(tmp_path / "sites/east-hall/synthetic-2.mp4")))
    with (tmp_path / "sites/anomalies.csv").open() as table:
        row = next(row for row in csv.reader(table) if row[:2] == ["east-hall", "synthetic-2.mp4"])
    first, last = int(row[2]), int(row[3])

    sent.clear()
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    for frame in (1, first - 1, first, last, last + 1, (first + last) // 2):
        scrub(tab, frame, len(frames))
        truth = "true anomaly" if first <= frame <= last else "truly normal"
        expect(page.locator(".timeline .truth")).to_have_text(truth)
        assert np.abs(frames - shown_picture(tab)).mean(axis=(1, 2)).argmin() + 1 == frame
    expect(page.locator(".timeline .verdict")).to_have_text("flagged")
    assert stretch.first_frame <= frame <= stretch.last_frame
    heat = shown_picture(tab, "heat", "A")
    hottest = (np.argwhere(heat == heat.max()).mean(axis=0) + 0.5) / heat.shape * frames.shape[1:]
    runner = demo.cast("east-hall", 2)[0][-1]
    assert (np.abs(hottest - (runner.top, runner.lefts[frame - 1]) - demo.SIDE / 2) <= demo.SIDE / 2).all()
    scrub(tab, 1, len(frames))
    page.get_by_role("button", name="Play flagged").click()
    expect(page.locator(".timeline .verdict")).to_have_text("flagged")
    page.get_by_role("slider", name="Frame").press("End")
    page.get_by_role("slider", name="Frame").press("ArrowLeft")
    expect(page.locator(".timeline .frame")).to_have_text(f"Frame {len(frames) - 1} of {len(frames)}")
    page.get_by_role("button", name="Play", exact=True).click()
    expect(page.locator(".timeline .frame")).not_to_have_text(f"Frame {len(frames) - 1} of {len(frames)}")
    assert not sent
    assert not requests

    tab.choose("Site", "south-yard")
    tab.choose("Sharing", "Local")
    expect(page.get_by_role("heading", name="ROC at south-yard · Local")).to_be_visible()
    scrub(tab, 1, len(frames))
    other = next(read_frames(tmp_path / "sites/south-yard/synthetic-2.mp4"))
    assert np.abs(other - shown_picture(tab)).mean() < 4


def test_a_folder_of_features_trains_and_its_faults_are_named(tab, own_folder):
    page = tab.page
    tab.open("video", footage="folder", folder=own_folder, rounds=2)
    expect(page.get_by_text("Found 2 sites: <i>gate (4 videos), yard (4 videos).")).to_be_visible()
    train(tab)
    assert page.locator(".sharing th[scope=row]").all_inner_texts() == ["<i>gate", "yard"]
    expect(page.locator(".timeline .frame")).to_have_text(re.compile(r"Frames 1[0-4]\d to 1\d\d"))
    expect(page.locator(".timeline canvas")).to_have_count(0)

    with (own_folder / "anomalies.csv").open("a") as table:
        table.write("\nyard;1.npy;5;9000")
    tab.open("video", footage="folder", folder=own_folder, rounds=2)
    expect(page.locator(".sharing")).to_have_count(0)
    train(tab)
    expect(page.get_by_text("frames 5 to 9000 are out of range, as yard/1.npy has 400")).to_be_visible()
    tab.open("video", footage="folder", folder=own_folder, rounds=2, snippet=16)
    train(tab)
    expect(page.get_by_text("as yard/1.npy has 1280")).to_be_visible()


def test_classification_across_sites_shows_classes_accuracy_and_the_learned_mix(tab):
    def traces(key):
        return tab.page.locator(f".st-key-sites-{key} .js-plotly-plot").evaluate(
            "plot => plot.data.map(t => t.name)"
        )

    tab.open("video", task="classes")
    train(tab)
    expect(tab.page.get_by_role("button", name="Trained")).to_be_disabled()
    final = {title: int(share[:-1]) for title, share in map(str.split, traces("accuracy"))}
    assert list(final) == ["Local", "Averaged", "FedALA", "SSALA"]
    assert final["SSALA"] > final["Averaged"] + 10
    assert "Trouser" in traces("classes")
    for site, own in ((2, "Pullover|Dress"), (1, "T-shirt|Trouser")):
        tab.choose("Site", f"Site {site}")
        labels = tab.page.locator(".st-key-sites-mix .ytick text").filter(has_not_text="(0)")
        expect(labels).to_have_text([re.compile(rf"({own}) \(\d+\)")] * 2)


def test_strangers_name_no_folder_and_read_only_trains_nothing(start_server, new_tab, own_folder):
    with start_server(read_only=True, prelude=EXPOSED) as server:
        page = new_tab(server).open("video", footage="folder", folder=own_folder).page
        expect(page.get_by_text("Four synthetic sites")).to_be_visible()
        expect(page.get_by_role("textbox", name="Folder")).to_have_count(0)
        expect(page.get_by_text("Found 2 sites")).to_have_count(0)
        expect(page.get_by_role("button", name="Train")).to_be_disabled()


def test_without_the_extra_the_page_says_how_to_install_it(start_server, new_tab):
    with start_server(prelude="import sys; sys.modules.update(av=None, flwr=None, skimage=None)") as server:
        page = new_tab(server).open("video").page
        expect(page.get_by_text("av, flwr, scikit-image not found")).to_be_visible()
        expect(page.get_by_text('pip install ".[video]"')).to_be_visible()
