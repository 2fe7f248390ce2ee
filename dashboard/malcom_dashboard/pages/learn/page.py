"""Learn: the method in slides, for a projector or a phone."""

from typing import Any

import streamlit as st

from malcom_dashboard import selection, ui, url
from malcom_dashboard.pad import served
from malcom_dashboard.pages.learn import slide
from malcom_dashboard.pages.learn.compute import Course, Needs, sets_at_hand
from malcom_dashboard.pages.learn.lessons import LESSONS, TITLES
from malcom_dashboard.selection import Selection
from malcom_dashboard.shared.inspection import rate_or_usual

TYPED = ("text", "x", "y")
MAX_FRAME = 999


def render() -> None:
    """Draw the lesson that the URL names."""
    name = url.get_choice("lesson", LESSONS, next(iter(LESSONS)))
    # Progress bars come and go in here, so that the slide keeps its place and stays in full screen.
    with st.container(gap=None):
        ui.header("learn")
        picked = selection.current()
        drawn = _drawn(picked, name)
        if drawn["pad"]:
            drawn = drawn | {"place": served.place(picked.pair, picked.id)}
    texts = {each["name"]: url.get(each["name"], each["start"])[: url.MAX_TEXT] for each in drawn["fields"]}
    slide.COMPONENT("slide", drawn | {"frame": url.get_int("at", 0, MAX_FRAME), "texts": texts}, view=_turn)


def _drawn(picked: Selection, name: str) -> dict[str, Any]:
    """The lesson's view, made once for a pair, after its sets have been through the network."""
    pair, lesson = picked.pair, LESSONS[name]
    sets = [] if lesson.NEEDS is Needs.NO_SET else [picked.ood]
    if lesson.NEEDS is Needs.EVERY_SET:
        sets = sets_at_hand(pair, list(picked.ood_sets), picked.ood)
    picked.prepare(*sets)
    rate = rate_or_usual(pair, picked.rate, "malcom") if sets and picked.check_threshold() else None

    def work(_: object) -> dict[str, Any]:
        return slide.view(lesson.build(Course(pair, picked.ood, sets, rate)), name, TITLES)

    return picked.computed(("lesson", name, rate, *sets), "Preparing the lesson", work)


def _turn(asked: dict[str, Any]) -> None:
    texts = {name: text for name, text in asked["texts"].items() if name in TYPED}
    url.update(lesson=asked["lesson"], at=asked["frame"], **texts)
