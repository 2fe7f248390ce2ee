"""Compare: how well each detector tells the test images from an OOD set, and how sure that is."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from malcom.analysis.bootstrap import RESAMPLES
from malcom.analysis.comparison import Contender, Standing, best_first, difference, differences, judge
from malcom.analysis.latex import leaderboard_latex, metrics_latex
from malcom.analysis.leaderboard import Leaderboard, leaderboard
from malcom.analysis.outlines import Outline, outline
from malcom.analysis.tables import Facts, Standings, metrics, provenance
from malcom.detectors import DEFECT_DETECTOR
from malcom.scorers.metrics import METRIC_TITLES, Metrics, evaluate
from malcom.support.progress import Progress, silent
from malcom_dashboard import look, selection, ui, url, words
from malcom_dashboard.look import LineStyle
from malcom_dashboard.markup import tag
from malcom_dashboard.pages.compare import csv_files, results, score_tables
from malcom_dashboard.pages.compare import pickers as compare_pickers
from malcom_dashboard.pages.compare import pixel_scores as compare_pixels
from malcom_dashboard.pages.compare.figures import (
    CURVES,
    curves_figure,
    differences_figure,
    histograms_figure,
    in_points,
)
from malcom_dashboard.pages.compare.leaderboard import leaderboard_table
from malcom_dashboard.pages.compare.ranking.own_scores import OwnDetector, own_detectors
from malcom_dashboard.pages.compare.save_svg import svg_buttons
from malcom_dashboard.selection import Selection

FEW_DETECTORS = 4
FLATTERED = "These metrics are flattered: the normal images here are ones that the network was trained on."


@dataclass(frozen=True, eq=False)
class Judged:
    """One detector's metrics and curves on one OOD set."""

    standing: Standing
    outline: Outline


@dataclass(frozen=True)
class Field:
    """The detectors being compared: ours by name, and the visitor's."""

    picked: Selection
    detectors: Sequence[str]
    own: Sequence[OwnDetector]

    @property
    def styles(self) -> dict[str, LineStyle]:
        """The line style of each detector, the visitor's own included, by name."""
        return {name: look.line(name) for name in self.detectors} | {
            each.style.title: each.style for each in self.own
        }

    def entries(self, ood: str, progress: Progress = silent) -> list[Judged]:
        """Return the metrics and curves of each detector that has scores for the set `ood`."""
        pair = self.picked.pair
        known: dict[str, Judged] = self.picked.remember(("compare", ood), dict)
        fresh = []
        for number, name in enumerate(self.detectors):
            if name not in known:
                progress("Detectors", number, len(self.detectors))
                fresh.append(Contender(name, pair.scores(name, "test"), pair.scores(name, ood)))
        known |= {entry.standing.name: entry for entry in self._judged(fresh)}
        entries = [known[name] for name in self.detectors]
        for each in self.own:
            if contender := each.against(self.picked, ood):
                entries += each.once("entry", ood, partial(self._judged, [contender]))
        return entries

    def leaderboard(self, sets: Sequence[str], progress: Progress) -> Leaderboard:
        """Rank the chosen detectors, the visitor's own included, over the OOD `sets`."""
        outside = [
            {ood: found for ood in self.picked.ood_sets if (found := each.against(self.picked, ood))}
            for each in self.own
        ]
        return leaderboard(self.picked.pair, self.detectors, sets, outside, progress)

    def metrics(self, name: str, ood: str) -> Metrics | None:
        """Return the metrics of the detector `name` on `ood`; None if an uploaded one lacks that set."""
        for each in self.own:
            if each.style.title == name:
                if (found := each.against(self.picked, ood)) is None:
                    return None
                return each.once("metrics", ood, partial(evaluate, found.in_scores, found.out_scores))
        return self.picked.pair.metrics(name, ood)

    @property
    def key(self) -> tuple[Hashable, ...]:
        """Names these detectors, as part of a job's key."""
        theirs = [(each.upload.id, each.upload.ood, each.scores.name, each.higher_is_in) for each in self.own]
        return (*self.detectors, *theirs)

    def _judged(self, contenders: Sequence[Contender]) -> list[Judged]:
        return [
            Judged(standing, outline(standing.contender.in_scores, standing.contender.out_scores))
            for standing in judge(contenders, self.picked.pair.settings.seed)
        ]


def render() -> None:
    """Draw the Compare page."""
    ui.title("Compare", "How well each detector tells normal test images from OOD ones.")
    picked = selection.current()
    picked.prepare(picked.ood)
    if not picked.pair.has_threshold:
        st.info(FLATTERED, icon=":material/rule:")
    chosen = compare_pickers.pick_detectors(picked)
    own, scored = own_detectors(picked), results.scored_sets(picked)
    field = Field(picked, compare_pickers.those_that_run(picked, chosen, ["test", *scored]), own)
    if not (field.detectors or any(each.against(picked, picked.ood) for each in own)):
        st.info("Choose at least one detector.", icon=":material/info:")
        return
    board = _leaderboard(field, scored)
    remaining = st.container(key="remaining")
    ranked = [placing.name for placing in board.placings]

    st.subheader(f"On {words.markdown(picked.ood)}")
    with st.container(key="one-set"):
        drawn = replace(field, detectors=compare_pickers.pick_drawn(picked, field.detectors, ranked))
        count, pixel_place = _one_set(drawn, is_all=len(drawn.detectors) == len(field.detectors))
    st.subheader("On every OOD set")
    overview = st.container(key="overview")
    _downloads(field, board, scored, count)
    with overview, ui.errors_as_sentences():
        _overview(field, scored, ranked)
    with pixel_place, ui.errors_as_sentences():
        compare_pixels.show(picked, drawn.detectors, scored)
    with remaining:
        results.score_other_sets(picked, scored)


def _leaderboard(field: Field, scored: Sequence[str]) -> Leaderboard:
    picked = field.picked
    with st.container(key="board", gap="xsmall"):
        with st.container(horizontal=True, vertical_alignment="center"):
            st.subheader("Leaderboard", width="stretch")
            alone = url.toggle("This OOD set only", "alone")
        sets = [picked.ood] if alone else list(scored)
        work = partial(field.leaderboard, sets)
        board = picked.computed(("board", tuple(sets), field.key), "Ranking", work, keep=not field.own)
        counted = [name for name in sets if name not in board.uncounted]
        on = f"AUROC on {counted[0]}" if len(counted) == 1 else f"Mean AUROC on {len(counted)} OOD sets"
        if board.uncounted:
            on += f" (not counting {words.count(len(board.uncounted), 'set')} whose images another holds too)"
        searched = ", the search for similar places" * (DEFECT_DETECTOR in field.detectors)
        if board.placings:
            results.table(
                leaderboard_table(board, field.styles),
                f"{on}, in percent. Tinted: the leader and those within its noise. Times leave out the "
                f"pass through the network{searched} and LZW.",
            )
        if board.failures:
            advice = "" if alone else " “This OOD set only” ranks scores that cover one set."
            ui.caption(f"Not ranked: {' '.join(board.failures.values())}{advice}")
    return board


def _one_set(field: Field, is_all: bool) -> tuple[int, DeltaGenerator]:
    """Draw curves, metrics, differences and histograms. Return their detectors' count, and a free place."""
    picked = field.picked
    work, styles = partial(field.entries, picked.ood), field.styles
    entries = picked.computed(("judge", picked.ood, field.key), "Resampling", work, keep=False)
    if not entries:
        st.info("Choose a detector to draw.", icon=":material/info:")
        return 0, st.container(key="pixels")
    standings = [entry.standing for entry in entries]
    outlines = {styles[entry.standing.name]: entry.outline for entry in entries}

    _finding(standings, styles, "" if is_all else "Of those drawn, ")
    _curves(outlines)
    st.subheader("The five metrics")
    results.table(
        score_tables.metrics_table(standings, styles),
        "In percent, the best in bold. Normal (in-distribution) images are the positive class, except in "
        "AUPR-out; both AUPRs depend on the sizes of the sets.",
    )
    place = st.container(key="pixels")
    if len(standings) > 1:
        _differences(standings, styles)
    st.subheader("Scores")
    results.chart(
        histograms_figure({style: each.histogram for style, each in outlines.items()}),
        "Bars are shares of each set, and the less the colours overlap the better: right of the dashed 95% "
        "threshold, an image is flagged.",
        key="histograms",
    )
    return len(standings), place


def _finding(standings: Sequence[Standing], styles: Mapping[str, LineStyle], opening: str) -> None:
    best, *others = best_first(standings)
    auroc = f"{100 * best.metrics.auroc:.1f}"
    verdict = f"has an AUROC of {auroc}, where 50 is chance."
    if others:
        lead, second = difference(best, others[0]), styles[others[0].name].title
        value, low, high = in_points(lead, sign="")
        verdict = f"(AUROC {auroc}) and {second} are too close to tell apart."
        if lead.auroc.excludes_zero:
            margin = f"{value} points above {second} (95% interval {low} to {high})"
            verdict = f"leads with an AUROC of {auroc}, {margin}."
    st.html(tag("p.finding", opening, tag("b", styles[best.name].title), f" {verdict}"))


def _curves(outlines: Mapping[LineStyle, Outline]) -> None:
    with st.container(key="curves", gap="xsmall"):
        with st.container(horizontal=True, vertical_alignment="center", wrap=False):
            st.html(score_tables.legend(outlines))
            zoomed = url.toggle("Zoom to the best corner", "zoom")
        for column, (kind, (title, sentence)) in zip(st.columns(3), CURVES.items(), strict=True):
            with column:
                figure = curves_figure(
                    kind, {style: getattr(each, kind) for style, each in outlines.items()}, zoomed
                )
                results.chart(figure, sentence, key=kind, title=title)


def _differences(standings: Sequence[Standing], styles: Mapping[str, LineStyle]) -> None:
    st.subheader("Are the differences real?")
    shown = differences(standings)
    if len(standings) > FEW_DETECTORS:
        names = [each.name for each in standings]
        titles = words.told_apart([styles[name].title for name in names])
        options = {name: f"{title} against the others" for name, title in zip(names, titles, strict=True)}
        options["all"] = "Every two"
        chosen = url.select("Differences shown", "against", options, best_first(standings)[0].name, width=360)
        if chosen != "all":
            first = next(each for each in standings if each.name == chosen)
            shown = [difference(first, other) for other in best_first(standings) if other is not first]
    results.chart(
        differences_figure(shown, styles),
        f"Each line is a 95% interval from {RESAMPLES:,} paired resamples of the images; where it "
        "touches zero the dot is hollow, and the difference may be luck.",
        key="differences",
    )


def _overview(field: Field, scored: Sequence[str], ranked: Sequence[str]) -> None:
    metric = url.select(
        "Metric", "metric", METRIC_TITLES, kind="segmented_control", label_visibility="collapsed"
    )

    def rows(report: Progress) -> list[score_tables.Row]:
        found: list[score_tables.Row] = []
        styles = field.styles
        for name in dict.fromkeys([*ranked, *styles]):
            style = styles[name]
            report("Detectors", len(found), len(styles))
            known = {ood: metrics for ood in scored if (metrics := field.metrics(name, ood))}
            found.append(
                score_tables.Row(style.title, {ood: getattr(known[ood], metric) for ood in known}, style)
            )
        return found

    found = field.picked.computed(
        ("overview", metric, tuple(scored), tuple(ranked), field.key),
        "Scoring every set",
        rows,
        keep=not field.own,
    )
    floor = 0.5 if metric in ("auroc", "detection_accuracy") else 0
    results.table(
        score_tables.sets_table("Detector", found, field.picked.ood_sets, field.picked.ood, floor),
        f"{METRIC_TITLES[metric]} in percent, with {'OOD' if metric == 'aupr_out' else 'normal'} images as "
        "the positive class: near sets are other classes of the same kind of picture, far sets other kinds.",
    )


def _downloads(field: Field, board: Leaderboard, scored: Sequence[str], drawn: int) -> None:
    pair, ood = field.picked.pair, field.picked.ood
    st.subheader("Download")
    everything = url.toggle("Metrics, differences and scores cover every scored OOD set", "all")
    sets = list(scored) if everything else [ood]
    titles = {name: style.title for name, style in field.styles.items()}

    def tables(write: Callable[[Standings, Facts], str]) -> Callable[[], str]:
        return lambda: write(
            {name: [entry.standing for entry in field.entries(name)] for name in sets},
            provenance(pair, sets, field.detectors),
        )

    def ranking(write: Callable[[Leaderboard, Facts], str]) -> Callable[[], str]:
        return lambda: write(board, provenance(pair, list(board.sets), field.detectors))

    charts = {kind: title for kind, (title, _) in CURVES.items()}
    charts |= ({"differences": "Differences"} if drawn > 1 else {}) | {"histograms": "Histograms"}
    with st.container(gap="xsmall"):
        with st.container(horizontal=True, gap="xsmall"):
            if board.placings:
                ui.download("Leaderboard (CSV)", "leaderboard.csv", ranking(csv_files.leaderboard_csv))
                latex = ranking(partial(leaderboard_latex, titles=titles))
                ui.download("Leaderboard (LaTeX)", "leaderboard.tex", latex)
            ui.download("Metrics (CSV)", "metrics.csv", tables(csv_files.metrics_csv))
            ui.download(
                "Metrics (LaTeX)",
                "metrics.tex",
                tables(lambda standings, facts: metrics_latex(metrics(standings), facts, titles)),
            )
            if drawn > 1 or len(field.detectors) > 1:
                ui.download("Differences (CSV)", "differences.csv", tables(csv_files.differences_csv))
            scores = partial(
                csv_files.scores_csv, pair, field.detectors, sets, [each.as_compared() for each in field.own]
            )
            ui.download("Every image's scores (CSV)", "scores.csv", scores)
        if drawn:
            facts = partial(provenance, pair, [ood], field.detectors)
            svg_buttons(charts, ood, field.picked.remember(("facts", ood, *field.detectors), facts))
        ui.caption("Each file records the seed, the sizes of the sets and the versions of the software.")
