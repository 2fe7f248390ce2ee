"""Inspect: why does this image get its verdict?"""

from importlib import import_module

import streamlit as st

from malcom.pairs import judging
from malcom.scorers.registry import DEFECT_DETECTOR
from malcom_dashboard import navigation, selection, ui, url, words
from malcom_dashboard.attempts import scores_by_detector
from malcom_dashboard.pad import served
from malcom_dashboard.pages.inspect import figures, pickers
from malcom_dashboard.pages.inspect.pickers import Shown
from malcom_dashboard.selection import Selection
from malcom_dashboard.shared import reasons, verdicts
from malcom_dashboard.shared.inspection import normal_scores

VIEWS = {"chain": "Step by step", "why": "Why this score", "what-if": "What if", "draw": "Draw"}
"""Each has a folder or a file here, which is imported only when it is opened."""
MENUS = {
    "image": ("Choose an image", "photo_library"),
    "own": ("Your own picture", "add_photo_alternate"),
    "detectors": ("Other detectors", "ballot"),
}


def render() -> None:
    """Draw one image with its verdict, and under it the part that the URL's `view` names."""
    with st.container(key="top", horizontal=True, vertical_alignment="center"):
        ui.header("inspect")
        navigation.link("learn", "New to this? Take the lessons", icon=":material/school:")
    picked = selection.current()
    if url.get("view") == "draw":  # the pad has its own picture and verdict
        with st.container(key="pad-view", gap="xsmall"):
            ui.view_picker(VIEWS, clears=("menu", *served.LINK))
            import_module(f"{__package__}.draw").draw(picked)
        return
    with st.container(key="notices", gap="xsmall"):
        shown = pickers.shown_image(picked)
        picked.check_threshold()
        reasons.prepare(picked)
    with st.container(key="verdict"):
        st.html(_verdict(picked, shown))
        with st.container(key="actions", horizontal=True, gap="xsmall"):
            pickers.next_button(shown)
            pickers.draw_button(picked, shown)
            menu = pickers.menu_buttons(shown, MENUS)
    with st.container(key="panel", gap="xsmall"), ui.errors_as_sentences():
        if menu:
            draw = {"image": pickers.pick_image, "own": pickers.bring_picture, "detectors": _detectors}[menu]
            draw(picked, shown)
    with st.container(key="tools", horizontal=True, vertical_alignment="center", gap="xsmall"):
        # A defect opens on its outline, unless the link follows a channel.
        is_outlined = shown.detector == DEFECT_DETECTOR and words.about_defects.get() and not url.get("layer")
        view = ui.view_picker(VIEWS, "why" if is_outlined else None, clears=("menu",))
        tools = st.container(key="view-tools", horizontal=True, gap="xsmall", width="content")
    with st.container(key="view", gap="xsmall"):
        import_module(f"{__package__}.{view.replace('-', '_')}.page").draw(picked, shown, tools)


def _verdict(picked: Selection, shown: Shown) -> str:
    pair, detector = picked.pair, shown.detector
    scores = judging.calibrated(pair, detector).score(shown.row)
    (verdict,) = verdicts.judge(pair, detector, scores, verdicts.asked_rate(picked), shown.is_fitted_on(pair))
    return figures.verdict(pair, shown.subject, shown.row, verdict, normal_scores(pair, detector))


def _detectors(picked: Selection, shown: Shown) -> None:
    pair, rate = picked.pair, verdicts.asked_rate(picked)
    picked.fit(judging.detector_names(pair))
    scores, failed = scores_by_detector(pair, shown.row, shown.detector)
    judged = [verdicts.judge(pair, *each, rate, shown.is_fitted_on(pair))[0] for each in scores.items()]
    st.html(figures.listing(judged))
    ui.failures(failed.values())
    if rate:
        highest = max((each.rate or rate for each in judged), default=rate)
        ui.caption(
            words.say(
                "p is the share of held-out normal images that a detector finds at least as unusual as this "
                f"one. At {rate:.3g} or less, it calls the image out-of-distribution (OOD)."
            )
            + f" Those with fewer calibration images flag at {highest:.3g}." * (highest > rate)
        )
    with st.container(horizontal=True, vertical_alignment="bottom"):
        verdicts.pick_detector(picked, "Detector for this page", pins=shown.subject.params, width=240)
        navigation.link("compare", "Which detector is best?", icon=":material/show_chart:")
        if rate:
            params: dict[str, object] = {"view": "threshold", "detector": shown.detector}
            navigation.link("compare", "Move the threshold", params, icon=":material/tune:")
