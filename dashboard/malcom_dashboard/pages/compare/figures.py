"""Detectors side by side: curves, differences and score histograms."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import Any

import numpy as np

from malcom.analysis.comparison import Difference
from malcom.analysis.outlines import BINS, Histogram, Line
from malcom_dashboard import look, words
from malcom_dashboard.look import Figure, LineStyle

OWN_COLOURS = (look.ACCENT, "#7A9A01", "#E0245E", "#00B8C4")
CURVES = {
    "roc": ("ROC", "Each point is one threshold; nearer the top left is better, and the diagonal is chance."),
    "pr_in": ("PR-in", "With normal images as positive; nearer the top right is better."),
    "pr_out": ("PR-out", "With OOD images as positive; nearer the top right is better."),
}
CURVE_AXES = {
    "roc": ("OOD images accepted (FPR)", "Normal images accepted (TPR)"),
    "pr_in": ("Normal images accepted (recall)", "Accepted that are normal (precision)"),
    "pr_out": ("OOD images flagged (recall)", "Flagged that are OOD (precision)"),
}
CORNER = 0.2
GUIDE = {"color": look.NEUTRAL, "width": 1, "dash": "dot"}
SCALE_NOTES = {"linear": "Score", "log": "Score, log scale", "compressed": "Score, tails compressed"}


def curves_figure(
    kind: str, lines: Mapping[LineStyle, Line], zoomed: bool = False, legend: bool = False
) -> Figure:
    """Return a chart of `lines` on the axes `CURVE_AXES[kind]`. `zoomed` shows only the best corner."""
    x_title, y_title = CURVE_AXES[kind]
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
        "name": "95% of normal images accepted",
        "showlegend": not legend,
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
        height=310,
        x=x_title,
        y=y_title,
        shapes=[diagonal] if kind == "roc" else [],
        showlegend=legend,
        margin={"l": 62, "t": 30 if legend else 8, "r": 18, "b": 52},
        xaxis=_share_axis(*across),
        yaxis=_share_axis(*up),
    )


def _share_axis(low: float, high: float) -> dict[str, Any]:
    room = (high - low) / 35
    ticks = {"tickformat": ".3~%", "nticks": 6, "showgrid": True}
    return {"range": [low - room, high + room], "title": {"font": {"size": 13}}} | ticks


def differences_figure(differences: Sequence[Difference], styles: Mapping[str, LineStyle]) -> Figure:
    """Return a chart of `differences` in their `styles`. A dot is hollow if its interval holds zero."""
    traces, labels = [], []
    short = dict(zip(styles, words.told_apart([style.title for style in styles.values()]), strict=True))
    for row, each in enumerate(differences):
        value, low, high = (100 * number for number in (each.auroc.value, each.auroc.low, each.auroc.high))
        colour = styles[each.first].colour
        names = " − ".join(words.plotly(short[name]) for name in (each.first, each.second))
        labels.append(names if each.paired else f"{names} (unpaired)")
        line = {"mode": "lines", "line": {"color": colour, "width": 2.5}, "hoverinfo": "skip"}
        dot = {
            "mode": "markers",
            "name": labels[-1],
            "marker": {
                "color": colour,
                "size": 11,
                "symbol": "circle" if each.auroc.excludes_zero else "circle-open",
                "line": {"width": 2, "color": colour},
            },
            "hovertemplate": f"%{{fullData.name}}: {value:+.2f} ({low:+.2f} to {high:+.2f})<extra></extra>",
        }
        traces += [{"x": [low, high], "y": [row, row], **line}, {"x": [value], "y": [row], **dot}]
    rows = {"tickvals": list(range(len(labels))), "range": [len(labels) - 0.5, -0.5], "fixedrange": True}
    readings = ["{} ({} to {})".format(*in_points(each)) for each in differences]
    zero = {"type": "line", "x0": 0, "x1": 0, "y0": 0, "y1": 1, "yref": "paper"}
    return look.figure(
        [*traces, {"x": [0], "y": [0], "yaxis": "y2", "opacity": 0, "hoverinfo": "skip"}],
        shapes=[zero | {"line": GUIDE | {"dash": "solid"}}],
        height=64 + 32 * len(labels),
        x="Difference in AUROC, in points",
        showlegend=False,
        margin={"t": 4},
        xaxis={"showgrid": True},
        yaxis=rows | {"ticktext": labels},
        yaxis2=rows
        | {"ticktext": readings, "overlaying": "y", "side": "right", "showgrid": False}
        | {"zeroline": False, "automargin": True, "tickmode": "array"},
    )


def in_points(difference: Difference, sign: str = "+") -> list[str]:
    """The value and the interval's ends, with two decimals where one would show a false zero."""
    numbers = [100 * share for share in astuple(difference.auroc)]
    digits = 2 if any(0 < abs(number) < 0.05 for number in numbers) else 1
    return [f"{number:{sign}.{digits}f}".replace("-", "−") for number in numbers]


def histograms_figure(histograms: Mapping[LineStyle, Histogram]) -> Figure:
    """Return a chart with a panel for each detector's `histograms`, each on its own axis."""
    columns = 2 if len(histograms) in (2, 4) else min(3, len(histograms))
    rows = math.ceil(len(histograms) / columns)
    traces: list[dict[str, Any]] = []
    layout: dict[str, Any] = {"annotations": [], "shapes": []}
    short = words.told_apart([style.title for style in histograms])
    for number, (style, histogram) in enumerate(histograms.items()):
        row, column = divmod(number, columns)
        x, y = (f"{axis}{number + 1 if number else ''}" for axis in "xy")
        layout[x.replace("x", "xaxis")] = {
            "domain": [(column + 0.02) / columns, (column + 0.92) / columns],
            "anchor": y,
            "range": [0, BINS],
            "tickvals": list(histogram.ticks.values()),
            "ticktext": [_tick(score) for score in histogram.ticks],
            "ticks": "outside",
            "tickangle": 0,
            "showgrid": False,
            "automargin": False,
        }
        layout[y.replace("y", "yaxis")] = {
            "domain": [1 - (row + 0.76) / rows, 1 - (row + 0.14) / rows],
            "anchor": x,
            "visible": False,
            "rangemode": "tozero",
            "automargin": False,
        }
        frame = {"xref": f"{x} domain", "yref": f"{y} domain"}
        title = f'<span style="color:{style.colour}">●</span> <b>{words.plotly(short[number])}</b>'
        layout["annotations"].append(
            frame
            | {"text": title, "x": 0, "y": 1, "xanchor": "left", "yanchor": "bottom", "showarrow": False}
        )
        below = {"x": 0.5, "y": 0, "yanchor": "top", "yshift": -29, "showarrow": False, "font": {"size": 12}}
        layout["annotations"].append(frame | below | {"text": SCALE_NOTES[histogram.scale], "opacity": 0.8})
        at = histogram.threshold_position
        dashed = GUIDE | {"dash": "4px,3px", "width": 1.5}
        layout["shapes"].append(
            frame | {"type": "line", "xref": x, "x0": at, "x1": at, "y0": 0, "y1": 1, "line": dashed}
        )
        traces += [trace | {"xaxis": x, "yaxis": y, "showlegend": not number} for trace in _sides(histogram)]
    return look.figure(traces, height=30 + 210 * rows, dragmode=False, hoverdistance=60, **layout)


def _sides(histogram: Histogram) -> list[dict[str, Any]]:
    spans = [
        f"{low:.4g} to {high:.4g}" for low, high in zip(histogram.edges, histogram.edges[1:], strict=False)
    ]
    spans[0], spans[-1] = f"up to {histogram.edges[1]:.4g}", f"from {histogram.edges[-2]:.4g}"
    sides = {"Normal": (histogram.in_shares, look.IN_COLOUR), "OOD": (histogram.out_shares, look.OOD_COLOUR)}
    # One filled outline draws far sooner than its bars. An empty bin off each end closes it.
    return [
        {
            "mode": "lines",
            "line": {"shape": "hvh", "width": 0},
            "fill": "tozeroy",
            "fillcolor": look.translucent(colour, 0.62),
            "hoveron": "points",
            "x0": -0.5,
            "dx": 1,
            "y": np.pad(shares, 1),
            "hovertext": ["", *spans, ""],
            "name": f"{side} images",
            "legendgroup": side,
            "hoverlabel": {"bordercolor": colour},
            "hovertemplate": f"%{{y:.1%}} of {side} images score %{{hovertext}}<extra></extra>",
        }
        for side, (shares, colour) in sides.items()
    ]


def _tick(score: float) -> str:
    text = f"{score:,.0f}" if 1000 <= abs(score) < 1e6 and score.is_integer() else f"{score:.10g}"
    if abs(score) >= 1e6:
        text = min(text, np.format_float_scientific(score, trim="-", exp_digits=1).replace("+", ""), key=len)
    return text.replace("-", "−")
