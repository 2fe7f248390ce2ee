"""A threshold on MALCOM's score draws the ROC curve."""

import math

import numpy as np

from malcom.scorers.metrics import Curve, curve, evaluate
from malcom_dashboard import look, words
from malcom_dashboard.markup import join, tag
from malcom_dashboard.pages.learn.compute import Course, Needs
from malcom_dashboard.pages.learn.figures import Plot, key, number, prose, readout, slot
from malcom_dashboard.pages.learn.slide import Frame, Slide, question
from malcom_dashboard.shared.inspection import threshold_at

TITLE = "Where to draw the line"
NEEDS = Needs.ONE_SET
LEAD = prose(
    "Images that score above a <b>threshold</b> are flagged, and the rest are let in. All thresholds "
    "together draw the <b>ROC curve</b> (receiver operating characteristic). The area under it, the "
    "<b>AUROC</b>, is 100% if the scores part OOD images from normal ones perfectly, and 50% for guessing."
)
BINS = 50
SHOWN_SHARE = 0.995
CURVE_POINTS = 300
STRICT = 0.05
SQUARE = Plot((0, 1), (0, 1))
PERCENT_TICKS = {0: "0", 0.5: "50", 1: "100"}


def build(course: Course) -> Slide:
    """Return the slide for MALCOM's scores on the test images and the OOD set."""
    pair, rate = course.pair, course.rate
    scores = pair.scores("malcom", "test"), pair.scores("malcom", course.ood)
    start = threshold_at(pair, "malcom", rate) if rate else float(np.median(np.concatenate(scores)))
    return draw(*scores, start, course.ood, rate)


def draw(normal: np.ndarray, others: np.ndarray, start: float, ood: str, rate: float | None) -> Slide:
    """Return a frame for each of many thresholds on the scores of `normal` images and the `others` of `ood`.

    The slide opens at the threshold `start`, which aims at the false-alarm `rate`.
    """
    counts, pooled = curve(normal, others), np.concatenate([normal, others])
    low = pooled[pooled > 0].min() if (pooled > 0).any() else 1.0
    high = max(2 * low, *(np.quantile(scores, SHOWN_SHARE) for scores in (normal, others)))
    edges = np.geomspace(low, high, BINS + 1)
    shares = [np.histogram(it.clip(edges[0], edges[-1]), edges)[0] / len(it) for it in (normal, others)]
    # Even steps along the axis, and more where the images crowd.
    thresholds = [start, -np.inf, *edges, *np.quantile(pooled, np.linspace(0, 1, BINS + 1), method="lower")]
    stops = (np.searchsorted(counts.thresholds, thresholds, side="right") - 1).clip(0)
    in_use, stops = stops[0], np.unique(stops)

    plot = Plot((math.log10(low), math.log10(high)), (0, 1.05 * np.max(shares)))
    histograms = plot.axes(
        "The scores of normal and OOD images",
        ("MALCOM’s score (log scale)", _log_ticks(*plot.x)),
        ("how often", {}),
        plot.histogram(np.log10(edges), shares[0], look.IN_COLOUR, "wash"),
        plot.histogram(np.log10(edges), shares[1], look.OOD_COLOUR, "wash"),
        slot("threshold"),
    )
    drawn = np.union1d(stops, np.linspace(0, len(counts.thresholds) - 1, CURVE_POINTS).astype(int))
    points = np.column_stack([counts.fpr, counts.tpr])
    roc = SQUARE.axes(
        "The ROC curve",
        ("OOD images let in (%)", PERCENT_TICKS),
        ("normal images let in (%)", PERCENT_TICKS),
        SQUARE.line([*points[drawn], (1, 0)], look.ACCENT, "wash.pale.edgeless"),
        SQUARE.line([(0, 0), (1, 1)], look.NEUTRAL, "thin.dashed"),
        SQUARE.pin(0.5, 0.5, "after.aside", "guessing"),
        SQUARE.pin(0.66, 0.17, "", readout("auroc", "AUROC", f"{evaluate(normal, others).auroc:.1%}")),
        slot("curve"),
    )
    frames = [
        _frame(counts, plot, points[drawn[drawn <= stop]], stop, rate if stop == in_use else None)
        for stop in stops
    ]
    strict = int(np.flatnonzero(counts.fpr[stops] <= STRICT)[-1])
    price = 1 - counts.tpr[stops[strict]]
    asked = question(
        f"To flag {1 - STRICT:.0%} of OOD images, how many normal ones must be flagged too?",
        {"Under 10%": price < 0.1, "10 to 50%": price < 0.5, "More": True},
        f"Here it takes {price:.1%} of them.",
        strict,
    )
    legend = tag("p.legend", key("Normal", look.IN_COLOUR), key(ood, look.OOD_COLOUR))
    left = tag("div.column", tag("div.row", slot("rates")), histograms, legend)
    stage = tag("div.row.roc", left, tag("div.column", roc))
    first, ends = int(stops.searchsorted(in_use)), [0, len(frames) - 1]
    return Slide(LEAD, stage, "Threshold", frames, asked, start=first, stops=ends, pace=70)


def _frame(counts: Curve, plot: Plot, so_far: np.ndarray, stop: int, rate: float | None) -> Frame:
    threshold, (ood, normal) = counts.thresholds[stop], so_far[-1]
    place = math.log10(np.clip(threshold, 10 ** plot.x[0], 10 ** plot.x[1]))
    along = (place - plot.x[0]) / (plot.x[1] - plot.x[0])
    sides = tag("span", "← let in" if along > 0.15 else ""), tag("span", "flagged →" if along < 0.8 else "")
    slots = {
        "threshold": plot.pin(place, plot.y[1], "post", sides),
        "curve": join(SQUARE.line(so_far, look.ACCENT), SQUARE.pin(ood, normal, "spot", colour=look.ACCENT)),
        "rates": join(
            readout("tpr", "Normal images let in", words.percent(normal), look.IN_COLOUR),
            readout("fpr", "OOD images let in", words.percent(ood), look.OOD_COLOUR),
        ),
    }
    inside, outside = counts.accepted_in, counts.accepted_out
    which = f"MALCOM’s own threshold, set to flag {words.rate(rate or 0)} of other normal images,"
    finding = prose(
        f"{which if rate else 'This threshold'} flags {inside[-1] - inside[stop]:,} of {inside[-1]:,} normal "
        f'images (<b>false alarms</b>) and lets in <span data-value="missed">{outside[stop]:,}</span> of '
        f"{outside[-1]:,} OOD images (<b>misses</b>)."
    )
    return Frame(number(threshold) if stop else "lowest", finding, slots)


def _log_ticks(low: float, high: float) -> dict[float, str]:
    """Round scores between two powers of ten, at most five of them."""
    factors = (1, 2, 5) if high - low < 1.7 else (1,)
    values = [f * 10.0**power for power in range(math.floor(low), math.ceil(high)) for f in factors]
    inside = [value for value in values if low <= math.log10(value) <= high]
    return {math.log10(value): number(value) for value in inside[:: 1 + len(inside) // 6]}
