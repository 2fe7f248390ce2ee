"""Video: choose footage and train. video_results.py shows what came of it."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import streamlit as st

from malcom.support.errors import MalcomError
from malcom.support.progress import Progress
from malcom.video import INSTALL_COMMAND, demo, missing_packages
from malcom.video.files import visible
from malcom.video.folder import read_folder
from malcom.video.frames import read_frames
from malcom.video.settings import MAX_SNIPPET_FRAMES, MIN_SIMILARITY, Reading, Training
from malcom_dashboard import jobs, navigation, server, ui, url, words
from malcom_dashboard.pages.video import classes as video_classes

if TYPE_CHECKING:
    from malcom.video.study import Study

TASKS = {"anomalies": "Anomalies in video", "classes": "Classification"}
SOURCES = {"demo": "Synthetic demo", "folder": "A folder of mine"}
STRATEGY_TITLES = {
    "fedavg": "FedAvg",
    "fedmedian": "FedMedian",
    "fedtrimmedavg": "FedTrimmedAvg",
    "fedavgm": "FedAvgM",
    "fedadam": "FedAdam",
    "fedyogi": "FedYogi",
    "fedprox": "FedProx",
}
GROUPINGS = {"all": "All sites"} | {name: f"Sites alike by {name.upper()}" for name in MIN_SIMILARITY}
STEPS = (
    ("1 · Each site learns alone", "It is told only whether a clip holds an anomaly, never where or when."),
    ("2 · Sites share weights", "A server merges them each round. No footage leaves a site."),
    (
        "3 · Unseen videos are scored",
        "Every second video is kept out of training, and judged frame by frame.",
    ),
)
FOLDER_HELP = """\
```text
my-cameras/
├── anomalies.csv    site,video,first_frame,last_frame
├── gate/            videos, folders of frames, or .npy features
└── yard/
```
A video with no row in `anomalies.csv` is normal. A row without frames means “somewhere in it”. Frames are
counted from 1, both ends included. The first training downloads a ResNet-18 of 47 MB.
"""


def render() -> None:
    """Draw the Video page."""
    ui.title(
        "Video", "Cameras at several sites learn to flag odd moments. They share weights, never footage."
    )
    task = url.select(
        "Task", "task", TASKS, kind="segmented_control", width="content", label_visibility="collapsed"
    )
    if task == "classes":
        video_classes.show()
        return
    if missing := missing_packages():
        st.info(
            f"This page needs the video extra ({', '.join(missing)} not found). In the project's folder, run:"
        )
        st.code(INSTALL_COMMAND, language="bash")
        ui.caption("Then start the dashboard again.")
        return

    with st.container(horizontal=True, vertical_alignment="bottom"):
        # A stranger must not name this machine's folders, by the widget or by the URL.
        sources = {"demo": SOURCES["demo"]} if server.settings.exposed else SOURCES
        is_demo = (
            url.select("Footage", "footage", sources, kind="segmented_control", width="content") == "demo"
        )
        typed = (
            "" if is_demo else url.text("Folder", "folder", placeholder="~/my-cameras").strip().strip("\"'")
        )
        with st.popover("Settings", icon=":material/tune:"):
            reading, training = _settings(is_demo)
        folder = None if is_demo else _expanded(typed)
        key = ("video", folder and _contents(folder), reading, training)
        job = jobs.find(key)
        ready = (is_demo or bool(typed)) and not server.settings.read_only
        label = "Trained" if job and job.finished.is_set() and not job.error else "Train"
        if st.button(
            label, type="primary", icon=":material/play_arrow:", disabled=not ready or label == "Trained"
        ):
            title = f"Training on {folder.name if folder else 'the synthetic demo'}"
            work = partial(_study, folder, reading, training)
            job = jobs.start(key, title, work, page=("video", navigation.url_params()))

    bar = st.container()
    if job is None or not job.finished.is_set():
        _introduce(is_demo, folder if typed else None)
        with bar:
            if jobs.wait(job):
                st.rerun()  # the results take the introduction's place
        return
    from malcom_dashboard.pages.video.results import show

    with bar:
        jobs.wait(job)
    show(job.result, folder, reading, training)


def _settings(is_demo: bool) -> tuple[Reading, Training]:
    reading, training = (demo.READING, demo.TRAINING) if is_demo else (Reading(), Training())
    if not is_demo:
        box: dict[str, Any] = {"kind": "number_input", "step": 5, "help": "0 leaves videos whole."}
        length = url.number("Frames in a training clip", "clip", 0, 100_000, 30, **box)
        box = {"kind": "number_input", "help": "For .npy features, the frames that one row stands for."}
        snippet = url.number(
            "Frames in a snippet", "snippet", 1, MAX_SNIPPET_FRAMES, reading.snippet_frames, **box
        )
        reading = replace(reading, clip_frames=length or None, snippet_frames=snippet)
    strategy = url.select("The server's rule", "strategy", STRATEGY_TITLES)
    grouping = url.select("A site averages with", "alike", GROUPINGS)
    rounds = url.number("Rounds", "rounds", 1, 30, training.rounds)
    seed = url.number("Seed", "seed", 0, 9999, 0, kind="number_input")
    similarity = None if grouping == "all" else grouping
    return reading, replace(training, strategy=strategy, similarity=similarity, rounds=rounds, seed=seed)


def _expanded(typed: str) -> Path:
    try:
        return Path(typed).expanduser().resolve()
    except (OSError, RuntimeError, ValueError) as error:
        raise MalcomError(f"{typed} is not a path: {error}.") from error


def _contents(folder: Path) -> Hashable:
    """Changes when a video or the table does, so that old results are not shown for new files."""
    try:
        tops = visible(folder) if any(folder.glob("[Aa][Nn][Oo][Mm][Aa][Ll][Ii][Ee][Ss].*")) else []
        paths = [*tops, *(path for top in tops if top.is_dir() for path in visible(top))]
        return folder, hash(tuple((path, path.stat().st_size, path.stat().st_mtime_ns) for path in paths))
    except (OSError, MalcomError):  # training will say what is wrong
        return folder


def _study(folder: Path | None, reading: Reading, training: Training, progress: Progress) -> "Study":
    progress("Starting PyTorch", 0, 0)
    from malcom.video.study import make_study

    return make_study(folder or demo.demo_folder(progress), reading, training, progress)


def _introduce(is_demo: bool, folder: Path | None) -> None:
    if server.settings.read_only:
        st.info("This dashboard is read-only, so it starts no training.", icon=":material/lock:")
    for column, (heading, sentence) in zip(st.columns(len(STEPS)), STEPS, strict=True):
        column.container(border=True, height="stretch").markdown(f"**{heading}**  \n{sentence}")
    if is_demo:
        stills = jobs.run("video demo", "Preparing the demo", _stills, long=False)
        st.subheader("Four synthetic sites")
        for column, (site, still) in zip(st.columns(len(stills)), stills.items(), strict=True):
            with column.container(gap="xxsmall"):
                ui.picture(still, f"A frame from the synthetic site {site}")
                ui.caption(site)
        ui.caption(
            "These videos are made from the bundled images, so nothing is downloaded. Clothes stroll to and "
            "fro; the anomaly is a sandal or a bag that hurries across. West-hall and south-yard have only "
            "one anomaly each to learn from."
        )
    elif folder is None:
        st.markdown(FOLDER_HELP)
    else:
        sites = read_folder(folder)
        found = ", ".join(f"{site} ({words.count(len(videos), 'video')})" for site, videos in sites.items())
        st.success(
            words.markdown(f"Found {words.count(len(sites), 'site')}: {found}."), icon=":material/check:"
        )


def _stills(progress: Progress) -> dict[str, np.ndarray]:
    """From each site, the middle of its first anomaly."""
    stills = {}
    for site, (video, *_) in read_folder(demo.demo_folder(progress)).items():
        middle = sum(video.marks[0].frames or ()) // 2
        stills[site] = next(islice(read_frames(video.path), middle, None))
    return stills
