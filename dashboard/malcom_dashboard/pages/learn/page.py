"""Learn: the method in slides, for a projector or a phone."""

from collections.abc import Mapping
from typing import Any

import streamlit as st

from malcom_dashboard import selection, ui, url
from malcom_dashboard.pages.learn import slide
from malcom_dashboard.pages.learn.compute.strings import MAX_CODE_POINTS
from malcom_dashboard.pages.learn.lessons import LESSONS, TITLES
from malcom_dashboard.pages.learn.lessons.common import Course, Needs
from malcom_dashboard.selection import Selection

TYPED = ("text", "x", "y")
MAX_FRAME = 999
FILL_THE_WINDOW = '<style>.stApp [data-testid="stMainBlockContainer"] { padding-bottom: 0; }</style>'


def render() -> None:
    """Draw the lesson that the URL names."""
    st.html(FILL_THE_WINDOW)
    name = url.get_choice("lesson", LESSONS, next(iter(LESSONS)))
    # Progress bars come and go in here, so that the slide keeps its place and stays in full screen.
    with st.container(gap=None):
        ui.title("Learn", "The method, step by step. Turn with the arrow keys or a clicker.")
        drawn = _drawn(selection.current(), name)
    # One more than is ever read, so that a longer text is still known to have been cut.
    texts = {
        each["name"]: url.get(each["name"], each["start"])[: MAX_CODE_POINTS + 1] for each in drawn["fields"]
    }
    slide.show(drawn, url.get_int("at", 0, MAX_FRAME), texts, _write_url)


def sets_at_hand(picked: Selection) -> list[str]:
    """Return the `picked` pair's OOD sets that need no download, and the picked one."""
    return [
        name for name in picked.ood_sets if name == picked.ood or not picked.pair.missing_downloads([name])
    ]


def _drawn(picked: Selection, name: str) -> dict[str, Any]:
    """The lesson's view, made once for a pair, after its sets have been through the network."""
    pair, lesson = picked.pair, LESSONS[name]
    at_hand = sets_at_hand(picked) if lesson.NEEDS is Needs.EVERY_SET else []
    sets = {Needs.NO_SET: [], Needs.ONE_SET: [picked.ood], Needs.EVERY_SET: at_hand}[lesson.NEEDS]
    picked.prepare(*sets)
    rate = picked.rate if sets and picked.check_threshold() else None

    def work(_: object) -> dict[str, Any]:
        return slide.view(lesson.build(Course(pair, picked.ood, at_hand, rate)), name, TITLES)

    return picked.computed(("lesson", name, rate, *sets), "Preparing the lesson", work)


def _write_url(lesson: str, frame: int | None, texts: Mapping[str, str]) -> None:
    url.update(lesson=lesson, at=frame, **{name: texts[name] for name in TYPED if name in texts})
