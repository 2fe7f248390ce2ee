"""A detector's mistakes, and two detectors' disagreements."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from malcom.analysis.outlines import BINS, evenly, outline
from malcom.detectors.calibration import rate_in_words
from malcom.scorers.metrics import evaluate
from malcom_dashboard import look, words
from malcom_dashboard.components import cells
from malcom_dashboard.components.cells import Column, Row, Table
from malcom_dashboard.pages.compare.figures import SCALE_TITLES, tick_label
from malcom_dashboard.pages.compare.mistakes.compute import ClassRate, Disagreement, OperatingPoint

MAX_CLASSES = 10
MAX_DOTS = 500
FULL_BARS = (0.05, 0.2, 1)

Box = tuple[tuple[float, float], tuple[float, float]]


def alarm_scene(
    detector: str, points: Sequence[OperatingPoint], calibration_images: int, with_precision: bool = False
) -> dict[str, Any]:
    """Return what alarms.js draws at each of `points`. `with_precision` adds the PR curve."""
    inside, outside = points[0].in_scores, points[0].out_scores
    shape, held_out = (
        outline(inside, outside),
        words.count(calibration_images, words.say("held-out normal image")),
    )
    bins, style, auroc = shape.histogram, look.line(detector), evaluate(inside, outside).auroc

    def line(x: np.ndarray, y: np.ndarray) -> dict[str, Any]:
        return {"x": x.round(4).tolist(), "y": y.round(4).tolist()}

    return {
        "title": style.title,
        "label": "False-alarm rate",
        "steps": [
            {
                "label": words.rate(point.rate),
                "promise": f"The threshold comes from {held_out}, for a false-alarm rate of "
                f"{rate_in_words(point.rate, calibration_images)}.",
                "place": float(np.interp(point.threshold, bins.edges, np.linspace(0, 1, BINS + 1))),
                "falseAlarms": int(point.is_false_alarm.sum()),
                "misses": int(point.is_miss.sum()),
            }
            for point in points
        ],
        "names": {side: words.say(name) for side, name in {"normal": "normal", "ood": "OOD"}.items()},
        "totals": {"normal": len(inside), "ood": len(outside)},
        "colours": {"normal": look.IN_COLOUR, "ood": look.OOD_COLOUR, "detector": style.colour},
        "histograms": {
            "normal": bins.in_shares.tolist(),
            "ood": bins.out_shares.tolist(),
            "ticks": [[position / BINS, tick_label(score)] for score, position in bins.ticks.items()],
            "title": SCALE_TITLES[bins.scale],
        },
        "roc": line(1 - shape.roc.y, 1 - shape.roc.x) | {"area": f"AUROC {auroc:.1%}"},
        "pr": line(shape.pr_out.x, shape.pr_out.y) if with_precision else None,
    }


def class_rates(rates: Sequence[ClassRate], classes: Sequence[str] | None, title: str, colour: str) -> Table:
    """Return a table called `title` of the first `rates`, named from `classes`, with bars in `colour`."""
    full = next(share for share in FULL_BARS if share >= max(each.rate for each in rates))
    rows = [
        Row(
            [
                cells.text(words.class_name(classes, each.label)),
                cells.bar(0, each.rate / full, colour, f"{each.rate:.1%}"),
                cells.text(f"{each.wrong:,} of {each.images:,}"),
            ]
        )
        for each in rates[:MAX_CLASSES]
    ]
    some = f"Top {MAX_CLASSES} of {len(rates):,}" if len(rates) > MAX_CLASSES else "Images"
    columns = [Column(title, "34%"), Column(f"0 to {full:.0%}"), Column(some, "6.2rem", right=True)]
    return Table(title, columns, rows)


def scatter(both: Disagreement, titles: Sequence[str], box: Box) -> look.Figure:
    """Return a scatter of some of the ranks in `both`, under the detectors' `titles`, with `box` outlined."""
    dots = []
    for is_ood, name, colour in [
        (False, words.say("Normal"), look.IN_COLOUR),
        (True, words.say("OOD"), look.OOD_COLOUR),
    ]:
        rows = evenly(np.flatnonzero(both.is_ood == is_ood), MAX_DOTS)
        dots.append(
            {
                "x": both.ranks[0, rows],
                "y": both.ranks[1, rows],
                "name": name,
                "mode": "markers",
                "marker": {"color": colour, "size": 5, "opacity": 0.65},
                "unselected": {"marker": {"opacity": 0.65}},
                "hovertemplate": "%{x:.1f}, %{y:.1f}",
            }
        )
    x, y = both.limits
    line = {"color": look.NEUTRAL, "dash": "dash", "width": 1.5}
    (x0, x1), (y0, y1) = box
    chosen = {"line": {"color": look.ACCENT, "width": 2}, "fillcolor": look.translucent(look.ACCENT, 0.08)}
    shapes = [
        {"type": "line", "x0": x, "x1": x, "y0": 0, "y1": 100, "line": line},
        {"type": "line", "x0": 0, "x1": 100, "y0": y, "y1": y, "line": line},
        {"type": "rect", "x0": x0, "x1": x1, "y0": y0, "y1": y1} | chosen,
    ]
    across, up = (f"More unusual to {words.plotly(title)} →" for title in titles)
    axis = {"range": [-1.5, 101.5], "dtick": 25, "ticksuffix": "%", "showgrid": False}
    layout = {"dragmode": "select", "shapes": shapes, "legend": {"itemsizing": "constant"}}
    return look.figure(dots, height=500, x=across, y=up, xaxis=axis, yaxis=axis, **layout)
