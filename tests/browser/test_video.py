"""The Video page, as a visitor uses it."""

import csv
import io
import re
import shlex
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from malcom.cli import main
from malcom.support.progress import silent
from malcom.video import demo
from malcom.video.folder import read_folder
from malcom.video.frames import read_frames
from malcom.video.model import load_site
from malcom.video.scoring import Scorer
from tests.browser.results import button, table


def train(tab):
    tab.click(tab.page.get_by_role("button", name="Train"))


def download(page, label):
    with page.expect_download() as started:
        page.get_by_role("button", name=label).click()
    return started.value.path()


def flagged_frames(tab):
    return tuple(
        map(int, re.search(r"frames (\d+) to (\d+)", tab.page.locator(".finding").inner_text()).groups())
    )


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


def test_the_demo_trains_and_shows_when_and_where(tab, monkeypatch):
    page, sent = tab.page, []
    page.on("websocket", lambda socket: socket.on("framesent", sent.append))
    tab.open("video")
    expect(page.get_by_role("img", name="A frame from")).to_have_count(4)
    train(tab)
    expect(page.get_by_role("button", name="Trained")).to_be_disabled()
    expect(page.get_by_role("img", name="A frame from")).to_have_count(0)

    monkeypatch.setenv("MALCOM_CACHE", str(tab.server.cache))
    sites = read_folder(demo.demo_folder(silent))
    video = sites["east-hall"][1]
    frames, (first, last) = np.stack(list(read_frames(video.path))), video.marks[0].frames
    start, end = flagged_frames(tab)
    assert start <= (first + last) // 2 <= end

    sent.clear()
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    for frame in (1, first - 1, first, last, last + 1, (first + last) // 2):
        scrub(tab, frame, len(frames))
        truth = "true anomaly" if first <= frame <= last else "truly normal"
        expect(page.locator(".timeline .truth")).to_have_text(truth)
        assert np.abs(frames - shown_picture(tab)).mean(axis=(1, 2)).argmin() + 1 == frame
    expect(page.locator(".timeline .verdict")).to_have_text("flagged for its look and motion")
    expect(page.locator(".finding")).to_contain_text("flagged for its look and motion")
    heat = shown_picture(tab, "heat", "A")
    hottest = (np.argwhere(heat == heat.max()).mean(axis=0) + 0.5) / heat.shape * frames.shape[1:]
    runner = demo.cast("east-hall", 2)[0][-1]
    assert (np.abs(hottest - (runner.top, runner.lefts[frame - 1]) - demo.SIDE / 2) <= demo.SIDE / 2).all()
    arrows = page.locator(".timeline .arrows .fast")
    shafts = np.array(re.findall(r"M([^ML]+) ([^ML]+)L([^ML]+) ([^ML]+)M", arrows.get_attribute("d")), float)
    middle, way = (
        np.median(shafts[:, :2] + shafts[:, 2:], axis=0) / 2,
        max(shafts[:, 2] - shafts[:, 0], key=abs),
    )
    assert (np.abs(middle - (runner.lefts[frame - 1], runner.top) - demo.SIDE / 2) <= demo.SIDE / 2).all()
    assert way == pytest.approx(5 * np.diff(runner.lefts)[0], rel=0.3)
    page.get_by_role("checkbox", name="Motion").uncheck()
    expect(arrows).to_be_hidden()
    scrub(tab, 1, len(frames))
    page.get_by_role("button", name="Play flagged").click()
    expect(page.locator(".timeline .verdict")).to_contain_text("flagged for")
    page.get_by_role("slider", name="Frame").press("End")
    page.get_by_role("slider", name="Frame").press("ArrowLeft")
    expect(page.locator(".timeline .frame")).to_have_text(f"Frame {len(frames) - 1} of {len(frames)}")
    page.get_by_role("button", name="Play", exact=True).click()
    expect(page.locator(".timeline .frame")).not_to_have_text(f"Frame {len(frames) - 1} of {len(frames)}")
    assert not sent
    assert not requests

    tab.choose("Site", "south-yard")
    scrub(tab, 1, len(frames))
    assert np.abs(next(read_frames(sites["south-yard"][1].path)) - shown_picture(tab)).mean() < 4

    tab.click(button(tab, "Does sharing help?"))
    expect(page.get_by_role("heading", name="ROC at south-yard · SSALA")).to_be_visible()
    titles = [text.splitlines()[0] for text in page.locator(".st-key-sharing th").all_inner_texts()]
    assert titles == ["Site", "Local", "Averaged", "FedALA", "SSALA", "Mahalanobis", "MALCOM"]
    assert np.mean([float(row[3]) for row in table(tab, "sharing").values()]) > 85
    expect(page.locator(".st-key-command")).to_contain_text("malcom video demo sites")
    for view, chart in ("Training", "paths"), ("Scenes", "similarity"):
        tab.click(button(tab, view))
        expect(page.locator(f".st-key-video-{chart} .js-plotly-plot")).to_be_visible()


def test_a_folder_trains_gives_its_models_and_command_and_names_its_faults(
    tab, own_folder, tmp_path_factory, capsys
):
    page = tab.page
    tab.open("video", footage="folder", folder=own_folder, rounds=2)
    expect(page.get_by_text("Found 2 sites: <i>gate (4 videos), yard (4 videos).")).to_be_visible()
    train(tab)
    expect(page.locator(".timeline .frame")).to_have_text(re.compile(r"Frames 1[0-4]\d to 1\d\d"))
    expect(page.locator(".timeline canvas")).to_have_count(0)
    flagged = flagged_frames(tab)

    tab.click(button(tab, "Does sharing help?"))
    rows = table(tab, "sharing")
    assert list(rows) == ["<i>gate", "yard"]
    aucs = np.array(list(rows.values()), float)
    assert main(shlex.split(page.locator(".st-key-command code").first.inner_text())[1:]) == 0
    printed = [line.split() for line in capsys.readouterr().out.splitlines()[-aucs.size :]]
    assert [float(row[2]) for row in printed] == aucs.ravel().tolist()
    saved = csv.DictReader(download(page, "The table as CSV").read_text().splitlines())
    assert [round(100 * float(row["auc"]), 1) for row in saved] == aucs.T.ravel().tolist()
    shutil.unpack_archive(
        download(page, "The sites' models"), models := tmp_path_factory.mktemp("sites"), "zip"
    )
    oddest = max(
        Scorer(load_site(models, "<i>gate")).flagged(own_folder / "<i>gate/2.npy"), key=lambda it: it.peak
    )
    assert (oddest.first_frame, oddest.last_frame) == flagged

    with (own_folder / "anomalies.csv").open("a") as labels:
        labels.write("\nyard;1.npy;5;9000")
    tab.go("Your data")
    assert "folder" not in tab.params
    tab.go("Video")
    expect(page.locator(".st-key-sharing")).to_have_count(0)
    expect(page.get_by_text("labels have changed since the last training")).to_be_visible()
    train(tab)
    expect(page.get_by_text("frames 5 to 9000 are out of range, as yard/1.npy has 400")).to_be_visible()
    tab.visit("video", footage="folder", folder=own_folder, rounds=2, snippet=16)
    train(tab)
    expect(page.get_by_text("as yard/1.npy has 1280")).to_be_visible()


def test_a_training_is_there_after_a_restart(start_server, new_tab, own_folder, tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    with start_server(env={"MALCOM_DATA": str(data)}) as server:
        train(tab := new_tab(server).open("video", footage="folder", folder=own_folder, rounds=2))
        finding = tab.page.locator(".finding").inner_text()
    with start_server(env={"MALCOM_DATA": str(data)}) as server:
        tab = new_tab(server).open("video", footage="folder")
        tab.click(tab.page.get_by_role("button", name=own_folder.name))
        expect(tab.page.locator(".finding")).to_have_text(finding)
        expect(tab.page.get_by_role("button", name="Trained")).to_be_disabled()
        expect(tab.page.get_by_text("Each row of an .npy file")).to_be_visible()


def test_classification_across_sites_shows_classes_accuracy_and_the_learned_mix(tab):
    def traces(key):
        return tab.page.locator(f".st-key-sites-{key} .js-plotly-plot").evaluate(
            "plot => plot.data.map(t => t.name)"
        )

    tab.open("video").click(tab.page.get_by_role("button", name="Another experiment"))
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
