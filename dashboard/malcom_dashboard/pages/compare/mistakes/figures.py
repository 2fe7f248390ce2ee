"""A detector's mistakes, and two detectors' disagreements."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from malcom.analysis.outlines import evenly, outline
from malcom.detectors.calibration import rate_in_words
from malcom.scorers.metrics import curve, evaluate
from malcom_dashboard import look, words
from malcom_dashboard.pages.compare.mistakes.compute import ClassRate, Disagreement, OperatingPoint
from malcom_dashboard.shared import cells
from malcom_dashboard.shared.cells import Column, Row, Table
from malcom_dashboard.shared.stage import round_ticks

BINS = 44
CURVE_POINTS = 300
MAX_CLASSES = 10
MAX_DOTS = 500
FULL_BARS = (0.05, 0.2, 1)

Box = tuple[tuple[float, float], tuple[float, float]]


def alarm_scene(
    detector: str, points: Sequence[OperatingPoint], calibration_images: int, with_precision: bool = False
) -> dict[str, Any]:
    """All that the false-alarm slider shows at each of `points`; `with_precision` adds the PR curve."""
    inside, outside = points[0].in_scores, points[0].out_scores
    place, ticks, is_log = _score_axis(inside, outside, [point.threshold for point in points])
    normal, ood = (np.histogram(place(side), BINS, (0, 1))[0] / len(side) for side in (inside, outside))
    counts = curve(inside, outside)
    # Evenly along the curve, so that its steep start is as true as its flat end.
    kept = np.unique(np.searchsorted(counts.tpr + counts.fpr, np.linspace(0, 2, CURVE_POINTS)))
    held_out = words.count(calibration_images, "held-out normal image")
    metrics, pr = evaluate(inside, outside), None
    if with_precision:
        line = outline(inside, outside).pr_out
        pr = {"x": line.x.round(4).tolist(), "y": line.y.round(4).tolist()}
    return {
        "scene": "alarms",
        "title": look.line(detector).title,
        "label": "False-alarm rate",
        "steps": [
            {
                "label": words.percent(point.rate),
                "promise": f"The threshold comes from {held_out}, for a false-alarm rate of "
                f"{rate_in_words(point.rate, calibration_images)}.",
                "place": float(place(point.threshold)),
                "falseAlarms": int(point.is_false_alarm.sum()),
                "misses": int(point.is_miss.sum()),
            }
            for point in points
        ],
        "totals": {"normal": len(inside), "ood": len(outside)},
        "colours": {
            "normal": look.IN_COLOUR,
            "ood": look.OOD_COLOUR,
            "detector": look.line(detector).colour,
        },
        "histograms": {
            "normal": normal.tolist(),
            "ood": ood.tolist(),
            "ticks": [[float(place(tick)), _tick_label(tick)] for tick in ticks],
            "title": "Score, on a log scale" if is_log else "Score",
        },
        "roc": {
            "x": (1 - counts.tpr[kept]).round(4).tolist(),
            "y": (1 - counts.fpr[kept]).round(4).tolist(),
            "area": f"AUROC {100 * metrics.auroc:.1f}%",
        },
        "pr": pr,
        "captions": {
            "histograms": "Outliers are in the end bars.",
            "roc": "The dot is this threshold. The top left corner is perfect.",
            "pr": "The dot is this threshold. The top right corner is perfect.",
            "table": "These images had no say in the threshold, so their rate differs a little from the one "
            "set.",
        },
    }


def _score_axis(
    inside: np.ndarray, outside: np.ndarray, thresholds: Sequence[float]
) -> tuple[Callable[[Any], np.ndarray], list[float], bool]:
    """A score's place in 0..1, round values to label, and whether the scale is logarithmic."""
    ends = [*np.percentile(inside, [0.5, 99.5]), *np.percentile(outside, [1, 99]), *thresholds]
    low, high = min(ends), max(ends)
    is_log = bool(low > 0 and high > 6 * low)

    def scaled(scores: Any) -> np.ndarray:
        clipped = np.clip(scores, low, high)
        return np.log10(clipped) if is_log else clipped

    def place(scores: Any) -> np.ndarray:
        return (scaled(scores) - scaled(low)) / (scaled(high) - scaled(low) or 1)

    if is_log:
        multiples = (1, 2, 3, 5) if high < 20 * low else (1, 3) if high < 300 * low else (1,)
        powers = range(int(np.floor(scaled(low))), int(scaled(high)) + 1)
        ticks = [multiple * 10.0**power for power in powers for multiple in multiples]
    else:
        ticks = list(round_ticks(low, high if high > low else low + 1))
    ticks = [tick for tick in ticks if low <= tick <= high]
    return place, ticks[:: 1 + len(ticks) // 7], is_log


def _tick_label(tick: float) -> str:
    return cells.number(tick) if abs(tick) >= 1e6 else f"{tick:,.6g}".replace("-", "−")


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
    return Table(
        title, [Column(title, "34%"), Column(f"0 to {full:.0%}"), Column(some, "6.2rem", right=True)], rows
    )


def scatter(both: Disagreement, first: str, second: str, box: Box) -> look.Figure:
    """Return a scatter of the ranks in `both` under `first` and `second`, thinned, with `box` outlined."""
    dots = []
    for is_ood, name, colour in [(False, "Normal", look.IN_COLOUR), (True, "OOD", look.OOD_COLOUR)]:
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
    across, up = words.told_apart([look.line(name).title for name in (first, second)])
    axis = {"range": [-1.5, 101.5], "dtick": 25, "ticksuffix": "%", "showgrid": False}
    return look.figure(
        dots,
        height=500,
        x=f"More unusual to {words.plotly(across)} →",
        y=f"More unusual to {words.plotly(up)} →",
        dragmode="select",
        shapes=shapes,
        xaxis=axis,
        yaxis=axis,
        legend={"itemsizing": "constant"},
    )
