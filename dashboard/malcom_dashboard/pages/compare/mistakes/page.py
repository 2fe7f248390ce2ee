"""Diagnose: from a false-alarm rate to the images that go wrong, and from one of those to its reasons."""

import numpy as np
import streamlit as st

from malcom.analysis.outlines import outline
from malcom.pairs import judging
from malcom_dashboard import look, selection, ui, url
from malcom_dashboard.components.ledger import ledger
from malcom_dashboard.components.stepped import stepped
from malcom_dashboard.pages.compare.figures import CURVES, curves_figure
from malcom_dashboard.pages.compare.mistakes import compute as mistakes
from malcom_dashboard.pages.compare.mistakes import disagreements
from malcom_dashboard.pages.compare.mistakes import figures as charts
from malcom_dashboard.pages.compare.mistakes.compute import OperatingPoint
from malcom_dashboard.pages.inspect.explanation import explain
from malcom_dashboard.selection import Selection
from malcom_dashboard.shared import subjects, verdicts

VIEWS = {"mistakes": "Mistakes", "disagreements": "Disagreements"}
WORST = 18
MISTAKES = {"misses": "OOD, yet passed.", "false-alarms": "Normal, yet flagged."}
# Runs when an explanation takes the place of the galleries, which may lie far down the page.
TO_THE_TOP = "<script>document.querySelector('[data-testid=stMain]')?.scrollTo(0, 0)</script>"


def render() -> None:
    """Draw the Diagnose page."""
    ui.title("Diagnose", "Why was this image flagged, and why was that one missed?")
    picked = selection.current()
    picked.prepare(picked.ood)
    subject = subjects.asked_subject(picked)
    if not picked.check_threshold():
        _scores_only(picked, subject)
        return
    view = url.get_choice("view", VIEWS, "mistakes")
    rates, rate = mistakes.possible_rates(picked.pair), picked.rate

    st.html("<style>.st-key-url-view button { min-height: 2.5rem; }</style>")
    with st.container(horizontal=True, vertical_alignment="bottom", gap="xsmall"):
        if subject:
            _back_to(view)
        else:
            url.select("Show", "view", VIEWS, kind="segmented_control", label_visibility="collapsed")
        detector = verdicts.pick_detector(picked, "Detector", width=206)
        compares = view == "disagreements" and not subject
        other = disagreements.pick_other(picked, detector, rates, rate) if compares else None

    picked.require([detector, other] if other else [detector], "test", picked.ood)
    if subject:
        if view == "mistakes":
            point = mistakes.operating_point(picked.pair, detector, picked.ood, rate)
            _siblings(picked, detector, point, subject)
        explain(picked, subject, detector)
        st.html(TO_THE_TOP, unsafe_allow_javascript=True)
    elif other:
        disagreements.show(picked, detector, other, rate)
    else:
        _mistakes(picked, detector, rates, rate)


def _back_to(view: str) -> None:
    back = dict.fromkeys(["set", "image", "part", "place"])
    st.button(f"Back to the {view}", icon=":material/arrow_back:", on_click=url.update, kwargs=back)


def _scores_only(picked: Selection, subject: subjects.Subject | None) -> None:
    """Without a threshold there are no mistakes, but a curve, and images on the wrong end of the scores."""
    pair, ood = picked.pair, picked.ood
    with st.container(horizontal=True, vertical_alignment="bottom", gap="xsmall"):
        if subject:
            _back_to("images")
        detector = verdicts.pick_detector(picked, "Detector", width=206)
    picked.require([detector], "test", ood)
    if subject:
        explain(picked, subject, detector)
        return
    left, right = st.columns(2, gap="medium")
    with left:
        st.subheader(f"ROC curve: AUROC {pair.metrics(detector, ood).auroc:.1%}")
        line = outline(pair.scores(detector, "test"), pair.scores(detector, ood)).roc
        ui.chart(curves_figure("roc", {look.line(detector): line}), CURVES["roc"][1], key="roc")
    with right.container(gap="xsmall"):
        for name, key, label in [
            (ood, "lowest", "OOD images that score lowest"),
            ("test", "highest", "Normal images that score highest"),
        ]:
            st.subheader(label)
            rows = mistakes.hardest_rows(pair, detector, name, WORST)
            subjects.show_rows(picked, name, rows, detector, key=key, label=label)
        ui.caption(subjects.invitation(pair))


def _mistakes(picked: Selection, detector: str, rates: list[float], rate: float) -> None:
    pair, ood = picked.pair, picked.ood

    def scene() -> dict[str, object]:
        points = [mistakes.operating_point(pair, detector, ood, each) for each in rates]
        return charts.alarm_scene(detector, points, judging.calibration_count(pair))

    stepped(
        picked.remember(("alarm scene", detector, ood), scene),
        rates.index(rate),
        key="alarms",
        on_release=lambda step: url.update(rate=rates[step]),
    )
    point = mistakes.operating_point(pair, detector, ood, rate)
    left, right = st.columns(2, gap="medium")
    for column, name, key, is_wrong, verb, colour in [
        (left, ood, "misses", point.is_miss, "missed", look.OOD_COLOUR),
        (right, "test", "false-alarms", point.is_false_alarm, "flagged", look.IN_COLOUR),
    ]:
        label, rows = _worst(point, name)
        invitation = subjects.invitation(pair) if len(rows) else "There are none at this rate."
        with column.container(gap="xsmall"):
            st.subheader(label)
            ui.caption(f"{MISTAKES[key]} {invitation}")
            subjects.show_rows(picked, name, rows, detector, key=key, label=label)
            _by_class(picked, name, is_wrong, verb, colour)


def _worst(point: OperatingPoint, name: str) -> tuple[str, np.ndarray]:
    """A heading, and the rows of the worst mistakes in the test set or the OOD set."""
    if name == "test":
        return "The worst false alarms", point.worst_false_alarms(WORST)
    return "The worst misses", point.worst_misses(WORST)


def _by_class(picked: Selection, name: str, is_wrong: np.ndarray, key: str, colour: str) -> None:
    """By true class, and by the network's guess too if the set has few classes or none."""
    pair = picked.pair
    table, (truth, names) = pair.features(name), subjects.true_classes(picked, name)
    groupings = [] if truth is None else [("class", truth[table.indices], names)]
    groupings += [("guess", table.predictions, pair.classes)] if judging.predictions_matter(pair) else []
    shown = 0
    for by, labels, classes in groupings:
        rates = mistakes.rates_by_class(labels, is_wrong)
        if rates and shown < charts.MAX_CLASSES // 2:
            ledger(charts.class_rates(rates, classes, f"Rate by {by}", colour), key=f"{key}-by-{by}")
            shown += len(rates)


def _siblings(picked: Selection, detector: str, point: OperatingPoint, subject: subjects.Subject) -> None:
    """The gallery that the image came from, so that the next one is a click away."""
    label, rows = _worst(point, subject.set)
    if subject.set in (picked.ood, "test") and len(rows):
        with st.container(gap="xxsmall"):
            ui.caption(f"{label} of {look.line(detector).title}:")
            chosen = int(subject.id)
            subjects.show_rows(
                picked, subject.set, rows, detector, key="siblings", label=label, selected=chosen
            )
