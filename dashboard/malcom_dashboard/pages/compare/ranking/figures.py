"""The leaderboard with its finding, the differences between detectors, and their score histograms."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from itertools import pairwise
from typing import Any

import numpy as np

from malcom.analysis.comparison import Difference
from malcom.analysis.leaderboard import PASSES_NOTE, Leaderboard, Placing
from malcom.analysis.outlines import BINS, Histogram
from malcom_dashboard import look, words
from malcom_dashboard.components import cells
from malcom_dashboard.components.cells import Column, Row, Table
from malcom_dashboard.look import Figure, LineStyle
from malcom_dashboard.markup import Html, tag
from malcom_dashboard.pages.compare.figures import GUIDE, SCALE_TITLES, ends, in_points, percent, tick_label


def finding(board: Leaderboard, styles: Mapping[str, LineStyle]) -> Html:
    """Say which detector of `board` is best, whether its lead is real, and on which set it does worst."""
    best, *others = board.placings
    title = tag("b", styles[best.name].title)
    auroc = f"{'a mean' if len(board.sets) > 1 else 'an'} AUROC of {percent(best.overall.value)}"
    verdict = f" has {auroc}."
    if others:
        second, (lead, low, high) = styles[others[0].name].title, in_points(others[0].behind, sign="")
        verdict = f" is best, with {auroc}: {lead} points above {second} (95% interval {low} to {high})."
        if others[0].ties_leader:
            verdict = f" has {auroc}, and {second} is too close to tell from it."
    if len(board.sets) == 1:
        return tag("p.finding", title, verdict)
    worst = min(best.aurocs, key=best.aurocs.__getitem__)
    weakness = [" The leader does worst on ", tag("b", worst), f" ({percent(best.aurocs[worst])})."]
    return tag("p.finding", title, verdict, weakness)


def leaderboard_table(board: Leaderboard, styles: Mapping[str, LineStyle]) -> Table:
    """Return a row for each placing, best first. The rows of the pair's own detectors can be picked."""
    kinds = [kind for kind in ("near", "far") if kind in board.sets.values() and len(board.sets) > 1]
    low = min(each.overall.low for each in board.placings)
    span = max(each.overall.high for each in board.placings) - low or 1
    has_passes = any(each.extra_passes for each in board.placings)

    def row(each: Placing) -> Row:
        style, mean = styles[each.name], each.overall
        start, dot, end = (0.04 + 0.92 * (value - low) / span for value in (mean.low, mean.value, mean.high))
        shown = [
            cells.text(style.title, None if each.paired else "unpaired"),
            cells.bar(dot, dot, style.colour, percent(mean.value), usual=[start, dot, end], dot=True),
            cells.text(ends(mean)),
            *(cells.text(percent(getattr(each, kind).value)) for kind in kinds),
            cells.text(each.ranks_in_words, strong=each.ties_leader),
            cells.text(_seconds(each.fit_seconds)),
            cells.text(_seconds(each.score_seconds)),
            *[cells.text("–" if each.extra_passes is None else f"{each.extra_passes:.1f}")] * has_passes,
        ]
        ties = ", ".join(styles[other].title for other in each.ties)
        hint = f"Too close to tell from {ties}" if ties else None
        is_uploaded = each.fit_seconds is None
        return Row(shown, None if is_uploaded else each.name, hint)

    columns = [
        Column("Detector", "20%"),
        Column("Mean AUROC" if kinds else "AUROC", right=True),
        Column("95% interval", "7.2rem", right=True),
        *(Column(kind.title(), "3.4rem", right=True) for kind in kinds),
        Column("Rank", "5rem", right=True, hint="A range, where detectors are too close to tell apart"),
        Column("Fit", "5rem", right=True, hint="Leaves out the shared pass through the network, and LZW"),
        Column(
            "Score", "4.4rem", right=True, hint="Leaves out that pass, LZW and any search for similar places"
        ),
        *[Column("Extra passes", "4rem", right=True, hint=PASSES_NOTE)] * has_passes,
    ]
    return Table("Leaderboard", columns, list(map(row, board.placings)))


def _seconds(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    if seconds < 0.9995:
        return f"{1000 * seconds:.0f} ms" if seconds >= 0.001 else "<1 ms"
    return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:,.0f} s"


def differences_figure(differences: Sequence[Difference], styles: Mapping[str, LineStyle]) -> Figure:
    """Return a chart of `differences` in their `styles`. A dot is hollow if its interval holds zero."""
    short = dict(zip(styles, words.told_apart([style.title for style in styles.values()]), strict=True))
    labels = [
        words.plotly(f"{short[each.first]} − {short[each.second]}{'' if each.paired else ' (unpaired)'}")
        for each in differences
    ]
    values, lows, highs = 100 * np.array([astuple(each.auroc) for each in differences]).T
    colours = [styles[each.first].colour for each in differences]
    symbols = ["circle" if each.auroc.excludes_zero else "circle-open" for each in differences]
    dots = {
        "x": values,
        "error_x": {"array": list(highs - values), "arrayminus": list(values - lows), "color": look.NEUTRAL},
        "mode": "markers",
        "marker": {"color": colours, "symbol": symbols, "size": 11, "line": {"width": 2, "color": colours}},
        "hoverinfo": "skip",
    }
    rows = {"tickvals": list(range(len(labels))), "range": [len(labels) - 0.5, -0.5], "fixedrange": True}
    readings = ["{} ({} to {})".format(*in_points(each.auroc)) for each in differences]
    return look.figure(
        # The invisible point keeps zero in view, and makes Plotly draw the axis with the readings.
        [dots, {"x": [0], "y": [0], "yaxis": "y2", "opacity": 0, "hoverinfo": "skip"}],
        height=64 + 32 * len(labels),
        x="Difference in AUROC, in points",
        showlegend=False,
        margin={"t": 4},
        xaxis={"showgrid": True, "zeroline": True, "zerolinecolor": look.NEUTRAL},
        yaxis=rows | {"ticktext": labels},
        yaxis2=rows | {"ticktext": readings, "overlaying": "y", "side": "right", "tickmode": "array"},
    )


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
            "ticktext": [tick_label(score) for score in histogram.ticks],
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
        above: dict[str, Any] = {"x": 0, "y": 1, "xanchor": "left", "yanchor": "bottom"}
        below = {"x": 0.5, "y": 0, "yanchor": "top", "yshift": -29, "font": {"size": 12}, "opacity": 0.8}
        for place, text in [(above, title), (below, SCALE_TITLES[histogram.scale])]:
            layout["annotations"].append(frame | place | {"text": text, "showarrow": False})
        at = histogram.threshold_position
        dashed = GUIDE | {"dash": "4px,3px", "width": 1.5}
        layout["shapes"].append(
            frame | {"type": "line", "xref": x, "x0": at, "x1": at, "y0": 0, "y1": 1, "line": dashed}
        )
        traces += [trace | {"xaxis": x, "yaxis": y, "showlegend": not number} for trace in _sides(histogram)]
    return look.figure(traces, height=30 + 210 * rows, dragmode=False, hoverdistance=60, **layout)


def _sides(histogram: Histogram) -> list[dict[str, Any]]:
    spans = [f"{low:.4g} to {high:.4g}" for low, high in pairwise(histogram.edges)]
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
