"""Any number of scores as the few hundred points that a picture needs: thinned curves, and histograms."""

import math
from dataclasses import dataclass

import numpy as np

from malcom.scorers.metrics import curve

RESOLUTION = 1000
"""A thinned curve stays within 1/RESOLUTION of the full one along each axis."""
BINS = 44
TALL_BAR = 0.1
END_SHARE = 0.002
"""This share of either side may lie beyond a histogram's axis. It is counted in the end bars."""


@dataclass(frozen=True)
class Line:
    """A thinned curve, and its point at a TPR of 95%."""

    x: np.ndarray
    y: np.ndarray
    point_95: tuple[float, float]


@dataclass(frozen=True)
class Histogram:
    """The share of the in-distribution and of the OOD scores in each of `BINS` bins."""

    edges: np.ndarray
    """(BINS + 1,) scores, to be drawn evenly spaced."""
    in_shares: np.ndarray
    out_shares: np.ndarray
    scale: str
    """"linear", "log", or "compressed": linear where the scores crowd, and log far from there."""
    ticks: dict[float, float]
    """Round scores, and where they lie in 0..BINS."""
    threshold_position: float


@dataclass(frozen=True)
class Outline:
    """A detector's ROC curve, its two precision-recall curves and its histogram."""

    roc: Line
    pr_in: Line
    pr_out: Line
    histogram: Histogram


def outline(in_scores: np.ndarray, out_scores: np.ndarray) -> Outline:
    """Return the thinned curves and the histogram of `in_scores` (N,) and `out_scores` (M,)."""
    counts = curve(in_scores, out_scores)
    at = counts.point_95
    precision_in, recall_in = counts.precision_recall_in()
    precision_out, recall_out = counts.precision_recall_out()
    return Outline(
        _line(counts.fpr, counts.tpr, at),
        _steps(recall_in, precision_in, at),
        _steps(recall_out[::-1], precision_out[::-1], len(recall_out) - 1 - at),
        histogram(in_scores, out_scores, float(counts.thresholds[at])),
    )


def _steps(recall: np.ndarray, precision: np.ndarray, at: int) -> Line:
    """The staircase whose area is the average precision: slopes between tied scores would overstate it."""
    return _line(np.repeat(recall, 2)[:-1], np.repeat(precision, 2)[1:], 2 * at)


def _line(x: np.ndarray, y: np.ndarray, at: int) -> Line:
    kept = np.union1d(thin(x, y), [at])
    return Line(x[kept], y[kept], (float(x[at]), float(y[at])))


def evenly(values: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` of the values, at even steps from the first to the last."""
    return values[np.linspace(0, len(values) - 1, min(len(values), count)).astype(int)]


def thin(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the indices of the points to keep of a curve `x`, `y`, with `x` rising within 0..1.

    In each of RESOLUTION columns: the first, lowest, highest and last point, which light the same pixels
    as all of them. Of those, a point in the middle of a level or upright run is dropped.
    """
    columns = np.floor(x * RESOLUTION)
    firsts = np.flatnonzero(np.diff(columns, prepend=-1))
    lasts = np.append(firsts[1:], len(x)) - 1
    by_height = np.lexsort((y, columns))
    kept = np.unique([firsts, lasts, by_height[firsts], by_height[lasts]])
    across, up = np.diff(x[kept]), np.diff(y[kept])
    level = (up[:-1] == 0) & (up[1:] == 0) & (across[:-1] > 0) & (across[1:] > 0)
    upright = (across[:-1] == 0) & (across[1:] == 0) & (up[:-1] * up[1:] > 0)
    return np.delete(kept, np.flatnonzero(level | upright) + 1)


def histogram(in_scores: np.ndarray, out_scores: np.ndarray, threshold: float) -> Histogram:
    """Bin `in_scores` and `out_scores`, and place `threshold` on their axis.

    The axis is the simplest that does not squeeze the scores into a few tall bars.
    """
    sides = (in_scores, out_scores)
    low = min(float(np.quantile(side, END_SHARE, method="lower")) for side in sides)
    high = max(float(np.quantile(side, 1 - END_SHARE, method="higher")) for side in sides)
    if low == high:
        low, high = low - max(1, abs(low)), high + max(1, abs(high))
    fair = TALL_BAR + 3 / len(in_scores)  # few scores make tall bars by chance

    def squeeze(axis: _Axis) -> float:
        return max(fair, axis.shares(in_scores).max(), axis.shares(out_scores).max() / 2)

    axis = min(_axes(in_scores, low, high), key=squeeze)
    edges = axis.unbend(np.linspace(axis.bend(low), axis.bend(high), BINS + 1))
    if axis.scale == "linear":
        step = _roundest((high - low) / 5, (high - low) / 2.2)
        multiples = range(math.ceil(low / step), math.floor(high / step) + 1)
        round_scores = [float(f"{multiple * step:.15g}") for multiple in multiples]
    else:
        reach = BINS // 11
        round_scores = [_roundest(*edges[[at - reach, at + reach]]) for at in range(reach, BINS, 3 * reach)]
    ticks = {score: float(axis.position(score)) for score in round_scores}
    in_shares, out_shares = map(axis.shares, sides)
    return Histogram(edges, in_shares, out_shares, axis.scale, ticks, float(axis.position(threshold)))


def _axes(in_scores: np.ndarray, low: float, high: float) -> list["_Axis"]:
    """Plainest first. Scores may crowd in the middle of their range, or against either end of it."""
    first, median, third = np.quantile(in_scores, [0.25, 0.5, 0.75]).tolist()
    crowds = [(median, (third - first) / 2), (low, (first - low) / 10), (high, (high - third) / 10)]
    return [
        _Axis("linear", low, high),
        *([_Axis("log", low, high)] if low > 0 else []),
        *(_Axis("compressed", low, high, centre, unit) for centre, unit in crowds if unit > 0),
    ]


@dataclass(frozen=True)
class _Axis:
    scale: str
    low: float
    high: float
    centre: float = 0.0
    unit: float = 1.0

    def position(self, scores: np.ndarray | float) -> np.ndarray:
        start, end = self.bend(self.low), self.bend(self.high)
        return (self.bend(np.clip(scores, self.low, self.high)) - start) / (end - start) * BINS

    def shares(self, scores: np.ndarray) -> np.ndarray:
        bins = np.minimum(self.position(scores), BINS - 1).astype(int)
        return np.bincount(bins, minlength=BINS) / len(scores)

    def bend(self, scores: np.ndarray | float) -> np.ndarray:
        if self.scale == "compressed":
            return np.arcsinh((scores - self.centre) / self.unit)
        return np.log(scores) if self.scale == "log" else np.asarray(scores)

    def unbend(self, bent: np.ndarray) -> np.ndarray:
        if self.scale == "compressed":
            return self.centre + self.unit * np.sinh(bent)
        return np.exp(bent) if self.scale == "log" else bent


def _roundest(low: float, high: float) -> float:
    """The number with the fewest digits from `low` to `high`."""
    if low <= 0 <= high:
        return 0.0
    largest = math.floor(math.log10(max(abs(low), abs(high))))
    for exponent in range(largest, max(largest - 15, -300), -1):
        for step in (5 * 10.0**exponent, 2 * 10.0**exponent, 10.0**exponent):
            if (candidate := math.ceil(low / step) * step) <= high:
                return float(f"{candidate:.15g}")
    return float(low)
