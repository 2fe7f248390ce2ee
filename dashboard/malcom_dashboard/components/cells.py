"""Tables with bars in them, as data for `components.ledger`. All text is plain."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from malcom_dashboard import look

Cell = dict[str, Any]

KIND_TITLES = {"gap": "GAP", "tncd": "tNCD", "ncd": "NCD", "length": "C(x)", "embedding": "Embedding"}
KIND_COLOURS = dict.fromkeys(KIND_TITLES, look.line("malcom").colour) | {"gap": "#2B86C5"}
"""Near those of the detector that reads only means, and of the one that adds compression."""


class Measure(NamedTuple):
    """A value for one image, with its 5th, 50th and 95th percentiles among normal images."""

    value: float
    low: float
    median: float
    high: float


class Column(NamedTuple):
    """A column's heading, width and alignment."""

    title: str = ""
    width: str | None = None
    id: str | None = None
    """Makes it sortable."""
    order: str | None = None
    """Either "ascending" or "descending", if the rows are sorted by it."""
    right: bool = False
    hint: str | None = None
    note: str | None = None
    """A smaller line under the title."""


class Row(NamedTuple):
    """One row's cells."""

    cells: Sequence[Cell]
    id: str | None = None
    """Lets it be picked."""
    hint: str | None = None


class Table(NamedTuple):
    """A table's columns and rows, with a `label` for screen readers."""

    label: str
    columns: Sequence[Column]
    rows: Sequence[Row]


def number(value: float) -> str:
    """Format `value` briefly, with about three significant digits."""
    size = abs(value)
    if size >= 1e6 or 0 < size < 1e-3:
        return re.sub(r"e\+?(-?)0?", r"e\1", f"{value:.1e}").replace("-", "−")
    decimals = 0 if size >= 99.95 or not size else min(3, 2 - math.floor(math.log10(size)))
    return f"{value:,.{decimals}f}".replace("-", "−")


def round_ticks(low: float, high: float, most: int = 5) -> dict[float, str]:
    """Return round values from `low` to `high` with their labels, in at most `most` steps."""
    rough = (high - low) / most
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    return {i * step: f"{i * step:g}" for i in range(math.ceil(low / step), math.floor(high / step) + 1)}


def usual_range(measure: Measure) -> str:
    """Return the bounds of `measure` in words, as in "usually 1 to 3"."""
    return f"usually {number(measure.low)} to {number(measure.high)}"


def text(words: str, note: str | None = None, picture: str | None = None, **more: object) -> Cell:
    """Return a cell of `words`, over a `note`. `more` may give `strong`, and a CSS colour as `tint`."""
    return {"type": "text", "text": words, "note": note, "picture": picture} | more


def badge(words: str, colour: str) -> Cell:
    """Return a cell that shows `words` as a badge in `colour`."""
    return {"type": "badge", "text": words, "colour": colour}


def bar(start: float, end: float, colour: str, words: str, **more: object) -> Cell:
    """From `start` to `end`, as shares of the cell's width. `more` may give `usual`, `hint` and `dot`."""
    return {"type": "bar", "start": float(start), "end": float(end), "colour": colour, "text": words} | more


def measured_bars(measures: Sequence[Measure], colours: Sequence[str]) -> list[Cell]:
    """Return a bar from zero for each of `measures`, in `colours`, on one scale with the usual ranges."""
    low, high = min(0, *map(min, measures)), max(0, *map(max, measures))

    def place(value: float) -> float:
        return (value - low) / (high - low or 1)

    return [
        bar(place(0), place(measure.value), colour, number(measure.value))
        | {"usual": [place(value) for value in measure[1:]], "hint": usual_range(measure)}
        for measure, colour in zip(measures, colours, strict=True)
    ]


def measured_dot(measure: Measure, colour: str) -> Cell:
    """Return a dot in `colour` on the usual range of `measure`, for a number whose zero means nothing."""
    low, span = min(measure), max(measure) - min(measure) or 1
    dot, *usual = (0.05 + 0.9 * (value - low) / span for value in measure)
    return bar(dot, dot, colour, number(measure.value), usual=usual, hint=usual_range(measure), dot=True)


def symbol_stack(shares: Sequence[float]) -> Cell:
    """Return a cell with a stacked bar of each symbol's share, from `shares` (levels,)."""
    words = ", ".join(f"symbol {symbol}: {share:.0%}" for symbol, share in enumerate(shares))
    rounded = [round(float(share), 4) for share in shares]
    return {"type": "stack", "shares": rounded, "colours": look.symbol_colours(len(shares)), "text": words}
