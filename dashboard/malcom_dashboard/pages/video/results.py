"""What the Video page shows once the sites are trained."""

import html
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import streamlit as st

from malcom.video.evaluation import Judged
from malcom.video.settings import Reading, Training, evaluate_command
from malcom.video.study import Run, Study, results_csv
from malcom_dashboard import look, ui, url, words
from malcom_dashboard.markup import tag
from malcom_dashboard.pages.video import figures as charts
from malcom_dashboard.pages.video.figures import SHARING_TITLES
from malcom_dashboard.pages.video.timeline import timeline

SHARING_HELP = (
    "**Local** sites share nothing, and **averaged** ones all take the server's weights. With **FedALA** a "
    "site learns, weight by weight, how much to take; with **SSALA** also how to scale the result."
)
HEAD_HELP = (
    "**CAAD** scores a few frames by the mean of each feature map. **CSAD** also attends to each map's "
    "spread and peak. **Fused** combines the two. **Patch k-NN** measures how far each place is from all "
    "normal ones, and needs no anomaly to learn from. **Joined** raises its score where CAAD and CSAD agree."
)
METHOD_NOTES = {
    "local": "no sharing",
    "global": "one model for all",
    "fedala": "a learned blend",
    "ssala": "blend and gain",
    "mahalanobis": "normal clips only",
    "malcom": "normal clips only",
}


def show(study: Study, folder: Path | None, reading: Reading, training: Training) -> None:
    """Draw the `study` of `folder` (None for the demo), made with `reading` and `training`."""
    sites = [site for site, videos in study.scored.items() if videos] or list(study.scored)
    with st.container(horizontal=True):
        site = url.select("Site", "site", sites, clears=("video",))
        names = [path.name for path in study.scored[site]]
        name = url.select("Unseen video", "video", names) if names else None
        sharing = url.select("Sharing", "sharing", SHARING_TITLES, "ssala", help=SHARING_HELP)
        run = study.runs[sharing]
        heads = {name: charts.HEAD_TITLES[name] for name in run.judged[site]}
        detector = url.select("Detector", "head", heads, list(heads)[-1], help=HEAD_HELP)

    if name is not None:
        index, judged = names.index(name), run.judged[site][detector]
        with ui.errors_as_sentences(), st.container(gap="xsmall"):
            path = study.scored[site][index]
            warmth = study.warmth[site][index] if study.warmth else None
            timeline(path, judged, index, warmth, reading.snippet_frames, key="timeline")
            ui.caption(
                f"{'' if folder else 'Synthetic footage. '}Move along the timeline to see each frame. "
                + ("" if warmth is None else "The heat marks places unlike any in the site's normal clips. ")
                + (
                    "This site has too few normal clips for a threshold."
                    if judged.threshold is None
                    else f"Normal clips set the threshold, for {training.false_alarm_rate:.0%} false alarms."
                )
            )

    st.subheader("Does sharing help?")
    methods = study.methods(detector)
    with st.container(gap="xsmall"):
        st.html(_side_by_side(methods))
        ui.caption(
            f"Frame AUC in percent for {charts.HEAD_TITLES[detector]}, where 50 is chance; each site's best "
            "is marked. Below it: the shares of anomalous frames found, and of normal frames falsely flagged."
        )
    with st.container(horizontal=True):
        ui.download("The table as CSV", "video-results.csv", partial(results_csv, methods))
        ui.download("The sites' models", f"video-sites-{sharing}.zip", run.zipped)
    _show_command(folder, reading, replace(training, sharing=sharing), detector)
    _show_run(run, site, SHARING_TITLES[sharing])
    _show_scenes(study, training)


def _show_command(folder: Path | None, reading: Reading, training: Training, detector: str) -> None:
    lines = [] if folder else ["malcom video demo sites"]
    with st.container(gap="xsmall", key="command"):
        lines.append(
            evaluate_command(folder or "sites", reading, training, "--detector", detector, "--compare")
        )
        st.code("\n".join(lines), language="bash", wrap_lines=True)
        ui.caption(
            "This prints the same table. The models have learned from every second video; unzip them for "
            "malcom video score."
        )


def _side_by_side(methods: Mapping[str, Mapping[str, Judged]]) -> str:
    titles = SHARING_TITLES | {name: look.line(name).title for name in ("mahalanobis", "malcom")}
    header = "".join(
        f'<th scope="col">{titles[name]}<small>{METHOD_NOTES[name]}</small></th>' for name in methods
    )
    rows = []
    for site in next(iter(methods.values())):
        results = [method[site] for method in methods.values()]
        best = max(round(one.auc or 0, 3) for one in results)
        cells = (
            f'<td class="{"best" if one.auc is not None and round(one.auc, 3) == best else ""}">'
            f"<b>{_share(one.auc, '.1f')}</b><small><span>{_share(one.recall, '.0f', '%')} found</span> "
            f"<span>{_share(one.false_alarm_rate, '.0f', '%')} false</span></small></td>"
            for one in results
        )
        rows.append(f'<tr><th scope="row">{html.escape(site)}</th>{"".join(cells)}</tr>')
    return f'<div class="sharing"><table><tr><td></td>{header}</tr>{"".join(rows)}</table></div>'


def _share(share: float | None, digits: str, unit: str = "") -> str:
    return "n/a" if share is None else f"{100 * share:{digits}}{unit}"


def _show_run(run: Run, site: str, title: str) -> None:
    if all(one.auc is not None for one in run.judged[site].values()):
        st.subheader(f"ROC at {words.markdown(site)} · {title}")
        ui.chart(
            charts.roc(run.judged[site]),
            "Anomalous frames found against normal frames flagged, with each detector's AUC. A dot marks its "
            "threshold.",
            key="video-roc",
        )
    st.subheader(f"Training · {title}")
    left, right = st.columns(2)
    with left:
        ui.chart(charts.loss_by_round(run.losses), "Each site's mean loss in each round.", key="video-loss")
    with right:
        ui.chart(
            charts.weight_paths(run.path_points, run.path_rounds, list(run.path_variance)),
            "The sites' paths through weight space, by PCA; the large dot is the last round. Sites that "
            "share travel together.",
            key="video-paths",
        )


def _show_scenes(study: Study, training: Training) -> None:
    st.subheader("Which scenes are alike?")
    if not study.scenes:
        ui.caption("Features from .npy files bring no pictures to compare.")
        return
    left, right = st.columns([2, 3])
    with left:
        measures = {name: name.upper() for name in study.similarities}
        measure = url.select("Measure", "measure", measures, training.similarity, kind="segmented_control")
        st.html(tag("div.scenes", (ui.captioned(scene, site) for site, scene in study.scenes.items())))
        ui.caption("Each site's median frame, in which what moves fades away.")
    with right:
        groups = "; ".join(
            " + ".join(group) for group in dict.fromkeys(study.runs["ssala"].partners.values())
        )
        used = (
            f"By {training.similarity.upper()}, these averaged together: {groups}."
            if training.similarity
            else "Here all sites averaged together; Settings can keep sharing to sites that are alike."
        )
        figure = charts.similarity(list(study.scenes), study.similarities[measure], measure)
        ui.chart(figure, f"1 is the same picture. {used}", key="video-similarity")
