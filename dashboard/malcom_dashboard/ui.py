"""The pieces that every page is made of."""

import logging
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import streamlit as st

from malcom.support.errors import MalcomError
from malcom_dashboard import look, navigation, pixels, url, words
from malcom_dashboard.components import chart as charts
from malcom_dashboard.internals import Place as Place
from malcom_dashboard.markup import Html, tag

UNEXPECTED = "An unexpected error occurred"
MAX_CAUSE = 600  # letters; an error may quote a whole array
MIME_TYPES = {".csv": "text/csv", ".html": "text/html", ".tex": "application/x-tex"}


class Halt(Exception):
    """The page has said why it cannot go on. Unlike `st.stop`, this lets the sidebar be finished."""


def header(path: str) -> None:
    """The name of the page at `path`, and the question that it answers."""
    page = navigation.PAGES[path]
    st.html(tag("header.page-title", tag("h1", page.title), tag("p", page.question)))


def view_picker(titles: Mapping[str, str], default: str | None = None, *, clears: Sequence[str] = ()) -> str:
    """Let the visitor choose a part of the page, and return the URL's `view`, the `default` or the first.

    Unlike with `st.tabs`, the page then draws that part alone. A change removes the parameters in `clears`.
    """
    return url.select(
        "Show", "view", titles, default, kind="segmented_control", clears=clears, label_visibility="collapsed"
    )


def caption(sentence: str) -> None:
    """A caption in plain text, so names need no escaping."""
    st.caption(words.markdown(sentence))


def chart(
    figure: look.Figure,
    sentence: str,
    *,
    key: str,
    can_save: bool = True,
    on_point: Callable[[Any], object] | None = None,
    on_box: Callable[[Any], object] | None = None,
) -> None:
    """A chart with its caption, which is also its description for screen readers.

    `key` names its SVG. `on_point` gets a clicked point's x, y and customdata, and `on_box` the x and y
    ends of a dragged box.
    """
    listeners = {name: each for name, each in {"point": on_point, "box": on_box}.items() if each}
    view = charts.view(figure, sentence, key if can_save else None)
    with st.container(gap="xxsmall"):
        charts.COMPONENT(key, view | {"events": list(listeners)}, **listeners)
        caption(sentence)


def captioned(image: np.ndarray, caption: str, *, alt: str = "", crisp: bool = False) -> Html:
    """The markup of a picture over its caption. A `crisp` one is enlarged without blur."""
    shown = tag("img.crisp" if crisp else "img", alt=alt, src=pixels.png_url(image))
    return tag("figure", shown, tag("figcaption", caption))


def download(label: str, file_name: str, build: Callable[[], str | bytes], **more: Any) -> None:
    """The file is built, and gets an address, only on a click. `more` goes to `st.download_button`."""
    mime = MIME_TYPES.get(Path(file_name).suffix)
    st.download_button(label, build, file_name, mime, key=f"download-{file_name}", on_click="ignore", **more)


def page_buttons(what: str, page: int, pages: int, turn: Callable[[int], None], **more: Any) -> None:
    """Previous and Next, for pages that count from 1. `more` goes to `st.button`."""
    for label, side, to in [("Previous", "left", page - 1), ("Next", "right", page + 1)]:
        shown: dict[str, Any] = {"icon": f":material/chevron_{side}:", "icon_position": side}
        shown |= {"type": "tertiary"} | more
        st.button(
            f"{label} {what}".strip(), disabled=not 1 <= to <= pages, on_click=turn, args=(to,), **shown
        )


def failures(errors: Iterable[object], advice: str = "") -> None:
    """Name each detector that failed, with its cause. Nothing is drawn if there are none."""
    if lines := [words.markdown(textwrap.shorten(str(error), MAX_CAUSE)) for error in errors]:
        advice = advice or f"The other detectors go on without {'it' if len(lines) == 1 else 'these'}."
        st.warning("\n\n".join([*lines, advice]), icon=":material/warning:")


@contextmanager
def errors_as_sentences() -> Iterator[None]:
    """Show an error as a sentence and carry on below. The shell wraps each page in it."""
    try:
        yield
    except Halt:
        pass
    except Exception as error:
        if not isinstance(error, MalcomError):
            logging.getLogger(__name__).exception("A page failed")
        st.error(words.markdown(sentence(error)), icon=":material/error:")


def sentence(error: Exception) -> str:
    """The message that a page shows for `error`."""
    if isinstance(error, MalcomError):
        return str(error)
    return f"{UNEXPECTED} ({type(error).__name__}). The terminal that runs the dashboard has the details."
