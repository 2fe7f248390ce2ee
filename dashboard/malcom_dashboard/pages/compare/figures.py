"""The charts and tables that several parts of Compare, and the exported file, draw."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple
from typing import Any

import numpy as np

from malcom.analysis.bootstrap import Interval
from malcom.analysis.comparison import Standing
from malcom.analysis.outlines import Line
from malcom.scorers.metrics import METRIC_TITLES
from malcom_dashboard import look, words
from malcom_dashboard.components import cells
from malcom_dashboard.components.cells import Cell, Column, Row, Table
from malcom_dashboard.look import Figure, LineStyle

SetRow = tuple[Cell, Mapping[str, float]]
"""A row's first cell, and its values in 0..1 by OOD set. A set without a value is left out."""

CURVES = {
    "roc": ("ROC", "Nearer the top left is better, and the diagonal is chance."),
    "pr_in": ("PR-in", "With normal images as positive; nearer the top right is better."),
    "pr_out": ("PR-out", "With OOD images as positive; nearer the top right is better."),
}
CURVE_AXES = {
    "roc": ("OOD images accepted (FPR)", "Normal images accepted (TPR)"),
    "pr_in": ("Normal images accepted (recall)", "Accepted that are normal (precision)"),
    "pr_out": ("OOD images flagged (recall)", "Flagged that are OOD (precision)"),
}
DOTS = "A dot marks the threshold that accepts 95% of normal images."
CORNER = 0.2
GUIDE = {"color": look.NEUTRAL, "width": 1, "dash": "dot"}
SCALE_TITLES = {"linear": "Score", "log": "Score, log scale", "compressed": "Score, tails compressed"}


def curves_figure(kind: str, lines: Mapping[LineStyle, Line], zoomed: bool = False) -> Figure:
    """Return a chart of `lines` on the axes `CURVE_AXES[kind]`. `zoomed` shows only the best corner."""
    x_title, y_title = map(words.say, CURVE_AXES[kind])
    readings = f"{x_title}: %{{x:.1%}}<br>{y_title}: %{{y:.1%}}"
    curves = [
        {
            "x": line.x,
            "y": line.y,
            "mode": "lines",
            "name": words.plotly(style.title),
            "line": {"color": style.colour, "dash": style.dash, "width": 2.2},
            "hovertemplate": f"<b>%{{fullData.name}}</b><br>{readings}<extra></extra>",
        }
        for style, line in lines.items()
    ]
    points = {
        "x": [line.point_95[0] for line in lines.values()],
        "y": [line.point_95[1] for line in lines.values()],
        "text": [words.plotly(style.title) for style in lines],
        "mode": "markers",
        "name": words.say("95% of normal images accepted"),
        "showlegend": False,
        "marker": {"color": [style.colour for style in lines], "size": 10},
        "hovertemplate": f"<b>%{{text}}</b> at the 95% point<br>{readings}<extra></extra>",
    }
    lowest = min(0.9, math.floor(10 * min(line.y.min() for line in lines.values())) / 10)
    across, up = (0.0, 1.0), (max(lowest, 1 - CORNER) if zoomed else lowest, 1.0)
    if zoomed:
        across = (0, CORNER) if kind == "roc" else (1 - CORNER, 1)
    diagonal = {"type": "line", "x0": 0, "y0": 0, "x1": 1, "y1": 1, "line": GUIDE, "layer": "below"}
    return look.figure(
        [*curves, points],
        height=380,
        x=x_title,
        y=y_title,
        shapes=[diagonal] if kind == "roc" else [],
        showlegend=True,
        margin={"l": 62, "r": 18, "b": 52},
        xaxis=_share_axis(*across),
        yaxis=_share_axis(*up),
    )


def _share_axis(low: float, high: float) -> dict[str, Any]:
    room = (high - low) / 35
    ticks = {"tickformat": ".3~%", "nticks": 6, "showgrid": True}
    return {"range": [low - room, high + room], "title": {"font": {"size": 13}}} | ticks


def percent(share: float) -> str:
    """Return `share` in percent, with one decimal and no sign."""
    return f"{100 * share:.1f}"


def ends(interval: Interval) -> str:
    """Return the bounds of `interval` in percent, as in "91.2 to 93.0".

    Where all resamples agree, as when no image is ranked wrongly, the bootstrap cannot tell the bounds.
    """
    if interval.low == interval.high:
        return "unknown"
    return f"{percent(interval.low)} to {percent(interval.high)}"


def in_points(difference: Interval, sign: str = "+") -> list[str]:
    """Return the value and the bounds in points, with two decimals where one would show a false zero."""
    numbers = [100 * share for share in astuple(difference)]
    digits = 2 if any(0 < abs(number) < 0.05 for number in numbers) else 1
    return [f"{number:{sign}.{digits}f}".replace("-", "−") for number in numbers]


def _metric(value: float, column: Iterable[float], **more: Any) -> Cell:
    """A value in percent, in bold if it is the best of several in its `column`."""
    values = list(column)
    is_best = len(values) > 1 and percent(value) == percent(max(values))
    return cells.text(percent(value), strong=is_best, **more)


def metrics_table(standings: Sequence[Standing], styles: Mapping[str, LineStyle]) -> Table:
    """Return the five metrics of `standings`, with each detector titled as `styles` says."""
    rows = []
    for each in standings:
        name = cells.text(styles[each.name].title, None if each.contender.paired else "unpaired")
        auroc, *others = (
            _metric(value, (getattr(other.metrics, metric) for other in standings))
            for metric, value in each.metrics.to_dict().items()
        )
        rows.append(Row([name, auroc | {"note": ends(each.auroc)}, *others]))
    auroc_column, *columns = (Column(title, right=True) for title in METRIC_TITLES.values())
    with_interval = auroc_column._replace(note="95% interval", width="7rem")
    return Table("The five metrics", [Column("Detector", "24%"), with_interval, *columns], rows)


def sets_table(title: str, rows: Sequence[SetRow], ood_sets: Mapping[str, str], floor: float = 0.5) -> Table:
    """Return `rows` with a column for each of `ood_sets`, near ones first, shaded from `floor` up to 1."""
    names = sorted(ood_sets, key=lambda name: ood_sets[name] != "near")

    def cell(values: Mapping[str, float], name: str) -> Cell:
        if name not in values:
            return cells.text("–")
        depth = max(0.0, (values[name] - floor) / (1 - floor)) ** 2
        tint = look.translucent(look.IN_COLOUR, round(0.5 * depth, 3))
        return _metric(values[name], (other[name] for _, other in rows if name in other), tint=tint)

    columns = [Column(name, "4.8rem", right=True, note=ood_sets[name]) for name in names]
    lines = [Row([first, *(cell(values, name) for name in names)]) for first, values in rows]
    return Table(title + words.say(" by OOD set"), [Column(title, "10rem"), *columns], lines)


def tick_label(score: float) -> str:
    """Return a round `score` as a short label for an axis."""
    text = f"{score:,.0f}" if 1000 <= abs(score) < 1e6 and score.is_integer() else f"{score:.10g}"
    if abs(score) >= 1e6:
        text = min(text, np.format_float_scientific(score, trim="-", exp_digits=1).replace("+", ""), key=len)
    return text.replace("-", "−")
