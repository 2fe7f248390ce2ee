"""The pieces that every page is made of."""

import html
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import streamlit as st

from dashboard import look, pixels, words
from dashboard.selection import Halt
from malcom.support.errors import MalcomError

if TYPE_CHECKING:
    import plotly.graph_objects as go

UNEXPECTED = "Something went wrong that should not have"
HIDDEN_BUTTONS = ["autoScale2d", "zoomIn2d", "zoomOut2d", "sendChartToCloud"]


def title(name: str, purpose: str) -> None:
    """A page's name, and in one plain sentence what it is for."""
    st.html(f'<header class="page-title"><h1>{html.escape(name)}</h1><p>{html.escape(purpose)}</p></header>')


def caption(sentence: str) -> None:
    """How to read the picture above. Plain text: names need no escaping."""
    st.caption(words.markdown(sentence))


def chart(figure: "go.Figure", sentence: str, *, key: str, **more: Any) -> Any:
    """A chart with its caption, which is also its description for screen readers. `key` names its SVG."""
    config = {
        "displaylogo": False,
        "toImageButtonOptions": {"format": "svg", "filename": key},
        "modeBarButtonsToRemove": HIDDEN_BUTTONS,
    }
    with st.container(gap="xxsmall"):
        event = st.plotly_chart(figure, key=key, config=config | more.pop("config", {}), alt=sentence, **more)
        caption(sentence)
    return event


def picture(image: np.ndarray, description: str, *, width: int | None = None) -> None:
    """Pixels (H, W) or (H, W, C) in 0..255, enlarged without blur to `width`, or to fill the column."""
    size = f"{width}px" if width else "100%"
    source = pixels.png_url(image)
    st.html(f'<img class="crisp" style="width:{size}" alt="{html.escape(description)}" src="{source}">')


def verdicts(p_values: Mapping[str, float], false_alarm_rate: float) -> None:
    """What each detector, by name, says of one image."""
    items = (
        f'<li data-detector="{html.escape(name)}" title="{words.verdict(p, false_alarm_rate)}">'
        f'<i style="background:{look.line(name).colour}"></i>'
        f"<span>{html.escape(look.line(name).title)}</span>"
        f"<small>p {words.p_value(p)}</small>"
        + ('<b class="ood">OOD</b>' if p <= false_alarm_rate else '<b class="normal">normal</b>')
        + "</li>"
        for name, p in p_values.items()
    )
    st.html(f'<ul class="verdicts">{"".join(items)}</ul>')


@contextmanager
def errors_as_sentences() -> Iterator[None]:
    """Show an error as a sentence and carry on below. The shell wraps each page; wrap fragments too."""
    try:
        yield
    except Halt:
        pass
    except MalcomError as error:
        st.error(words.markdown(error), icon=":material/error:")
    except Exception as error:
        logging.getLogger(__name__).exception("A page failed")
        st.error(
            f"{UNEXPECTED} ({type(error).__name__}). The terminal that runs the dashboard has the details.",
            icon=":material/error:",
        )
