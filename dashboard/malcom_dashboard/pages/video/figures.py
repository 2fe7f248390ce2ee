"""The Video page's figures."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import plotly.graph_objects as go

from malcom.video.evaluation import Judged
from malcom_dashboard import look, words
from malcom_dashboard.pages.compare.figures import GUIDE

HEAD_TITLES = {
    "caad": "CAAD",
    "csad": "CSAD",
    "fused": "Fused",
    "patch-knn": "Patch k-NN",
    "joined": "Joined",
}
SHARING_TITLES = {"local": "Local", "global": "Averaged", "fedala": "FedALA", "ssala": "SSALA"}
HEAD_LINES = {
    "caad": {"color": "#E69F00", "dash": "dot", "width": 2},
    "csad": {"color": "#009E73", "dash": "dash", "width": 2},
    "fused": {"color": "#56B4E9", "width": 2},
    "patch-knn": {"color": "#D55E00", "dash": "dashdot", "width": 2},
    "joined": {"color": look.ACCENT, "width": 2.5},
}
SITE_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#A8327D", "#56B4E9", "#767676", "#D4A0C0")
ROC_POINTS = 400


def roc(judged: Mapping[str, Judged]) -> go.Figure:
    """Return one site's curve for each detector in `judged`, with a dot at its threshold."""
    figure = go.Figure(
        go.Scatter(x=[0, 1], y=[0, 1], mode="lines", line=GUIDE, hoverinfo="skip", showlegend=False)
    )
    for name, one in judged.items():
        false_alarms, recall = one.roc()
        kept = np.unique(np.linspace(0, len(recall) - 1, ROC_POINTS).round().astype(int))
        hover = "%{y:.0%} found at %{x:.0%} false alarms<extra>" + HEAD_TITLES[name] + "</extra>"
        title, line = f"{HEAD_TITLES[name]} {100 * (one.auc or 0):.1f}", HEAD_LINES[name]
        add = partial(figure.add_scatter, name=title, legendgroup=name, hovertemplate=hover)
        add(x=false_alarms[kept], y=recall[kept], mode="lines", line=line)
        dot = {"color": line["color"], "size": 9}
        add(x=[one.false_alarm_rate], y=[one.recall], mode="markers", marker=dot, showlegend=False)
    axis = {"range": [-0.03, 1.03], "tickformat": ".0%"}
    figure = look.styled(figure, x="False alarms", y="Recall", showlegend=True)
    return figure.update_xaxes(**axis).update_yaxes(**axis)


def _by_site(lines: Mapping[str, dict[str, Any]]) -> go.Figure:
    figure = go.Figure()
    for (site, line), colour in zip(lines.items(), cycle(SITE_COLOURS)):
        figure.add_scatter(name=words.plotly(site), mode="lines+markers", line_color=colour, **line)
    return figure


def loss_by_round(losses: Mapping[str, np.ndarray]) -> go.Figure:
    """Return a chart with a line for each site's `losses` (rounds,)."""
    figure = _by_site({site: {"x": np.arange(1, len(each) + 1), "y": each} for site, each in losses.items()})
    figure.update_traces(yhoverformat=".3f")
    return look.styled(figure, x="Round", y="Training loss", hovermode="x unified", showlegend=True)


def weight_paths(
    points: Mapping[str, np.ndarray], rounds: Mapping[str, Sequence[int]], explained: Sequence[float]
) -> go.Figure:
    """Return a chart of each site's `points` (n, 2) at its `rounds`, with the variance `explained`."""
    lines = {}
    for site, path in points.items():
        hover = {"customdata": list(rounds[site]), "hovertemplate": "Round %{customdata}"}
        sizes = [0, *[6] * (len(path) - 2), 13]
        lines[site] = {"x": path[:, 0], "y": path[:, 1], "marker_size": sizes} | hover
    figure = _by_site(lines)
    start = {"color": look.NEUTRAL, "size": 11, "symbol": "square"}
    figure.add_scatter(x=[0], y=[0], mode="markers", marker=start, name="Start", hoverinfo="name")
    x, y = (f"Component {i + 1} ({share:.0%} of variance)" for i, share in enumerate(explained))
    return look.styled(figure, x=x, y=y)


def similarity(sites: Sequence[str], matrix: np.ndarray, measure: str) -> go.Figure:
    """Return a heat map of `matrix` (sites, sites), the similarity of the `sites` by `measure`."""
    names = [words.plotly(site) for site in sites]
    heatmap = go.Heatmap(
        z=matrix,
        x=names,
        y=names,
        zmin=0,
        zmax=1,
        colorscale=list(look.MAP_COLOURS),
        texttemplate="%{z:.2f}" if len(sites) <= 10 else None,
        hovertemplate="%{y} and %{x}: %{z:.3f}<extra></extra>",
        colorbar={"title": measure.upper(), "thickness": 12},
        xgap=2,
        ygap=2,
    )
    figure = look.styled(go.Figure(heatmap), height=290, margin_t=8)
    axis = {"type": "category", "showgrid": False}
    return figure.update_xaxes(**axis).update_yaxes(**axis, autorange="reversed")


def classes_by_site(counts: np.ndarray, classes: Sequence[str]) -> go.Figure:
    """Return a stacked bar for each site, from its `counts` (sites, classes) of the `classes`."""
    sites, figure = [f"Site {number}" for number in range(1, len(counts) + 1)], go.Figure()
    for name, column, colour in zip(classes, counts.T, cycle(SITE_COLOURS)):
        figure.add_bar(name=words.plotly(name), x=column, y=sites, orientation="h", marker_color=colour)
    look.styled(figure, x="Pictures", barmode="stack", showlegend=True, legend_traceorder="normal")
    return figure.update_yaxes(autorange="reversed")


def accuracy_by_round(accuracies: Mapping[str, Sequence[float]]) -> go.Figure:
    """Return a chart with a line for the `accuracies` of each kind of sharing."""
    lines = {
        f"{SHARING_TITLES[name]} {each[-1]:.0%}": {"x": np.arange(1, len(each) + 1), "y": each}
        for name, each in accuracies.items()
    }
    figure = look.styled(_by_site(lines), x="Round", y="Accuracy", hovermode="x unified", showlegend=True)
    return figure.update_yaxes(tickformat=".0%", range=[0, 1.03])


def blend_weights(values: np.ndarray, classes: Sequence[str], symbol: str) -> go.Figure:
    """Return a heat map of `values` (classes, inputs), which is the W or A that `symbol` names."""
    heatmap = go.Heatmap(
        z=values,
        y=[words.plotly(name) for name in classes],
        colorscale=list(look.MAP_COLOURS),
        hovertemplate="%{y}, input %{x}: %{z:.3f}<extra></extra>",
        colorbar={"title": symbol, "thickness": 12},
        ygap=2,
    )
    figure = look.styled(go.Figure(heatmap), height=290, margin_t=8, x="Input of the last layer")
    return figure.update_xaxes(showgrid=False).update_yaxes(autorange="reversed", showgrid=False)
