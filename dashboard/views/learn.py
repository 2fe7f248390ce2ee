"""Learn: the method in nine slides, for a projector."""

from collections.abc import Mapping

import streamlit as st

from dashboard import selection, ui, url
from dashboard.components.slide import show
from dashboard.lessons import LESSONS

TITLES = {name: lesson.TITLE for name, lesson in LESSONS.items()}
TYPED = ("text", "x", "y")
FILL_THE_WINDOW = '<style>.stApp [data-testid="stMainBlockContainer"] { padding-bottom: 0; }</style>'


def render() -> None:
    """Draw the lesson that the URL names."""
    st.html(FILL_THE_WINDOW)
    name = url.get_choice("lesson", LESSONS, next(iter(LESSONS)))
    # Progress bars come and go in here, so that the slide keeps its place and stays in full screen.
    with st.container(gap=None):
        ui.title("Learn", "The method in nine steps. Turn with the arrow keys or a clicker.")
        slide = LESSONS[name].build(selection.current())
    frame = url.get_int("at", 0, len(slide.frames) - 1)
    show(slide, name, TITLES, slide.start if frame is None else frame, _write_url)


def _write_url(lesson: str, frame: int | None, texts: Mapping[str, str]) -> None:
    url.update(lesson=lesson, at=frame, **{name: texts[name] for name in TYPED if name in texts})
