"""Lesson 8: a threshold on MALCOM's score draws the ROC curve."""

import math
from functools import partial

import numpy as np

from dashboard import look, words
from dashboard.charts.stage import Plot, key, readout, slot
from dashboard.components.slide import Frame, Slide
from dashboard.lessons.common import prepared, strong
from dashboard.markup import join, tag
from dashboard.selection import Selection
from malcom.lessons.scores import Sweep, sweep

TITLE = "From a threshold to a ROC curve"
CURVE_POINTS = 300
SQUARE = Plot((0, 1), (0, 1))
PERCENT_TICKS = {0: "0", 0.5: "50", 1: "100"}


def build(picked: Selection) -> Slide:
    """Return this lesson's slide for the `picked` pair and OOD set."""
    ood, scores = picked.ood, partial(picked.pair.scores, "malcom")
    return prepared(picked, TITLE, [ood], lambda: draw(sweep(scores("test"), scores(ood)), ood))


def draw(result: Sweep, ood: str) -> Slide:
    """Return the slide with a frame for each threshold in `result`. `ood` names the OOD set."""
    edges = np.log10(result.edges)
    plot = Plot((edges[0], edges[-1]), (0, 1.05 * max(result.normal.max(), result.strange.max())))
    scores = plot.axes(
        "The scores of normal images and of strangers",
        ("MALCOM’s score (log scale)", _log_ticks(*plot.x)),
        ("how often", {}),
        plot.histogram(edges, result.normal, look.IN_COLOUR, "wash"),
        plot.histogram(edges, result.strange, look.OOD_COLOUR, "wash"),
        slot("threshold"),
    )
    last = len(result.curve.thresholds) - 1
    drawn = np.union1d(result.stops, np.linspace(0, last, CURVE_POINTS).astype(int))
    points = np.column_stack([result.curve.fpr, result.curve.tpr])
    roc = SQUARE.axes(
        "The ROC curve",
        ("strangers let in (%)", PERCENT_TICKS),
        ("normal images let in (%)", PERCENT_TICKS),
        SQUARE.line([*points[drawn], (1, 0)], look.ACCENT, "wash.pale.edgeless"),
        SQUARE.line([(0, 0), (1, 1)], look.NEUTRAL, "thin.dashed"),
        SQUARE.pin(0.5, 0.5, "after.aside", "guessing"),
        SQUARE.pin(0.66, 0.17, "", readout("auroc", "Area (AUROC)", f"{100 * result.auroc:.1f}%")),
        slot("curve"),
    )
    frames = [_frame(result, plot, points[drawn[drawn <= stop]], stop) for stop in result.stops]
    legend = tag("p.legend", key("Normal", look.IN_COLOUR), key(ood, look.OOD_COLOUR))
    return Slide(
        join(
            "Images that score above a ",
            strong("threshold"),
            " are flagged, and the rest are let in. Each threshold is one point on the right, and together "
            "they draw the ",
            strong("ROC curve"),
            ". The area under it is 100% for a perfect detector, and 50% for guessing.",
        ),
        tag(
            "div.row.roc",
            tag("div.column", tag("div.row", slot("rates")), scores, legend),
            tag("div.column", roc),
        ),
        "Threshold",
        frames,
        start=int(np.searchsorted(result.stops, result.curve.point_95)),
        pace=70,
    )


def _frame(result: Sweep, plot: Plot, so_far: np.ndarray, stop: int) -> Frame:
    curve = result.curve
    threshold, (strangers, normal) = curve.thresholds[stop], so_far[-1]
    place = math.log10(np.clip(threshold, result.edges[0], result.edges[-1]))
    along = (place - plot.x[0]) / (plot.x[1] - plot.x[0])
    sides = tag("span", "← let in" if along > 0.15 else ""), tag("span", "flagged →" if along < 0.8 else "")
    slots = {
        "threshold": plot.pin(place, plot.y[1], "post", sides),
        "curve": join(
            SQUARE.line(so_far, look.ACCENT), SQUARE.pin(strangers, normal, "spot", colour=look.ACCENT)
        ),
        "rates": join(
            readout("tpr", "Normal images let in", words.percent(normal), look.IN_COLOUR),
            readout("fpr", "Strangers let in", words.percent(strangers), look.OOD_COLOUR),
        ),
    }
    alarms, misses = curve.accepted_in[-1] - curve.accepted_in[stop], curve.accepted_out[stop]
    finding = join(
        "This threshold raises ",
        strong(words.count(alarms, "false alarm")),
        f" among {curve.accepted_in[-1]:,} normal images, and ",
        strong(f"misses {misses:,}"),
        f" of {curve.accepted_out[-1]:,} strangers. ",
        "Moving it trades one mistake for the other." if alarms or misses else "It makes no mistake.",
    )
    return Frame(_number(threshold) if stop else "lowest", finding, slots)


def _number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= value < 1e6 else f"{value:.3g}"


def _log_ticks(low: float, high: float) -> dict[float, str]:
    """Round scores between two powers of ten, at most five of them."""
    factors = (1, 2, 5) if high - low < 1.7 else (1,)
    values = [f * 10.0**power for power in range(math.floor(low), math.ceil(high)) for f in factors]
    inside = [value for value in values if low <= math.log10(value) <= high]
    return {math.log10(value): _number(value) for value in inside[:: 1 + len(inside) // 6]}
