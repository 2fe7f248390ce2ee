"""The ranking: the leaderboard, each detector on each OOD set, and one set in detail."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import streamlit as st

from malcom.analysis import tables
from malcom.analysis.bootstrap import RESAMPLES
from malcom.analysis.comparison import Standing, best_first, difference, differences
from malcom.analysis.latex import leaderboard_latex, metrics_latex
from malcom.analysis.leaderboard import PASSES_NOTE, Leaderboard
from malcom.analysis.outlines import outline
from malcom.analysis.pixel_metrics import PRO_LIMIT, needs_a_pass, pixel_metrics
from malcom.pairs import judging
from malcom.scorers.metrics import METRIC_TITLES
from malcom_dashboard import jobs, look, server, ui, url, words
from malcom_dashboard.components import cells
from malcom_dashboard.components.ledger import ledger
from malcom_dashboard.look import Figure, LineStyle
from malcom_dashboard.pages.compare import csv_files, widgets
from malcom_dashboard.pages.compare.figures import CURVES, DOTS, curves_figure, metrics_table, sets_table
from malcom_dashboard.pages.compare.ranking import figures, pickers
from malcom_dashboard.pages.compare.ranking.compute import Comparison
from malcom_dashboard.pages.compare.ranking.own_scores import own_detectors
from malcom_dashboard.selection import Selection

FEW_DETECTORS = 4
CHARTS = {kind: title for kind, (title, _) in CURVES.items()}
CHARTS |= {"differences": "Differences", "histograms": "Histograms"}
TOO_HIGH = "These metrics are too high: the normal images here are ones that the network was trained on."


def show(picked: Selection) -> None:
    """Draw the ranking of the URL's detectors on the `picked` pair."""
    if not picked.pair.has_threshold:
        st.info(TOO_HIGH, icon=":material/rule:")
    with (toolbar := st.container(key="detectors", horizontal=True, gap="xsmall")):
        chosen = pickers.pick_detectors(picked)
    own, scored = own_detectors(picked, toolbar), widgets.scored_sets(picked)
    compared = Comparison(picked.pair, pickers.usable(picked, chosen, ["test", *scored]), own)
    if not (compared.detectors or any(each.contender(picked.pair, picked.ood) for each in own)):
        st.info("Choose at least one detector.", icon=":material/info:")
        return
    board = _leaderboard(picked, compared, scored)
    ranked = [placing.name for placing in board.placings]
    remaining = st.container(key="remaining")
    with st.container(gap="xsmall"), ui.errors_as_sentences():
        _each_set(picked, compared, scored, ranked)
    with st.container(gap="xsmall"):
        st.subheader(f"On {words.markdown(picked.ood)}")
        drawn = replace(compared, detectors=pickers.pick_drawn(picked, compared.detectors, ranked))
        chart = _one_set(picked, drawn)
    with toolbar.popover("Download", icon=":material/download:"):
        _downloads(picked, compared, board, scored, chart)
    with st.container(gap="xsmall"), ui.errors_as_sentences():
        if drawn.detectors and picked.pair.sets.has_masks(picked.ood):
            _pixel_metrics(picked, drawn.detectors, scored)
    with remaining:
        widgets.score_other_sets(picked, scored)


def _leaderboard(picked: Selection, compared: Comparison, scored: Sequence[str]) -> Leaderboard:
    with st.container(gap="xsmall"):
        top = st.container(gap="xsmall")
        with st.container(horizontal=True):
            notes = st.container(gap="xxsmall")
            alone = url.toggle(words.say("This OOD set only"), "alone")
        sets = (picked.ood,) if alone else tuple(scored)
        with top:
            work = partial(compared.leaderboard, sets)
            board = picked.computed(("board", sets, compared.key), "Ranking", work, keep=not compared.own)
            if board.placings:
                st.html(figures.finding(board, compared.styles))
                ledger(figures.leaderboard_table(board, compared.styles), key="board", on_pick=_open_mistakes)
        counted = [name for name in sets if name not in board.uncounted]
        on = (
            f"AUROC on {counted[0]}"
            if len(counted) == 1
            else words.say(f"Mean AUROC on {len(counted)} OOD sets")
        )
        if board.uncounted:
            on += f" (not counting {words.count(len(board.uncounted), 'set')} whose images another holds too)"
        with notes:
            ui.caption(
                on
                + words.say(
                    ": the chance, in percent, that an out-of-distribution (OOD) image scores higher than a "
                    "normal one, so 50 is guessing. Click a detector to see its mistakes."
                )
            )
            if any(each.extra_passes for each in board.placings):
                ui.caption(PASSES_NOTE)
            widgets.attack_note(picked, compared.detectors, sets)
            if board.failures:
                advice = "" if alone else words.say(" “This OOD set only” ranks scores that cover one set.")
                ui.caption(f"Not ranked: {' '.join(board.failures.values())}{advice}")
    return board


def leave_for(view: str, detector: str | None = None) -> None:
    """Open `view` on one `detector`, by default the last of those ranked. `ranked` keeps the whole list."""
    ranked = st.query_params.get_all("detector")
    last = next((name for name in reversed(ranked) if name not in ("", pickers.EVERY)), None)
    url.update(view=view, ranked=ranked or None, detector=detector or last, against=None)


def reopen(view: str) -> None:
    """Open `view` with the detectors that the ranking was left with."""
    url.update(view=view, detector=st.query_params.get_all("ranked") or None, ranked=None, against=None)


def _open_mistakes(detector: str) -> None:
    leave_for("mistakes", detector)


def _each_set(picked: Selection, compared: Comparison, scored: Sequence[str], ranked: Sequence[str]) -> None:
    st.subheader(words.say("On each OOD set"))
    metric = url.select("Metric", "metric", METRIC_TITLES, kind="pills", label_visibility="collapsed")
    key, styles = ("metrics", tuple(scored), compared.key), compared.styles
    found = picked.computed(key, "Scoring each set", partial(compared.metrics, scored), keep=not compared.own)
    rows = [
        (cells.text(styles[name].title), {ood: getattr(each, metric) for ood, each in found[name].items()})
        for name in dict.fromkeys([*ranked, *styles])
    ]
    chance = 0.5 if metric in ("auroc", "detection_accuracy") else 0
    ledger(sets_table("Detector", rows, picked.ood_sets, chance), key="sets")
    ui.caption(
        words.say(
            f"{METRIC_TITLES[metric]} in percent, with {'OOD' if metric == 'aupr_out' else 'normal'} images "
            "as the positive class. Near sets are other classes of the same kind of picture; far sets, other "
            "kinds."
        )
    )
    widgets.attack_note(picked, compared.detectors, scored)


def _one_set(picked: Selection, drawn: Comparison) -> str | None:
    """Draw one chart and the five metrics. Return the kind of the chart, if there is one."""
    key, styles = ("standings", picked.ood, drawn.key), drawn.styles
    standings = picked.computed(key, "Resampling", lambda _: drawn.standings(picked.ood), keep=not drawn.own)
    if not standings:
        st.info("Choose a detector to draw.", icon=":material/info:")
        return None
    offered = {kind: title for kind, title in CHARTS.items() if kind != "differences" or len(standings) > 1}
    with st.container(horizontal=True, vertical_alignment="center"):
        kind = url.select("Chart", "chart", offered, kind="pills", label_visibility="collapsed")
        if kind == "differences":
            figure, sentence = _differences(standings, styles)
        else:
            figure, sentence = _scores_chart(kind, standings, styles)
    with st.container(key="one-set", horizontal=kind in CURVES, gap="medium"):
        ui.chart(figure, sentence, key="detail", can_save=False)
        with st.container(gap="xsmall"):
            ledger(metrics_table(standings, styles), key="metrics")
            ui.caption(
                words.say(
                    "In percent, the best in bold. Normal (in-distribution) images are the positive class, "
                    "except in AUPR-out; both AUPRs depend on the sizes of the sets."
                )
            )
            widgets.attack_note(picked, drawn.detectors, [picked.ood])
    return kind


def _scores_chart(
    kind: str, standings: Sequence[Standing], styles: Mapping[str, LineStyle]
) -> tuple[Figure, str]:
    outlines = {styles[it.name]: outline(it.contender.in_scores, it.contender.out_scores) for it in standings}
    if kind == "histograms":
        return figures.histograms_figure({style: each.histogram for style, each in outlines.items()}), (
            words.say(
                "Bars are shares of each set, and the less the colours overlap the better. Right of the "
                "dashed line, which 95% of normal images stay below, an image is flagged."
            )
        )
    lines = {style: getattr(each, kind) for style, each in outlines.items()}
    zoomed = url.toggle("Zoom to the best corner", "zoom")
    return curves_figure(kind, lines, zoomed), words.say(f"{CURVES[kind][1]} {DOTS}")


def _differences(standings: Sequence[Standing], styles: Mapping[str, LineStyle]) -> tuple[Figure, str]:
    shown = differences(standings)
    if len(standings) > FEW_DETECTORS:
        ranked = {each.name: each for each in best_first(standings)}
        titles = words.told_apart([styles[name].title for name in ranked])
        options = {name: f"{title} against the others" for name, title in zip(ranked, titles, strict=True)}
        options["all"] = "Every two"
        chosen = url.select("Differences shown", "against", options, width=360, label_visibility="collapsed")
        if chosen != "all":
            shown = [difference(ranked[chosen], other) for name, other in ranked.items() if name != chosen]
    return figures.differences_figure(shown, styles), (
        f"Each line is a 95% interval from {RESAMPLES:,} paired resamples of the images. Where it touches "
        "zero the dot is hollow, and the difference may be luck."
    )


PIXEL_METRICS = (
    ("pixels", "Pixel AUROC", "In percent: the chance that a defect's pixel is hotter than one outside."),
    (
        "aupro",
        "AUPRO",
        "In percent: how much of a defect is found, on average over the thresholds that flag up to "
        f"{PRO_LIMIT:.0%} of the other pixels. A small defect counts as much as a large one.",
    ),
)


def _pixel_metrics(picked: Selection, detectors: Sequence[str], scored: Sequence[str]) -> None:
    """Draw the pixel AUROC and AUPRO on the sets with masks. What needs the network waits for a click."""
    pair, titles = picked.pair, {name: look.line(name).title for name in detectors}
    sets = {name: picked.ood_sets[name] for name in scored if pair.sets.has_masks(name)}
    locating = [name for name in detectors if judging.calibrated(pair, name).scorer.locates()]
    waiting = tuple(name for name in locating if needs_a_pass(pair, name, list(sets)))
    ready = tuple(name for name in locating if name not in waiting)
    st.subheader("Do the heat maps find the defects?")
    work = partial(pixel_metrics, pair, ready, list(sets))
    found = picked.computed(("pixel AUROC", ready, *sets), "Counting pixels", work)
    for place, (id_, title, about) in enumerate(PIXEL_METRICS if locating else ()):
        rows = [
            (cells.text(titles[name]), {ood: it[place] for (each, ood), it in found.items() if each == name})
            for name in locating
        ]
        ledger(sets_table(title, rows, sets), key=id_)
        ui.caption(about)
    if without := [titles[name] for name in detectors if name not in locating]:
        ui.caption(f"No heat map: {', '.join(without)}.")
    if waiting and not server.settings.read_only:
        key, hint = ("pixel AUROC", picked.key, waiting, *sets), "Runs the network over these sets again."
        if jobs.find(key) or st.button("Fill in the missing ones", icon=":material/play_arrow:", help=hint):
            work = partial(pixel_metrics, pair, waiting, list(sets))
            jobs.run(key, "Measuring pixel AUROC", work, keep=False)
            st.rerun()


def _downloads(
    picked: Selection, compared: Comparison, board: Leaderboard, scored: Sequence[str], chart: str | None
) -> None:
    pair, detectors = picked.pair, compared.detectors
    on_every_set = url.toggle(words.say("Metrics, differences and scores on every OOD set"), "all")
    sets = list(scored) if on_every_set else [picked.ood]
    titles = {name: style.title for name, style in compared.styles.items()}

    def by_set(write: Callable[[tables.Standings, tables.Facts], str]) -> str:
        return write({ood: compared.standings(ood) for ood in sets}, tables.provenance(pair, sets, detectors))

    def ranking(write: Callable[[Leaderboard, tables.Facts], str]) -> str:
        return write(board, tables.provenance(pair, list(board.sets), detectors))

    def as_latex(standings: tables.Standings, facts: tables.Facts) -> str:
        return metrics_latex(tables.metrics(standings), facts, titles)

    with st.container(horizontal=True, gap="xsmall"):
        if board.placings:
            ui.download("Leaderboard (CSV)", "leaderboard.csv", partial(ranking, csv_files.leaderboard_csv))
            latex = partial(ranking, partial(leaderboard_latex, titles=titles))
            ui.download("Leaderboard (LaTeX)", "leaderboard.tex", latex)
        ui.download("Metrics (CSV)", "metrics.csv", partial(by_set, csv_files.metrics_csv))
        ui.download("Metrics (LaTeX)", "metrics.tex", partial(by_set, as_latex))
        if len(titles) > 1:
            ui.download("Differences (CSV)", "differences.csv", partial(by_set, csv_files.differences_csv))
        own = [each.as_compared() for each in compared.own]
        scores = partial(csv_files.scores_csv, pair, detectors, sets, own)
        ui.download("Every image's scores (CSV)", "scores.csv", scores)
    if chart:
        widgets.svg_buttons(picked, {"detail": CHARTS[chart]}, detectors)
    ui.caption("Each file records the seed, the sizes of the sets and the versions of the software.")
