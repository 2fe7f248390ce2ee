"""One colour for one meaning, and one layout for every chart. Each colour reads on light and on dark."""

import base64
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import cycle, product
from typing import Any

import numpy as np

Figure = dict[str, Any]
"""Plotly's `data` and `layout`, as plain values."""

# Okabe and Ito's palette for colour-blind readers, with a grey and a brown for its black and yellow.
LINE_COLOURS = ("#666666", "#0072B2", "#56B4E9", "#D55E00", "#009E73", "#E69F00", "#8C6D31", "#CC79A7")
FURTHER_COLOURS = ("#7B4FD0", "#C2185B", "#6B9E1F", "#00A3A3", "#3F5BD9", "#B07AA1", "#A6761D")
# So many hues are hard to tell apart, so lines differ in their dashes too.
LINE_DASHES = ("solid", "solid", "dash", "solid", "dot", "dashdot", "longdash", "solid")
FURTHER_DASHES = ("solid", "dash", "dot", "dashdot", "longdash")
LINES = list(
    dict.fromkeys(
        [
            *zip(LINE_COLOURS, LINE_DASHES, strict=True),
            *zip(FURTHER_COLOURS * len(FURTHER_DASHES), cycle(FURTHER_DASHES)),
            *product(LINE_COLOURS, FURTHER_DASHES),
        ]
    )
)
"""Every colour with every dash, each once."""

IN_COLOUR = "#1F97AB"
OOD_COLOUR = "#E8643C"
ACCENT = "#6468E0"
"""The image on screen, or whatever is selected."""
NEUTRAL = "#8A8FA0"
"""The reference image, guide lines and annotations."""
GRID = "rgba(138,143,160,0.2)"

MAP_COLOURS = (
    "#440154",
    "#472D7B",
    "#3B528B",
    "#2C728E",
    "#21918C",
    "#28AE80",
    "#5EC962",
    "#ADDC30",
    "#FDE725",
)
"""Viridis, for the values of a feature map."""
SYMBOL_COLOURS = ("#3B3F86", "#3F8FC5", "#7CCBA2", "#F5C542")
"""The four symbols, lowest first: a quantized map looks like its feature map in four colours."""


@dataclass(frozen=True)
class LineStyle:
    """How one detector is drawn. `title` is plain text."""

    title: str
    colour: str
    dash: str = "solid"


def line(detector: str) -> LineStyle:
    """A detector's own title, with a colour and a dash by its place among all detectors."""
    from malcom.scorers import registry  # not at the top: the shell is drawn before scikit-learn is imported

    # A user's own come before the many of pytorch-ood, so that they differ in colour from the paper's rivals.
    names = sorted([*registry.names(), detector], key=lambda name: name in registry.ADAPTED)
    return LineStyle(registry.title_of(detector), *LINES[names.index(detector) % len(LINES)])


def symbol_colours(levels: int) -> list[str]:
    """Return a colour for each of `levels` symbols, the lowest first."""
    return [blend(SYMBOL_COLOURS, symbol / (levels - 1)) for symbol in range(levels)]


def rgb(colour: str) -> tuple[int, int, int]:
    """Return the red, green and blue, 0 to 255, of a `colour` written as #rrggbb."""
    return int(colour[1:3], 16), int(colour[3:5], 16), int(colour[5:7], 16)


def blend(stops: tuple[str, ...], position: float) -> str:
    """The colour at `position`, from 0 to 1, along evenly spaced stops."""
    scaled = position * (len(stops) - 1)
    index = min(int(scaled), len(stops) - 2)
    pairs = zip(rgb(stops[index]), rgb(stops[index + 1]), strict=True)
    return "#" + "".join(f"{round(low + (high - low) * (scaled - index)):02X}" for low, high in pairs)


def translucent(colour: str, opacity: float) -> str:
    """Return a #rrggbb `colour` as CSS with an `opacity` from 0 to 1."""
    return "rgba({},{},{},{})".format(*rgb(colour), opacity)


def figure(
    traces: Iterable[dict[str, Any]],
    *,
    height: int = 320,
    x: str | None = None,
    y: str | None = None,
    **layout: Any,
) -> Figure:
    """Return a figure of `traces` with the shared layout, and over it `layout`.

    Nothing is checked, and `margin_t` must be written `margin={"t": ...}`: Plotly's objects would take most
    of a click's time. Text and background are left to the visitor's theme.
    """
    data = [{name: _packed(value) for name, value in trace.items()} for trace in traces]
    shared: dict[str, Any] = {
        "height": height,
        "margin": {"l": 8, "r": 8, "t": 30, "b": 8},
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
        "font": {"size": 13},
        "hoverlabel": {"namelength": -1},
    }
    for name in sorted({"xaxis", "yaxis", *layout}):
        if name.startswith(("xaxis", "yaxis")):
            text = x if name[0] == "x" else y
            title = {"standoff": 14} | ({"text": text} if text else {})
            shared[name] = {"automargin": True, "gridcolor": GRID, "zeroline": False, "title": title}
    return {"data": data, "layout": _merged(shared, layout)}


def _packed(value: object) -> object:
    if not isinstance(value, np.ndarray):
        return value
    return {"dtype": "f4", "bdata": base64.b64encode(value.astype("<f4").tobytes()).decode()}


def _merged(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    return under | {
        name: _merged(under.get(name, {}), value) if isinstance(value, dict) else value
        for name, value in over.items()
    }
