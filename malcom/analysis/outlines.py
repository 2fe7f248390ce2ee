"""Any number of scores as the few hundred points that a picture needs: thinned curves, and histograms."""

import math
from dataclasses import dataclass

import numpy as np

from malcom.metrics import curve

RESOLUTION = 1000
"""A thinned curve stays within 1/RESOLUTION of the full one along each axis."""
BINS = 44
END_SHARE = 0.002
"""This share of either side may lie beyond a histogram's axis. It is counted in the end bars."""


@dataclass(frozen=True)
class Line:
    x: np.ndarray
    y: np.ndarray
    point_95: tuple[float, float]


@dataclass(frozen=True)
class Histogram:
    edges: np.ndarray
    """(BINS + 1,) scores, to be drawn evenly spaced."""
    in_shares: np.ndarray
    out_shares: np.ndarray
    scale: str
    """"linear", "log", or "compressed": linear among the in-distribution scores and log far from them."""
    ticks: dict[float, float]
    """Round scores, and where they lie in 0..BINS."""
    threshold_position: float


@dataclass(frozen=True)
class Outline:
    roc: Line
    pr_in: Line
    pr_out: Line
    histogram: Histogram


def outline(in_scores: np.ndarray, out_scores: np.ndarray) -> Outline:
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


def thin(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Which points of a curve to keep, for `x` rising within 0..1.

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
    """Both sides on one axis, bent where a straight one would squeeze the in-distribution scores flat."""
    sides = (in_scores, out_scores)
    low = min(float(np.quantile(side, END_SHARE, method="lower")) for side in sides)
    high = max(float(np.quantile(side, 1 - END_SHARE, method="higher")) for side in sides)
    if low == high:
        low, high = low - max(1, abs(low)), high + max(1, abs(high))
    axis = _Axis.choose(in_scores, low, high)
    start, end = axis.bend(np.array([low, high]))

    def position(scores: np.ndarray | float) -> np.ndarray:
        return (axis.bend(np.clip(scores, low, high)) - start) / (end - start) * BINS

    in_shares, out_shares = (
        np.bincount(np.clip(position(side), 0, BINS - 1).astype(int), minlength=BINS) / len(side)
        for side in sides
    )
    edges = axis.unbend(np.linspace(start, end, BINS + 1))
    reach = BINS // 11
    round_scores = [_roundest(*edges[[at - reach, at + reach]]) for at in range(reach, BINS, 3 * reach)]
    ticks = {score: float(position(score)) for score in round_scores}
    return Histogram(edges, in_shares, out_shares, axis.scale, ticks, float(position(threshold)))


@dataclass(frozen=True)
class _Axis:
    scale: str
    centre: float = 0.0
    unit: float = 1.0

    @classmethod
    def choose(cls, in_scores: np.ndarray, low: float, high: float) -> "_Axis":
        first, median, third = np.quantile(in_scores, [0.25, 0.5, 0.75]).tolist()
        if first == third or third - first >= (high - low) / 10:
            return cls("linear")
        if low > 0 and math.log(third / first) >= math.log(high / low) / 15:
            return cls("log")
        return cls("compressed", median, (third - first) / 2)

    def bend(self, scores: np.ndarray) -> np.ndarray:
        if self.scale == "compressed":
            return np.arcsinh((scores - self.centre) / self.unit)
        return np.log(scores) if self.scale == "log" else scores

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
