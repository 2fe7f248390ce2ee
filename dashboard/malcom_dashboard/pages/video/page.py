"""Video: choose footage and train. `results` imports torch, so it is imported only after a training."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import streamlit as st

from malcom.federated.settings import Experiment
from malcom.support.progress import Progress
from malcom.video import INSTALL_COMMAND, demo, missing_packages
from malcom.video.folder import read_folder
from malcom.video.settings import MAX_SNIPPET_FRAMES, MIN_SIMILARITY, Reading, Training
from malcom_dashboard import jobs, navigation, server, ui, url, words
from malcom_dashboard.markup import tag
from malcom_dashboard.pages.video import compute, saved

T = TypeVar("T")

SOURCES = {"demo": "Synthetic demo", "folder": "A folder of mine"}
STRATEGIES = ("FedAvg", "FedMedian", "FedTrimmedAvg", "FedAvgM", "FedAdam", "FedYogi", "FedProx")
GROUPINGS = {"all": "All sites"} | {name: f"Sites alike by {name.upper()}" for name in MIN_SIMILARITY}
SPLITS = {"pathological": "Two classes a site", "dirichlet": "Dirichlet shares"}
EXPERIMENT = Experiment(sites=6, rounds=8)
HOW_IT_WORKS = (
    "Press **Train** to see when. Each camera site learns from half of its videos, told only whether a clip "
    "holds an anomaly, and the other half is then judged frame by frame. Sites share weights, never footage."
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
    ui.header("video")
    if url.get("task") == "classes":
        _task_button("Back to video", None, "arrow_back")
        _classification()
        return
    body = st.container()  # the button below it is drawn first, so that it is there during a training
    _task_button("Another experiment: classifying images across sites", "classes", "science")
    with body:
        _anomalies()


def _task_button(label: str, task: str | None, icon: str) -> None:
    st.button(label, icon=f":material/{icon}:", type="tertiary", on_click=partial(url.update, task=task))


def _anomalies() -> None:
    if missing := missing_packages():
        st.info(f"This page needs the video extra ({', '.join(missing)} not found). In the project's folder:")
        st.code(INSTALL_COMMAND, language="bash")
        ui.caption("Then start the dashboard again.")
        return
    with (controls := st.container(horizontal=True, vertical_alignment="bottom")):
        # A remote visitor must not name this machine's folders, by the widget or by the URL.
        sources = {"demo": SOURCES["demo"]} if server.settings.exposed else SOURCES
        source = url.select("Footage", "footage", sources, kind="segmented_control", width="content")
        is_demo, folder = source == "demo", None
        if not is_demo:
            folder = compute.typed_folder(url.text("Folder", "folder", placeholder="~/my-cameras"))
        with st.popover("Settings", icon=":material/tune:"):
            reading, training = _settings(is_demo)
    request = saved.Request(folder, compute.fingerprint(folder), reading, training)
    is_ready, study = is_demo or folder is not None, None
    if is_ready and not jobs.find(request) and request.path.is_file():
        study = jobs.run(
            ("saved", request), "Opening the training", lambda _: saved.load(request), long=False
        )
    with controls:
        title = f"Training on {folder.name if folder else 'the synthetic demo'}"
        work = partial(compute.train_sites, request, navigation.url_params())
        job = _train_button(request, title, work, is_ready, is_saved=study is not None)
    if study := study or _result(job, partial(_introduce, is_demo, folder)):
        from malcom_dashboard.pages.video import results

        results.show_study(study, request)


def _classification() -> None:
    ui.caption(
        f"{compute.CLASSIFIED_IMAGES:,} built-in pictures of clothes are divided among {EXPERIMENT.sites} "
        f"sites. Each trains a small CNN for {EXPERIMENT.rounds} rounds, and is tested on a quarter of its "
        "own pictures. No site sees all the classes, so one averaged model suits none of them well."
    )
    with st.container(horizontal=True, vertical_alignment="bottom"):
        split = url.select("Split", "split", SPLITS, kind="segmented_control", width="content")
        work = partial(compute.train_classifiers, replace(EXPERIMENT, split=split))
        job = _train_button(("federated", split), "Training classifiers across sites", work)
    if found := _result(job):
        from malcom_dashboard.pages.video import results

        results.show_classification(*found)


def _train_button(
    key: Hashable, title: str, work: Callable[[Progress], T], is_ready: bool = True, is_saved: bool = False
) -> jobs.Job[T] | None:
    """Return the job of this key, if a click has started it, now or earlier."""
    job = jobs.find(key)
    is_done = is_saved or bool(job and job.finished.is_set() and not job.error)
    is_off = is_done or not is_ready or server.settings.read_only
    label = "Trained" if is_done else "Train"
    if st.button(label, type="primary", icon=":material/play_arrow:", disabled=is_off):
        return jobs.start(key, title, work, page=("video", navigation.url_params()))
    return job


def _result(job: jobs.Job[T] | None, introduce: Callable[[], None] = lambda: None) -> T | None:
    """Return the result of a finished job. Until then, draw its progress over the introduction."""
    if job and job.finished.is_set():
        return jobs.wait(job)
    bar = st.container()
    if server.settings.read_only:
        st.info("This dashboard is read-only, so it starts no training.", icon=":material/lock:")
    introduce()
    with bar:
        if jobs.wait(job):
            st.rerun()
    return None


def _settings(is_demo: bool) -> tuple[Reading, Training]:
    reading, training = (demo.READING, demo.TRAINING) if is_demo else (Reading(), Training())
    number_box = partial(url.number, kind="number_input")
    if not is_demo:
        hint = "0 leaves videos whole."
        length = number_box("Frames in a training clip", "clip", 0, 100_000, 30, step=5, help=hint)
        hint, usual = "For .npy features, the frames that one row stands for.", reading.snippet_frames
        snippet = number_box("Frames in a snippet", "snippet", 1, MAX_SNIPPET_FRAMES, usual, help=hint)
        hint = "For folders of frames, which have no timestamps. 0 leaves it unknown."
        rate = number_box("Frames a second", "fps", 0.0, 1000.0, 0.0, step=1.0, format="%g", help=hint)
        reading = replace(
            reading, clip_frames=length or None, snippet_frames=snippet, frame_rate=rate or None
        )
    strategy = url.select("How weights are merged", "strategy", {name.lower(): name for name in STRATEGIES})
    grouping = url.select("A site averages with", "alike", GROUPINGS)
    rounds = url.number("Rounds", "rounds", 1, 30, training.rounds)
    seed = number_box("Seed", "seed", 0, 9999, 0)
    similarity = None if grouping == "all" else grouping
    return reading, replace(training, strategy=strategy, similarity=similarity, rounds=rounds, seed=seed)


def _earlier_trainings() -> None:
    if entries := saved.newest():
        st.subheader("Trained earlier")
    with st.container(horizontal=True):
        for number, entry in enumerate(entries):
            follow = partial(url.update, **dict.fromkeys(navigation.url_params()) | entry.link)
            st.button(words.markdown(entry.title), f"earlier-{number}", on_click=follow)


def _introduce(is_demo: bool, folder: Path | None) -> None:
    st.markdown(HOW_IT_WORKS)
    if is_demo:
        stills = jobs.run("video demo", "Preparing the demo", compute.demo_stills, long=False)
        st.subheader("An odd moment at each of four synthetic sites")
        pictures = (ui.captioned(it, site, alt=f"A frame from {site}") for site, it in stills.items())
        st.html(tag("div.scenes.large", pictures))
        ui.caption(
            "Clothes move slowly to and fro; the anomaly is a sandal or a bag that hurries across. West-hall "
            "and south-yard have only one anomaly each to learn from. The videos are made from the built-in "
            "images, so nothing is downloaded."
        )
    elif folder is None:
        st.markdown(FOLDER_HELP)
        _earlier_trainings()
    else:
        sites = read_folder(folder)
        found = ", ".join(f"{site} ({words.count(len(videos), 'video')})" for site, videos in sites.items())
        st.success(words.markdown(f"Found {words.count(len(sites), 'site')}: {found}."))
