"""What the Video page shows after training: the flagged moments first, and the rest one part at a time."""

from dataclasses import replace
from functools import partial

import streamlit as st

from malcom.federated.classification import Outcome
from malcom.video.settings import Training, evaluate_command
from malcom.video.study import Run, Study, results_csv
from malcom_dashboard import jobs, ui, url, words
from malcom_dashboard.components.ledger import ledger
from malcom_dashboard.markup import tag
from malcom_dashboard.pages.video import compute, figures, timeline
from malcom_dashboard.pages.video.saved import Request

VIEWS = {
    "timeline": "Odd moments",
    "sharing": "Does sharing help?",
    "training": "Training",
    "scenes": "Scenes",
}
SHARING_HELP = (
    "**Local** sites share nothing, and **averaged** ones all take the server's weights. With **FedALA** a "
    "site learns, weight by weight, how much to take; with **SSALA** also how to scale the result."
)
DETECTOR_HELP = (
    "**CAAD** scores a few frames by the mean of each feature map. **CSAD** also attends to each map's "
    "spread and peak. **Fused** combines the two. **Patch k-NN** measures how far each place is from all "
    "normal ones. **Motion** compares each place's optical flow with its usual speed and direction. "
    "**Joined** takes the higher of the motion and the look, which is Patch k-NN raised by CAAD and CSAD."
)
MAPS_HELP = (
    "Heat marks places that look unlike the site's normal clips. Arrows show motion, and are blue where "
    "it is too fast for its place and direction. "
)


def show_study(study: Study, request: Request) -> None:
    """Draw the `study` that was made for `request`."""
    view, training = ui.view_picker(VIEWS), request.training
    if view == "scenes":
        _scenes(study, training)
        return
    sites = [site for site, videos in study.scored.items() if videos] or list(study.scored)
    with st.container(horizontal=True):
        site = url.select("Site", "site", sites, clears=("video",), disabled=view == "training")
        names = [path.name for path in study.scored[site]]
        name = url.select("Held-out video", "video", names) if names and view == "timeline" else None
        sharing = url.select("Sharing", "sharing", figures.SHARING_TITLES, "ssala", help=SHARING_HELP)
        run = study.runs[sharing]
        titles = {each: figures.DETECTORS[each].title for each in run.judged[site]}
        detector = url.select(
            "Detector", "head", titles, list(titles)[-1], help=DETECTOR_HELP, disabled=view == "training"
        )

    if view == "sharing":
        _sharing(study, request, sharing, detector)
        _roc(run, site, sharing)
    elif view == "training":
        _training(run)
    elif name is None:
        st.info("There is no video to judge: a site's second, fourth and later even videos are held out.")
    else:
        index, judged = names.index(name), run.judged[site][detector]
        maps = study.maps[site][index] if study.maps else None
        timeline.show(study.scored[site][index], judged, index, maps, study.times[site][index])
        threshold = f"Normal clips set the threshold, for {training.false_alarm_rate:.0%} false alarms."
        ui.caption(
            f"{'' if request.folder else 'Synthetic footage. '}Move along the timeline to see each frame. "
            + ("" if maps is None else MAPS_HELP)
            + ("" if judged.threshold is None else threshold)
        )


def _sharing(study: Study, request: Request, sharing: str, detector: str) -> None:
    folder, reading, training = request.folder, request.reading, replace(request.training, sharing=sharing)
    work = partial(compute.judge_rivals, request)
    rivals = jobs.run(("rivals", request), "Fitting two image detectors to compare with", work, long=False)
    methods = study.methods(detector) | rivals
    ledger(figures.sharing_table(methods), key="sharing")
    ui.caption(
        f"Frame AUC in percent for {figures.DETECTORS[detector].title}, where 50 is chance; each site's best "
        "is in bold. Below it: the shares of anomalous frames found, and of normal frames falsely flagged."
    )
    with st.container(horizontal=True):
        ui.download("The table as CSV", "video-results.csv", partial(results_csv, methods))
        ui.download("The sites' models", f"video-sites-{sharing}.zip", study.runs[sharing].zipped)
    command = evaluate_command(folder or "sites", reading, training, "--detector", detector, "--compare")
    with st.container(gap="xsmall", key="command"):
        st.code(command if folder else f"malcom video demo sites\n{command}", "bash", wrap_lines=True)
        st.caption(
            "This prints the same table. The models have learned from every second video; unzip them for "
            "`malcom video score`."
        )


def _roc(run: Run, site: str, sharing: str) -> None:
    if all(one.auc is not None for one in run.judged[site].values()):
        st.subheader(f"ROC at {words.markdown(site)} · {figures.SHARING_TITLES[sharing]}")
        sentence = "Each detector with its AUC. A dot marks its threshold; nearer the top left is better."
        ui.chart(figures.roc(run.judged[site]), sentence, key="video-roc")


def _training(run: Run) -> None:
    left, right = st.columns(2)
    with left:
        ui.chart(figures.loss_by_round(run.losses), "Each site's mean loss in each round.", key="video-loss")
    with right:
        ui.chart(
            figures.weight_paths(run.path_points, run.path_rounds, list(run.path_variance)),
            "The sites' paths through weight space, by PCA; the large dot is the last round. Sites that "
            "share stay close together.",
            key="video-paths",
        )


def _scenes(study: Study, training: Training) -> None:
    st.subheader("Which scenes are alike?")
    if not study.scenes:
        ui.caption("Features from .npy files bring no pictures to compare.")
        return
    left, right = st.columns([2, 3])
    with left:
        measures = {name: name.upper() for name in study.similarities}
        measure = url.select("Measure", "measure", measures, training.similarity, kind="segmented_control")
        st.html(tag("div.scenes", (ui.captioned(scene, site) for site, scene in study.scenes.items())))
        ui.caption("Each site's median frame, which leaves out whatever moves.")
    with right:
        groups = "; ".join(map(" + ".join, dict.fromkeys(study.runs["ssala"].partners.values())))
        used = (
            f"By {training.similarity.upper()}, these averaged together: {groups}."
            if training.similarity
            else "Here all sites averaged together; Settings can keep sharing to sites that are alike."
        )
        figure = figures.similarity(list(study.scenes), study.similarities[measure], measure)
        ui.chart(figure, f"1 is the same picture. {used}", key="video-similarity")


def show_classification(classes: list[str], outcomes: dict[str, Outcome]) -> None:
    """Draw the `outcomes` of the classification experiment, which are by kind of sharing."""
    ssala = outcomes["ssala"]
    left, right = st.columns(2)
    with left:
        st.subheader("Each site's classes")
        figure = figures.classes_by_site(ssala.counts, classes)
        ui.chart(figure, "Pictures of each class.", key="sites-classes")
    with right:
        st.subheader("Accuracy by round")
        figure = figures.accuracy_by_round({name: each.accuracies for name, each in outcomes.items()})
        ui.chart(figure, SHARING_HELP.replace("**", ""), key="sites-accuracy")
    st.subheader("How much a site takes from the server")
    sites = {number: f"Site {number}" for number in range(1, len(ssala.counts) + 1)}
    site = url.select("Site", "learner", sites, width=200) - 1
    names = [f"{name} ({count})" for name, count in zip(classes, ssala.counts[site], strict=True)]
    left, right = st.columns(2)
    with left:
        ui.chart(
            figures.blend_weights(ssala.mixes[site], names, "W"),
            "SSALA's mix, for each weight of the last layer: 1 takes the server's, and 0 keeps the site's "
            "own. In brackets are the site's pictures of each class.",
            key="sites-mix",
        )
    with right:
        sentence = "SSALA's gain, which multiplies the mixed weight. FedALA keeps it at 1."
        ui.chart(figures.blend_weights(ssala.gains[site], names, "A"), sentence, key="sites-gain")
    st.markdown("To run the full experiment on labelled images of your own:")
    st.code("malcom federate evaluate IMAGES --sharing ssala", language="bash", wrap_lines=True)
