"""Two detectors against each other, and the images in a part of that scatter."""

import numpy as np
import streamlit as st

from malcom_dashboard import look, ui, url, words
from malcom_dashboard.pages.compare.mistakes import figures as charts
from malcom_dashboard.pages.compare.mistakes.compute import Disagreement, disagreement
from malcom_dashboard.pages.compare.mistakes.figures import Box
from malcom_dashboard.selection import Selection
from malcom_dashboard.shared import subjects, verdicts

GROUPS = {"first": (True, False), "second": (False, True), "both": (True, True), "neither": (False, False)}
BOX = ("x", "y")
SHOWN = 18
CLICK_REACH = 1.5  # percentage points around a clicked dot


def pick_other(picked: Selection, detector: str, rates: list[float], rate: float) -> str:
    """Draw the choice of a detector to set against `detector`, and return its name.

    Beside it goes the choice of false-alarm `rates`, with `rate` selected.
    """
    others = {name: title for name, title in picked.detectors.items() if name != detector}
    verdicts.note_missing({url.get("against")} - picked.detectors.keys())
    other = url.select("Against", "against", others, width=206)
    url.select("False alarms", "rate", {each: words.percent(each) for each in rates}, rate, width=90)
    return other


def show(picked: Selection, first: str, second: str, rate: float) -> None:
    """Draw the ranks under `first` against those under `second`, at `rate`, and the images picked there."""
    both = picked.remember(
        ("disagreement", first, second, picked.ood, rate),
        lambda: disagreement(picked.pair, first, second, picked.ood, rate),
    )
    titles = words.told_apart([look.line(name).title for name in (first, second)])
    left, right = st.columns(2, gap="medium")
    with right.container(gap="xsmall"):
        box, rows = _pick_images(both, *map(words.markdown, titles))
        for is_ood, name, noun in [(True, picked.ood, "OOD image"), (False, "test", "normal image")]:
            own = rows[both.is_ood[rows] == is_ood]
            more = f", the clearest {SHOWN} shown" if len(own) > SHOWN else ""
            st.markdown(f"**{words.count(len(own), noun)}**{more}")
            table_rows = own[:SHOWN] - (np.count_nonzero(~both.is_ood) if is_ood else 0)
            key = "chosen-ood" if is_ood else "chosen-normal"
            subjects.show_rows(picked, name, table_rows, first, key=key, label=f"The chosen {noun}s")
        ui.caption(subjects.invitation(picked.pair))
    with left:
        sentence = (
            "Each image by its rank under both detectors; past a dashed line, that detector flags it. "
            "Drag a box, or click a dot, to see the images there."
        )
        if max(np.bincount(both.is_ood)) > charts.MAX_DOTS:
            sentence += f" Up to {charts.MAX_DOTS:,} of each set are drawn; a box counts them all."
        figure = charts.scatter(both, first, second, box)
        ui.chart(figure, sentence, key="disagreement", on_point=_take_point, on_box=_take_box)


def _pick_images(both: Disagreement, first: str, second: str) -> tuple[Box, np.ndarray]:
    """`first` and `second` are the detectors' titles, as Markdown."""
    x, y = (_asked_range(name) for name in BOX)
    titles = {"first": f"Only {first}", "second": f"Only {second}", "both": "Both", "neither": "Neither"}
    titles |= {"box": "Pick a box"}
    group = url.select("Flagged by", "group", titles, kind="pills", clears=BOX)
    if group != "box":
        (x, y) = (
            (limit, 100.0) if flagged else (0.0, limit)
            for flagged, limit in zip(GROUPS[group], both.limits, strict=True)
        )
        return (x, y), both.with_verdicts(*GROUPS[group])
    for column, name, title, value in zip(st.columns(2), BOX, (first, second), (x, y), strict=True):
        st.session_state[f"box-{name}"] = value
        column.slider(
            f"Rank under {title}",
            0.0,
            100.0,
            step=0.5,
            format="%g%%",
            key=f"box-{name}",
            on_change=lambda name=name: url.update(**{name: _as_text(st.session_state[f"box-{name}"])}),
        )
    return (x, y), both.within(x, y)


def _asked_range(name: str) -> tuple[float, float]:
    try:
        low, high = map(float, url.get(name).split("-"))
    except ValueError:
        return 0.0, 100.0
    return (low, high) if 0 <= low <= high <= 100 else (0.0, 100.0)


def _as_text(ends: tuple[float, float]) -> str:
    """Widened to the sliders' half steps."""
    low, high = np.clip([np.floor(2 * min(ends)) / 2, np.ceil(2 * max(ends)) / 2], 0, 100)
    return f"{abs(low):g}-{high:g}"


def _take_point(point: dict[str, float]) -> None:
    _take_box({name: (point[name] - CLICK_REACH, point[name] + CLICK_REACH) for name in BOX})


def _take_box(ends: dict[str, tuple[float, float]]) -> None:
    url.update(group="box", **{name: _as_text(ends[name]) for name in BOX})
