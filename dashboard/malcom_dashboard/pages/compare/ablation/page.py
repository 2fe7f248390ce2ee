"""The ablation: the paper's Table 2 on this pair, any other choice of features, and the method's settings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import streamlit as st

from malcom.analysis import ablation
from malcom.analysis.ablation import Ablated, Outcome
from malcom.analysis.comparison import Standing, difference, judge
from malcom.analysis.outlines import outline
from malcom.pairs import judging
from malcom.scorers.pooling import Pooling, last_features
from malcom.support.progress import Progress
from malcom_dashboard import jobs, look, server, ui, url, words
from malcom_dashboard.components import cells
from malcom_dashboard.components.ledger import ledger
from malcom_dashboard.look import LineStyle
from malcom_dashboard.markup import tag
from malcom_dashboard.pages.compare import csv_files, widgets
from malcom_dashboard.pages.compare.ablation import figures
from malcom_dashboard.pages.compare.ablation.figures import POOLING_STYLES, STUDY_AXES
from malcom_dashboard.pages.compare.figures import DOTS, curves_figure, in_points, percent, sets_table
from malcom_dashboard.selection import Selection

YOURS = LineStyle("Your choice", look.ACCENT, "dot")
POOLINGS = {"-".join(kinds): style.title for kinds, style in POOLING_STYLES.items()}
CHARTS = {"roc": "ROC", "layers": "One layer at a time", "settings": "Other settings"}
STUDY_TITLES = {
    "reference": "5 reference images",
    "levels": "2 to 8 levels",
    "scan": "Row or column scan",
    "compressor": "LZ78, zlib, bz2",
    "measure": "LZW length, textbook NCD",
}
STUDY_SENTENCES = {
    "reference": "If the dots are level, it does not matter which image the others are compared with.",
    "levels": "More levels keep more of each map's detail, and more of its noise.",
    "scan": "A Hilbert curve keeps neighbouring cells close in the string; rows and columns only one way.",
    "compressor": "If the dots are level, any compressor will do. zlib and bz2 count bytes, not phrases.",
    "measure": "LZW length needs no reference image; the textbook NCD is another formula for tNCD's lengths.",
}
FEATURES = (
    "Which of MALCOM's features do the work? GAP (global average pooling) is a feature map's mean. tNCD "
    "(a normalized compression distance) is how differently it compresses from the reference image's map."
)
NEW_PASS = "This sends the fitting, test and OOD images through the network again, and caches the results."


def show(picked: Selection) -> None:
    """Draw the ablation of MALCOM on the `picked` pair."""
    pair, ood, scored = picked.pair, picked.ood, widgets.scored_sets(picked)
    ui.caption(FEATURES)
    with (toolbar := st.container(horizontal=True, vertical_alignment="bottom", gap="medium")):
        kinds = url.select("Features", "pooling", POOLINGS, "gap-tncd", kind="pills")
        layers = {layer.name: words.markdown(layer.name) for layer in pair.layers}
        names = url.multiselect("Layers, from input to output", "layers", layers, list(layers), wrap=True)
    paper = _ablate(picked, ablation.paper_rows(pair), scored)
    chosen = Pooling(tuple(kinds.split("-")), tuple(names)) if names else None
    yours = next((each for each in paper if each.pooling == chosen), None)
    with st.container(gap="xxsmall"):
        if chosen:
            yours = yours or _ablate(picked, [chosen], scored)[0]
            _finding(picked, yours, paper[-1])
        else:
            st.info("Choose at least one layer.", icon=":material/info:")
    choices = list(dict.fromkeys([*paper, yours or paper[-1]]))
    _table(picked, choices, paper[-1], yours)
    remaining = st.container(key="remaining")

    st.subheader(f"On {words.markdown(ood)}")
    first = "settings" if url.get("ran") or url.get("study") else "roc"
    kind = url.select("Chart", "chart", CHARTS, first, kind="pills", label_visibility="collapsed")
    known: dict[str, list[Outcome]] = picked.remember(("studies", ood), dict)
    studies, saved = [], {kind: CHARTS[kind]}
    with st.container(width="stretch" if kind == "settings" else 720):
        if kind == "settings":
            quick = [study for study in STUDY_TITLES if study != "compressor"]
            studies = url.multiselect("Vary, on all layers", "study", STUDY_TITLES, quick, wrap=True)
            saved = {f"study_{study}": STUDY_AXES[study] for study in studies if study in known}
        elif kind == "roc":
            _roc(picked, paper, yours)
        else:
            _each_layer(picked)
        controls, done = st.container(gap="xsmall"), {it: known[it] for it in studies if it in known}
        _studies(done, gap_alone=paper[-3].metrics[ood].auroc)
    with toolbar.popover("Download", icon=":material/download:"):
        ui.download("The table (CSV)", "ablation.csv", partial(csv_files.ablation_csv, pair, choices, scored))
        if done:
            outcomes = partial(csv_files.studies_csv, pair, done, ood)
            ui.download("Other settings (CSV)", "settings.csv", outcomes)
        widgets.svg_buttons(picked, saved)
    with controls, ui.errors_as_sentences():
        if missing := [study for study in studies if study not in done]:
            _run_studies(picked, missing, known)
    with remaining:
        widgets.score_other_sets(picked, scored)


def _ablate(picked: Selection, poolings: Sequence[Pooling], sets: Sequence[str]) -> list[Ablated]:
    def work(report: Progress) -> list[Ablated]:
        found: list[Ablated] = []
        for pooling in poolings:
            report("Choices of features", len(found), len(poolings))
            found.append(ablation.ablate(picked.pair, pooling, sets))
        return found

    return picked.computed(("ablated", *poolings, *sets), "Fitting", work)


def _title(picked: Selection, choice: Ablated) -> str:
    """For example "GAP + tNCD (all layers)"."""
    names, layers = tuple(layer.name for layer in picked.pair.layers), tuple(choice.pooling.layers)
    where = {names[-1:]: "last layer", names: "all layers"}.get(layers, ", ".join(layers))
    return f"{POOLING_STYLES[tuple(choice.pooling.kinds)].title} ({where})"


def _is_mahalanobis(picked: Selection, choice: Ablated) -> bool:
    """On a transformer the Mahalanobis detector reads the embedding, which is no row of the paper's table."""
    return choice.pooling == last_features(picked.pair.features("train"))


def _finding(picked: Selection, yours: Ablated, malcom: Ablated) -> None:
    ood, verdict = picked.ood, ": this is MALCOM as published."

    def standings() -> list[Standing]:
        return judge([each.contender("", ood) for each in (yours, malcom)], picked.pair.settings.seed)

    if yours is not malcom:
        lead = difference(*picked.remember(("against MALCOM", yours.pooling, ood), standings)).auroc
        verdict = ", or {} against MALCOM (95% interval {} to {}).".format(*in_points(lead))
    auroc = f" has an AUROC of {percent(yours.metrics[ood].auroc)}"
    st.html(tag("p.finding", f"On {ood}, ", tag("b", _title(picked, yours)), auroc, verdict))
    for note in yours.notes:
        ui.caption(note)


def _table(picked: Selection, choices: Sequence[Ablated], malcom: Ablated, yours: Ablated | None) -> None:
    def baseline(_: Progress) -> dict[str, float]:
        return {ood: picked.pair.metrics("baseline", ood).auroc for ood in malcom.metrics}

    rows = []
    if judging.applies(picked.pair, "baseline"):
        aurocs = picked.computed(("baseline", *malcom.metrics), "Scoring", baseline)
        rows.append((cells.text("Softmax only", "Baseline"), aurocs))
    for each in choices:
        note = "MALCOM" if each is malcom else "Mahalanobis" if _is_mahalanobis(picked, each) else None
        tint = look.translucent(look.ACCENT, 0.17) if each is yours else None
        name = cells.text(_title(picked, each), note, strong=each is yours, tint=tint)
        rows.append((name, {ood: metrics.auroc for ood, metrics in each.metrics.items()}))
    with st.container(gap="xsmall"):
        ledger(sets_table("Features", rows, picked.ood_sets), key="sets")
        ui.caption(
            "The paper's Table 2 computed on this pair, with your choice marked: AUROC in percent, the best "
            "of each column in bold."
        )


def _roc(picked: Selection, paper: Sequence[Ablated], yours: Ablated | None) -> None:
    first = look.line("mahalanobis")
    first = first if _is_mahalanobis(picked, paper[0]) else replace(first, title="GAP (last layer)")
    shown = {first: paper[0], look.line("malcom"): paper[-1]}
    if yours and yours not in shown.values():
        shown[YOURS] = yours
    lines = {style: outline(it.scores["test"], it.scores[picked.ood]).roc for style, it in shown.items()}
    ui.chart(
        curves_figure("roc", lines),
        words.say(f"Nearer the top left is better. {DOTS}"),
        key="roc",
        can_save=False,
    )


def _each_layer(picked: Selection) -> None:
    aurocs: dict[tuple[str, ...], list[float]] = {}
    for each in _ablate(picked, ablation.single_layers(picked.pair), [picked.ood]):
        aurocs.setdefault(tuple(each.pooling.kinds), []).append(each.metrics[picked.ood].auroc)
    figure = figures.layers_figure([layer.name for layer in picked.pair.layers], aurocs)
    ui.chart(figure, "Each point is a detector fitted on one layer alone.", key="layers", can_save=False)


def _studies(done: Mapping[str, Sequence[Outcome]], gap_alone: float) -> None:
    columns: list[ui.Place] = []
    for study, outcomes in done.items():
        columns = columns or list(st.columns(2, gap="medium"))
        aurocs = [each.with_gap.metrics.auroc for each in outcomes]
        with columns.pop(0):
            st.markdown(f"**{STUDY_AXES[study]}: {percent(min(aurocs))} to {percent(max(aurocs))} with GAP**")
            figure = figures.study_figure(outcomes, gap_alone)
            ui.chart(figure, STUDY_SENTENCES[study], key=f"study_{study}", can_save=False)
    if done:
        ui.caption("The setting in use is shaded, and each line through a dot is its 95% bootstrap interval.")


def _run_studies(picked: Selection, studies: list[str], known: dict[str, list[Outcome]]) -> None:
    """Offer to run `studies`, or wait for those that are running. Their outcomes go into `known`."""
    key = ("studies", picked.key, picked.ood)
    job = jobs.find(key)
    if job is None:
        costly = [study for study in studies if ablation.needs_pass(picked.pair, study, picked.ood)]
        if not (asked := _ask(studies, costly)):
            return

        def work(report: Progress) -> None:
            known.update(ablation.run_studies(picked.pair, asked, picked.ood, report))

        job = jobs.start(key, "Varying the settings", work, keep=False, long=bool({*asked} & {*costly}))
    jobs.wait(job)
    st.rerun()


def _ask(studies: list[str], costly: list[str]) -> list[str]:
    """Return the studies to run now. With `ran` in the URL, the cached ones need no click."""
    cached = [study for study in studies if study not in costly]
    if costly and server.settings.read_only:
        left_out = "; ".join(STUDY_TITLES[study] for study in costly)
        ui.caption(f"Not offered in a read-only classroom, as they need a new pass: {left_out}.")
        studies, costly = cached, []
    if not studies or (cached and url.get("ran")):
        return cached
    with st.container(horizontal=True, vertical_alignment="center"):
        pressed = st.button("Run", type="primary", icon=":material/play_arrow:", key="run-studies")
        slow = " zlib and bz2 take minutes." * ("compressor" in costly)
        ui.caption(NEW_PASS + slow if costly else "This needs no new pass through the network.")
    if pressed:
        url.update(ran=1)
    return studies if pressed else []
