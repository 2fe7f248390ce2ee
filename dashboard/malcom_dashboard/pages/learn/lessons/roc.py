"""A threshold on MALCOM's score draws the ROC curve."""

import math

import numpy as np

from malcom_dashboard import look, words
from malcom_dashboard.markup import join, tag
from malcom_dashboard.pages.compare.mistakes import operating_point
from malcom_dashboard.pages.learn.compute.scores import Sweep, sweep
from malcom_dashboard.pages.learn.lessons.common import Course, Needs, number, question, strong
from malcom_dashboard.pages.learn.slide import Frame, Slide
from malcom_dashboard.shared.stage import Plot, key, readout, slot

TITLE = "Where to draw the line"
NEEDS = Needs.ONE_SET
CURVE_POINTS = 300
STRICT = 0.05
SQUARE = Plot((0, 1), (0, 1))
PERCENT_TICKS = {0: "0", 0.5: "50", 1: "100"}


def build(course: Course) -> Slide:
    """Return this lesson's slide for the `course`'s pair and OOD set."""
    pair, ood, rate = course.pair, course.ood, course.rate
    scores = pair.scores("malcom", "test"), pair.scores("malcom", ood)
    start = (
        operating_point(pair, "malcom", ood, rate).threshold if rate else np.median(np.concatenate(scores))
    )
    return draw(sweep(*scores, float(start)), ood, rate)


def draw(result: Sweep, ood: str, rate: float | None) -> Slide:
    """Return the slide for `ood`, with a frame for each threshold in `result`. One aims at `rate`."""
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
        SQUARE.pin(0.66, 0.17, "", readout("auroc", "AUROC", f"{100 * result.auroc:.1f}%")),
        slot("curve"),
    )
    frames = [_frame(result, plot, points[drawn[drawn <= stop]], stop, rate) for stop in result.stops]
    legend = tag("p.legend", key("Normal", look.IN_COLOUR), key(ood, look.OOD_COLOUR))
    strict = int(np.flatnonzero(result.curve.fpr[result.stops] <= STRICT)[-1])
    price = 1 - result.curve.tpr[result.stops[strict]]
    asked = question(
        f"To flag {1 - STRICT:.0%} of strangers, how many normal images must be flagged too?",
        {"Under 10%": price < 0.1, "10 to 50%": price < 0.5, "More": True},
        f"Here it takes {price:.1%} of them.",
        strict,
    )
    return Slide(
        join(
            "Images that score above a ",
            strong("threshold"),
            " are flagged, and the rest are let in. All thresholds together draw the ",
            strong("ROC curve"),
            " (receiver operating characteristic). The area under it, the ",
            strong("AUROC"),
            ", is 100% if the scores part strangers from normal images perfectly, and 50% for guessing.",
        ),
        tag(
            "div.row.roc",
            tag("div.column", tag("div.row", slot("rates")), scores, legend),
            tag("div.column", roc),
        ),
        "Threshold",
        frames,
        asked,
        start=int(np.searchsorted(result.stops, result.in_use)),
        pace=70,
    )


def _frame(result: Sweep, plot: Plot, so_far: np.ndarray, stop: int, rate: float | None) -> Frame:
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
        f"MALCOM’s own threshold, set to flag {words.percent(rate)} of other normal images, "
        if rate and stop == result.in_use
        else "This threshold ",
        f"flags {alarms:,} of {curve.accepted_in[-1]:,} normal images (",
        strong("false alarms"),
        ") and lets in ",
        tag("span", f"{misses:,}", data_value="missed"),
        f" of {curve.accepted_out[-1]:,} strangers (",
        strong("misses"),
        ").",
    )
    return Frame(number(threshold) if stop else "lowest", finding, slots)


def _log_ticks(low: float, high: float) -> dict[float, str]:
    """Round scores between two powers of ten, at most five of them."""
    factors = (1, 2, 5) if high - low < 1.7 else (1,)
    values = [f * 10.0**power for power in range(math.floor(low), math.ceil(high)) for f in factors]
    inside = [value for value in values if low <= math.log10(value) <= high]
    return {math.log10(value): number(value) for value in inside[:: 1 + len(inside) // 6]}
