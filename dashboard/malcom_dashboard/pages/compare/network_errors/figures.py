"""The network's accuracy against the share of images kept, and against the severity of a corruption."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from malcom.analysis import tables
from malcom.analysis.network_errors import KEPT, NetworkErrors
from malcom.analysis.severity import SPEAKING_AUROC, Decline
from malcom.data.corruptions import CORRUPTIONS
from malcom_dashboard import look, words
from malcom_dashboard.components import cells
from malcom_dashboard.components.cells import Column, Row, Table
from malcom_dashboard.look import Figure, LineStyle
from malcom_dashboard.pages.compare.figures import GUIDE

SHARES = np.linspace(0.1, 1, 91)
"""Fewer images than a tenth would give a jumpy accuracy."""
NETWORK = "The network's accuracy"


def kept_figure(errors: NetworkErrors, styles: Mapping[str, LineStyle]) -> Figure:
    """Return a chart of the accuracy on the images that each detector of `styles` trusts most."""
    reading = "keeps %{x:.0%}, of which %{y:.1%} are right"
    traces = [_line(style, SHARES, errors.accuracy(name, SHARES), reading) for name, style in styles.items()]
    wrong, images = errors.counts
    level = {"type": "line", "x0": SHARES[0], "x1": 1, "y0": 1 - wrong / images, "y1": 1 - wrong / images}
    return look.figure(
        traces,
        height=340,
        x="Images kept, the most trusted first",
        y="Accuracy on those",
        showlegend=True,
        shapes=[level | {"line": GUIDE, "layer": "below"}],
        xaxis={"tickformat": ".0%", "range": [SHARES[0], 1.01]},
        yaxis={"tickformat": ".3~%"},
    )


def errors_table(errors: NetworkErrors, styles: Mapping[str, LineStyle]) -> Table:
    """Return each detector's AUROC for `errors`, best first, titled as `styles` says."""
    frame = errors.table().assign(ood="")
    keys = ["error_auroc", *KEPT]
    texts = {key: tables.column_text(frame, key) for key in (*keys, "error_auroc_interval")}
    best = {key: tables.is_best(frame, key) for key in keys}
    rows = []
    for row, name in enumerate(frame["detector"]):
        auroc, *kept = (cells.text(texts[key][row], strong=bool(best[key][row])) for key in keys)
        rows.append(
            Row([cells.text(styles[name].title), auroc | {"note": texts["error_auroc_interval"][row]}, *kept])
        )
    columns = [
        Column("Detector", "28%"),
        Column(tables.HEADINGS["error_auroc"], "8.5rem", right=True, note="95% interval"),
        *(Column(tables.HEADINGS[key], right=True, note="accuracy") for key in KEPT),
    ]
    return Table("The network's errors", columns, rows)


def decline_figure(decline: Decline, styles: Mapping[str, LineStyle]) -> Figure:
    """Return a chart of `decline`: each AUROC in its one of `styles`, over the accuracy as bars."""
    corruption = CORRUPTIONS[decline.corruption]
    severities = np.arange(len(corruption.severities) + 1)
    traces = [
        _line(styles[name], severities, np.array(aurocs), "has an AUROC of %{y:.1%}")
        | {"mode": "lines+markers"}
        for name, aurocs in decline.aurocs.items()
    ]
    if decline.accuracy:
        bars = {"type": "bar", "x": severities, "y": decline.accuracy, "name": NETWORK, "width": 0.5}
        colour = {"marker": {"color": look.translucent(look.NEUTRAL, 0.3)}}
        traces.insert(0, bars | colour | {"hovertemplate": f"{NETWORK}: %{{y:.1%}}<extra></extra>"})
    level = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": SPEAKING_AUROC, "y1": SPEAKING_AUROC}
    labels = [
        "0<br>clean",
        *(f"{at}<br>{strength:g}" for at, strength in enumerate(corruption.severities, 1)),
    ]
    return look.figure(
        traces,
        height=380,
        x=words.plotly(f"Severity, and below it: {corruption.unit}"),
        y="AUROC (lines), accuracy (bars)" if decline.accuracy else "AUROC",
        showlegend=True,
        shapes=[level | {"line": GUIDE}],
        xaxis={"tickvals": severities.tolist(), "ticktext": labels, "showgrid": False},
        yaxis={"tickformat": ".0%", "range": [0, 1.03]},
    )


def _line(style: LineStyle, x: np.ndarray, y: np.ndarray, reading: str) -> dict[str, Any]:
    return {
        "x": x,
        "y": y,
        "mode": "lines",
        "name": words.plotly(style.title),
        "line": {"color": style.colour, "dash": style.dash, "width": 2.2},
        "hovertemplate": f"<b>%{{fullData.name}}</b> {reading}<extra></extra>",
    }
