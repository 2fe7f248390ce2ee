"""The Video page's second task: classification across sites, live on the built-in images."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import streamlit as st

from malcom.federated.settings import SHARING, Experiment
from malcom.support.paths import assets_folder
from malcom.support.progress import Progress
from malcom_dashboard import jobs, navigation, server, ui, url
from malcom_dashboard.pages.video import figures as charts

if TYPE_CHECKING:
    from malcom.federated.classification import Outcome

IMAGES = 960
SMALL = Experiment(sites=6, rounds=8)
SPLIT_TITLES = {"pathological": "Two classes a site", "dirichlet": "Dirichlet shares"}


def show() -> None:
    """Draw the controls and, once the sites are trained, their results."""
    with st.container(horizontal=True, vertical_alignment="bottom"):
        split = url.select("Split", "split", SPLIT_TITLES, kind="segmented_control", width="content")
        experiment = replace(SMALL, split=split)
        job = jobs.find(key := ("federated", experiment))
        label = "Trained" if job and job.finished.is_set() and not job.error else "Train"
        is_off = server.settings.read_only or label == "Trained"
        if st.button(label, type="primary", icon=":material/play_arrow:", disabled=is_off):
            work, page = partial(_compare, experiment), ("video", navigation.url_params())
            job = jobs.start(key, "Training classifiers across sites", work, page=page)
    ui.caption(
        f"{IMAGES:,} built-in pictures of clothes are dealt out to {SMALL.sites} sites. Each trains a small "
        f"CNN for {SMALL.rounds} rounds, and is tested on a quarter of its own pictures. No site sees all "
        "the classes, so one averaged model suits none of them well."
    )
    if server.settings.read_only:
        st.info("This dashboard is read-only, so it starts no training.", icon=":material/lock:")
    was_running = job is not None and not job.finished.is_set()
    if result := jobs.wait(job):
        if was_running:
            st.rerun()  # for the button's label
        _show_results(*result)


def _compare(experiment: Experiment, progress: Progress) -> tuple[list[str], dict[str, "Outcome"]]:
    progress("Starting PyTorch", 0, 0)
    from malcom.federated.classification import Labelled, evaluate

    data = Labelled.read(assets_folder() / "images" / "fashion-train.npz", IMAGES)
    outcomes: dict[str, Outcome] = {}

    def report(what: str, done: int, total: int) -> None:
        progress(what, len(outcomes) * total + done, len(SHARING) * total)

    for sharing in SHARING:
        outcomes[sharing] = evaluate(data, replace(experiment, sharing=sharing), report)
    return list(data.classes), outcomes


def _show_results(classes: list[str], outcomes: dict[str, "Outcome"]) -> None:
    ssala = outcomes["ssala"]
    left, right = st.columns(2)
    with left:
        st.subheader("Each site's classes")
        ui.chart(
            charts.classes_by_site(ssala.counts, classes), "Pictures of each class.", key="sites-classes"
        )
    with right:
        st.subheader("Accuracy by round")
        ui.chart(
            charts.accuracy_by_round({name: outcome.accuracies for name, outcome in outcomes.items()}),
            "Local sites share nothing, and averaged ones all take the server's weights. With FedALA a site "
            "learns how much of the last layer to take; with SSALA also how to scale it.",
            key="sites-accuracy",
        )
    st.subheader("What a site has learned to take")
    sites = {number: f"Site {number}" for number in range(1, len(ssala.counts) + 1)}
    site = url.select("Site", "learner", sites, width=200) - 1
    names = [f"{name} ({count})" for name, count in zip(classes, ssala.counts[site], strict=True)]
    left, right = st.columns(2)
    with left:
        ui.chart(
            charts.blend_weights(ssala.mixes[site], names, "W"),
            "SSALA's mix, for each weight of the last layer: 1 takes the server's, and 0 keeps the site's "
            "own. In brackets are the site's pictures of each class.",
            key="sites-mix",
        )
    with right:
        figure = charts.blend_weights(ssala.gains[site], names, "A")
        ui.chart(
            figure, "Its gain, which multiplies the mixed weight. FedALA keeps it at 1.", key="sites-gain"
        )
    st.markdown("To run the full experiment on labelled images of your own:")
    st.code("malcom federate evaluate IMAGES --sharing ssala", language="bash", wrap_lines=True)
