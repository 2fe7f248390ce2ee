"""The Video page's charts and its table."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np

from malcom.analysis.outlines import evenly
from malcom.video.evaluation import Judged
from malcom_dashboard import look, words
from malcom_dashboard.components import cells
from malcom_dashboard.components.cells import Cell, Column, Row, Table
from malcom_dashboard.look import Figure, LineStyle

DETECTORS = {
    "caad": LineStyle("CAAD", "#E69F00", "dot"),
    "csad": LineStyle("CSAD", "#009E73", "dash"),
    "fused": LineStyle("Fused", "#56B4E9"),
    "patch-knn": LineStyle("Patch k-NN", "#D55E00", "dashdot"),
    "motion": LineStyle("Motion", "#A8327D", "longdash"),
    "joined": LineStyle("Joined", look.ACCENT),
}
SHARING_TITLES = {"local": "Local", "global": "Averaged", "fedala": "FedALA", "ssala": "SSALA"}
SHARING_NOTES = {
    "local": "no sharing",
    "global": "one model for all",
    "fedala": "a learned blend",
    "ssala": "blend and gain",
}
SITE_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#A8327D", "#56B4E9", "#767676", "#D4A0C0")
ROC_POINTS = 400


def sharing_table(methods: Mapping[str, Mapping[str, Judged]]) -> Table:
    """Return a row for each site, with a column for each of `methods`: the kinds of sharing, then rivals."""

    def cell(one: Judged, best: float) -> Cell:
        shares = {"found": one.recall, "false": one.false_alarm_rate}
        note = ", ".join(f"{share:.0%} {name}" for name, share in shares.items() if share is not None)
        is_best = one.auc is not None and round(one.auc, 3) == best
        auc = "n/a" if one.auc is None else f"{100 * one.auc:.1f}"
        tint = look.translucent(look.ACCENT, 0.17) if is_best else None
        return cells.text(auc, note, strong=is_best, tint=tint)

    def row(site: str) -> Row:
        results = [method[site] for method in methods.values()]
        best = max(round(one.auc or 0, 3) for one in results)
        return Row([cells.text(site), *(cell(one, best) for one in results)])

    columns = [Column("Site", "110px")]
    for name in methods:
        title = SHARING_TITLES.get(name) or look.line(name).title
        columns.append(Column(title, "140px", note=SHARING_NOTES.get(name, "normal clips only")))
    return Table("Frame AUC by site", columns, list(map(row, methods["local"])))


def roc(judged: Mapping[str, Judged]) -> Figure:
    """Return one site's curve for each detector in `judged`, with a dot at its threshold."""
    chance = {"color": look.NEUTRAL, "width": 1, "dash": "dot"}
    traces = [{"x": [0, 1], "y": [0, 1], "mode": "lines", "line": chance, "showlegend": False}]
    for name, one in judged.items():
        style, (x, y) = DETECTORS[name], (evenly(each, ROC_POINTS) for each in one.roc())
        both = {"name": f"{style.title} {100 * (one.auc or 0):.1f}", "legendgroup": name}
        both["hovertemplate"] = "%{y:.0%} found at %{x:.0%} false alarms"
        line, dot = {"color": style.colour, "dash": style.dash}, {"color": style.colour, "size": 9}
        traces += [
            {"x": x, "y": y, "mode": "lines", "line": line, **both},
            {"x": [one.false_alarm_rate], "y": [one.recall], "marker": dot, "showlegend": False, **both},
        ]
    axis = {"range": [-0.03, 1.03], "tickformat": ".0%"}
    return look.figure(traces, x="Normal frames flagged", y="Anomalous frames found", xaxis=axis, yaxis=axis)


def _coloured_lines(lines: Mapping[str, dict[str, Any]]) -> list[dict[str, Any]]:
    return [
        {"name": words.plotly(name), "mode": "lines+markers", "line": {"color": colour}} | line
        for (name, line), colour in zip(lines.items(), cycle(SITE_COLOURS))
    ]


def _by_round(lines: Mapping[str, Any], title: str, **axis: object) -> Figure:
    traces = _coloured_lines({name: {"x0": 1, "y": each} for name, each in lines.items()})
    return look.figure(traces, x="Round", y=title, hovermode="x unified", showlegend=True, yaxis=axis)


def loss_by_round(losses: Mapping[str, np.ndarray]) -> Figure:
    """Return a chart with a line for each site's `losses` (rounds,)."""
    return _by_round(losses, "Training loss", hoverformat=".3f")


def accuracy_by_round(accuracies: Mapping[str, Sequence[float]]) -> Figure:
    """Return a chart with a line for the `accuracies` of each kind of sharing."""
    lines = {f"{SHARING_TITLES[name]} {each[-1]:.0%}": each for name, each in accuracies.items()}
    return _by_round(lines, "Accuracy", tickformat=".0%", range=[0, 1.03])


def weight_paths(
    points: Mapping[str, np.ndarray], rounds: Mapping[str, Sequence[int]], explained: Sequence[float]
) -> Figure:
    """Return a chart of each site's `points` (n, 2) at its `rounds`, with the variance `explained`."""
    lines = {
        site: {"x": path[:, 0], "y": path[:, 1], "marker": {"size": [0, *[6] * (len(path) - 2), 13]}}
        | {"customdata": list(rounds[site]), "hovertemplate": "Round %{customdata}"}
        for site, path in points.items()
    }
    square = {"color": look.NEUTRAL, "size": 11, "symbol": "square"}
    start = {"x": [0], "y": [0], "mode": "markers", "marker": square, "name": "Start", "hoverinfo": "name"}
    x, y = (f"Component {i + 1} ({share:.0%} of variance)" for i, share in enumerate(explained))
    return look.figure([*_coloured_lines(lines), start], x=x, y=y)


def classes_by_site(counts: np.ndarray, classes: Sequence[str]) -> Figure:
    """Return a stacked bar for each site, from its `counts` (sites, classes) of the `classes`."""
    bars = {"type": "bar", "orientation": "h", "y": [f"Site {i + 1}" for i in range(len(counts))]}
    traces = [
        bars | {"name": words.plotly(name), "x": column, "marker": {"color": colour}}
        for name, column, colour in zip(classes, counts.T, cycle(SITE_COLOURS))
    ]
    order = {"traceorder": "normal"}
    return look.figure(traces, x="Pictures", barmode="stack", legend=order, yaxis={"autorange": "reversed"})


def _heat_map(
    values: np.ndarray, rows: Sequence[str], scale: str, x_title: str = "", **more: object
) -> Figure:
    trace = {"type": "heatmap", "z": values.tolist(), "y": list(map(words.plotly, rows)), "ygap": 2}
    trace |= {"colorscale": "Viridis", "colorbar": {"title": {"text": scale}, "thickness": 12}}
    trace["hovertemplate"] = "%{y}, %{x}: %{z:.3f}<extra></extra>"
    down = {"type": "category", "autorange": "reversed", "showgrid": False}
    across = {} if x_title else {"type": "category"}
    return look.figure([trace | more], height=290, x=x_title, margin={"t": 8}, xaxis=across, yaxis=down)


def similarity(sites: Sequence[str], matrix: np.ndarray, measure: str) -> Figure:
    """Return a heat map of `matrix` (sites, sites), the similarity of the `sites` by `measure`."""
    names, numbers = list(map(words.plotly, sites)), "%{z:.2f}" if len(sites) <= 10 else ""
    return _heat_map(matrix, sites, measure.upper(), x=names, xgap=2, zmin=0, zmax=1, texttemplate=numbers)


def blend_weights(values: np.ndarray, classes: Sequence[str], symbol: str) -> Figure:
    """Return a heat map of `values` (classes, inputs), which is the W or A that `symbol` names."""
    return _heat_map(values, classes, symbol, "Input of the last layer")
