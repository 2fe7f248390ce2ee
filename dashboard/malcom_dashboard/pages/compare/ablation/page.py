"""Ablation: the paper's Table 2 on this pair, any other choice of features, and the method's settings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from malcom.analysis import ablation
from malcom.analysis.ablation import Ablated, Outcome
from malcom.analysis.comparison import Standing, difference, judge
from malcom.analysis.outlines import Line, outline
from malcom.analysis.tables import provenance
from malcom.pairs import judging
from malcom.scorers.pooling import Pooling, last_features
from malcom.support.progress import Progress
from malcom_dashboard import jobs, look, selection, server, ui, url, words
from malcom_dashboard.look import LineStyle
from malcom_dashboard.markup import tag
from malcom_dashboard.pages.compare import csv_files, results, score_tables
from malcom_dashboard.pages.compare.ablation.figures import (
    KIND_TITLES,
    POOLING_STYLES,
    STUDY_AXES,
    layers_figure,
    study_figure,
)
from malcom_dashboard.pages.compare.figures import curves_figure, in_points
from malcom_dashboard.pages.compare.save_svg import svg_buttons
from malcom_dashboard.selection import Selection

YOURS = LineStyle("Your choice", look.ACCENT, "dot")
POOLINGS = {"-".join(kinds): style.title for kinds, style in POOLING_STYLES.items()}
STUDY_TITLES = {
    "reference": "5 reference images",
    "levels": "2 to 8 levels",
    "scan": "Row or column scan",
    "measure": "LZW length, textbook NCD",
}
STUDY_SENTENCES = {
    "reference": "If the dots are level, it does not matter which image the others are compared with.",
    "levels": "More levels keep more of each map's detail, and more of its noise.",
    "scan": "A Hilbert curve keeps neighbouring cells close in the string; rows and columns only one way.",
    "measure": "LZW length needs no reference image; the textbook NCD is another formula for tNCD's lengths.",
}
NEW_PASS = "This sends the fitting, test and OOD images through the network again, and caches the results."

Studies = Mapping[str, Sequence[Outcome]]


def render() -> None:
    """Draw the Ablation page."""
    ui.title("Ablation", "Which parts of MALCOM do the work? Take them away and see.")
    picked = selection.current()
    picked.prepare(picked.ood)
    scored = results.scored_sets(picked)
    chosen = _choose(picked)
    paper = _ablated(picked, ablation.paper_rows(picked.pair), scored)
    yours = next((each for each in paper if each.pooling == chosen), None)
    finding = st.container(gap="xxsmall")
    with finding:
        if chosen is None:
            st.info("Choose at least one layer.", icon=":material/info:")
        elif yours is None:
            [yours] = _ablated(picked, [chosen], scored)

    _table_2(picked, paper, yours, scored)
    remaining = st.container()
    left, right = st.columns(2, gap="medium")
    with left:
        _against_malcom(picked, paper, yours, finding)
    with right:
        _each_layer(picked)

    st.subheader("Other settings")
    studies = url.multiselect("Vary, on all layers", "study", STUDY_TITLES, list(STUDY_TITLES))
    controls, charts = st.container(gap="xsmall"), st.container(key="studies")
    known: dict[str, list[Outcome]] = picked.remember(("studies", picked.ood), dict)
    done = {study: known[study] for study in studies if study in known}
    gap_alone = paper[-3].metrics[picked.ood].auroc
    with charts:
        _studies(done, gap_alone)
    _downloads(picked, [*paper, *([] if yours is None or yours in paper else [yours])], scored, done)
    with controls, ui.errors_as_sentences():
        _run_studies(picked, [study for study in studies if study not in done], known)
    with remaining:
        results.score_other_sets(picked, scored)


def _choose(picked: Selection) -> Pooling | None:
    layers = {layer.name: words.markdown(layer.name) for layer in picked.pair.layers}
    with st.container(horizontal=True, gap="medium"):
        kinds = url.select(
            "Pooling",
            "pooling",
            POOLINGS,
            "gap-tncd",
            kind="segmented_control",
            help="GAP is a feature map's mean. tNCD is how unlike the reference image's map it compresses.",
        )
        names = url.multiselect("Layers, from input to output", "layers", layers, list(layers))
    return Pooling(tuple(kinds.split("-")), tuple(names)) if names else None


def _ablated(picked: Selection, poolings: Sequence[Pooling], sets: Sequence[str]) -> list[Ablated]:
    def work(report: Progress) -> list[Ablated]:
        found: list[Ablated] = []
        for pooling in poolings:
            report("Choices of features", len(found), len(poolings))
            found.append(ablation.ablate(picked.pair, pooling, sets))
        return found

    return picked.computed(("ablated", *poolings, *sets), "Fitting", work)


def _describe(pooling: Pooling, picked: Selection) -> tuple[str, str]:
    """A choice's features, and its layers."""
    names = tuple(layer.name for layer in picked.pair.layers)
    where = {names[-1:]: "last layer", names: "all layers"}.get(
        tuple(pooling.layers), ", ".join(pooling.layers)
    )
    return " + ".join(KIND_TITLES[kind] for kind in pooling.kinds), where


def _is_mahalanobis(ablated: Ablated, picked: Selection) -> bool:
    """On a transformer that detector reads the embedding, which is no row of the paper's table."""
    return ablated.pooling == last_features(picked.pair.features("train"))


def _table_2(
    picked: Selection, paper: Sequence[Ablated], yours: Ablated | None, scored: Sequence[str]
) -> None:
    def row(each: Ablated) -> score_tables.Row:
        values = {ood: metrics.auroc for ood, metrics in each.metrics.items()}
        return score_tables.Row(
            "{} ({})".format(*_describe(each.pooling, picked)), values, is_chosen=each is yours
        )

    def baseline(_: Progress) -> dict[str, float]:
        return {ood: picked.pair.metrics("baseline", ood).auroc for ood in scored}

    rows = [row(each) for each in paper]
    rows[-1] = replace(rows[-1], remark="MALCOM")
    if _is_mahalanobis(paper[0], picked):
        rows[0] = replace(rows[0], remark="Mahalanobis")
    if judging.applies(picked.pair, "baseline"):
        softmax = picked.computed(("baseline", *scored), "Scoring", baseline)
        rows.insert(0, score_tables.Row("Softmax only", softmax, remark="Baseline"))
    if yours is not None and yours not in paper:
        rows.append(row(yours))
    results.table(
        score_tables.sets_table("Features", rows, picked.ood_sets, picked.ood, 0.5),
        "The paper's Table 2 computed on this pair, your choice marked: AUROC in percent, the best of "
        "each column in bold, normal images as the positive class.",
    )


def _against_malcom(
    picked: Selection, paper: Sequence[Ablated], yours: Ablated | None, finding: DeltaGenerator
) -> None:
    def judged(each: Ablated) -> tuple[Standing, Line]:
        ours, seed = each.contender("choice", picked.ood), picked.pair.settings.seed
        return picked.remember(
            ("judged", each.pooling, picked.ood),
            lambda: (judge([ours], seed)[0], outline(ours.in_scores, ours.out_scores).roc),
        )

    malcom = paper[-1]
    first = look.line("mahalanobis")
    first = first if _is_mahalanobis(paper[0], picked) else replace(first, title="GAP (last layer)")
    shown = {first: paper[0], look.line("malcom"): malcom}
    if yours is not None:
        if yours not in shown.values():
            shown[YOURS] = yours
        standing = judged(yours)[0]
        features, layers = _describe(yours.pooling, picked)
        verdict = ": this is MALCOM as published."
        if yours is not malcom:
            value, low, high = in_points(difference(standing, judged(malcom)[0]))
            verdict = f", or {value} against MALCOM (95% interval {low} to {high})."
        auroc = f" has an AUROC of {100 * standing.metrics.auroc:.1f}"
        finding.html(
            tag("p.finding", f"On {picked.ood}, ", tag("b", f"{features} ({layers})"), auroc, verdict)
        )
        for note in yours.notes:
            finding.caption(words.markdown(note))
    results.chart(
        curves_figure("roc", {style: judged(each)[1] for style, each in shown.items()}, legend=True),
        "Nearer the top left is better; a dot marks the threshold that accepts 95% of normal images.",
        key="ablation_roc",
        title=f"ROC on {picked.ood}",
    )


def _each_layer(picked: Selection) -> None:
    singles = _ablated(picked, ablation.single_layers(picked.pair), [picked.ood])
    aurocs: dict[tuple[str, ...], list[float]] = {}
    for each in singles:
        aurocs.setdefault(tuple(each.pooling.kinds), []).append(each.metrics[picked.ood].auroc)
    results.chart(
        layers_figure([layer.name for layer in picked.pair.layers], aurocs),
        "Each point is a detector fitted on one layer alone; the higher it is, the more that layer tells.",
        key="layers",
        title=f"One layer at a time on {picked.ood}",
    )


def _run_studies(picked: Selection, studies: list[str], known: dict[str, list[Outcome]]) -> None:
    """Offer the studies that have no result yet, and wait for those under way."""
    key = ("studies", picked.key, picked.ood)
    job = jobs.find(key)
    if job is None:
        costly = [study for study in studies if ablation.needs_pass(picked.pair, study, picked.ood)]
        if not (asked := _ask(picked, studies, costly)):
            return

        def work(report: Progress) -> None:
            known.update(ablation.run_studies(picked.pair, asked, picked.ood, report))

        job = jobs.start(key, "Varying the settings", work, keep=False, long=bool({*asked} & {*costly}))
    jobs.wait(job)
    st.rerun()


def _ask(picked: Selection, studies: list[str], costly: list[str]) -> list[str]:
    """The studies to run now. A link to a view that ran them reopens the cached ones unasked."""
    cached = [study for study in studies if study not in costly]
    if costly and server.settings.read_only:
        left_out = "; ".join(STUDY_TITLES[study] for study in costly)
        ui.caption(f"Not offered in a read-only classroom, as they need a new pass: {left_out}.")
        studies, costly = cached, []
    if not studies or (cached and url.get("ran")):
        return cached
    with st.container(horizontal=True, vertical_alignment="center"):
        pressed = st.button("Run", type="primary", icon=":material/play_arrow:", key="run-studies")
        ui.caption(NEW_PASS if costly else "This needs no new pass through the network.")
    if pressed:
        url.update(ran=1)
    return studies if pressed else []


def _studies(done: Studies, gap_alone: float) -> None:
    columns: list[DeltaGenerator] = []
    for study, outcomes in done.items():
        columns = columns or list(st.columns(2, gap="medium"))
        aurocs = [100 * each.with_gap.metrics.auroc for each in outcomes]
        title = f"{STUDY_AXES[study]}: {min(aurocs):.1f} to {max(aurocs):.1f} with GAP"
        with columns.pop(0):
            results.chart(
                study_figure(outcomes, gap_alone), STUDY_SENTENCES[study], key=f"study_{study}", title=title
            )
    if done:
        ui.caption("The setting in use is shaded, and each line through a dot is its 95% bootstrap interval.")


def _downloads(picked: Selection, choices: Sequence[Ablated], scored: Sequence[str], done: Studies) -> None:
    pair, ood = picked.pair, picked.ood
    st.subheader("Download")
    with st.container(gap="xsmall"):
        with st.container(horizontal=True, gap="xsmall"):
            ui.download(
                "The table (CSV)", "ablation.csv", partial(csv_files.ablation_csv, pair, choices, scored)
            )
            if done:
                ui.download(
                    "Other settings (CSV)", "settings.csv", partial(csv_files.studies_csv, pair, done, ood)
                )
        charts = {"ablation_roc": "ROC", "layers": "Layers"} | {
            f"study_{each}": STUDY_AXES[each] for each in done
        }
        svg_buttons(charts, ood, picked.remember(("facts", ood), partial(provenance, pair, [ood])))
