"""The Lloyd-Max quantizer: one set of thresholds a channel, with the least squared error nearby.

It alternates two moves: each threshold goes midway between its two levels, and each level goes to
the mean of its cell. On sorted samples with running sums, a round costs a few binary searches.
"""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from malcom.compression.symbols import MAX_LEVELS, check_levels
from malcom.support.errors import MalcomError

MAX_ROUNDS = 500
_BLOCK_VALUES = 1 << 22  # channels are fitted in blocks of this many samples, to bound memory


class Step(NamedTuple):
    """One round: the levels (levels,), the thresholds (levels − 1,) and the mean squared error."""

    centres: np.ndarray
    thresholds: np.ndarray
    error: float


def fit_thresholds(samples: ArrayLike, levels: int = 4) -> np.ndarray:
    """Ascending thresholds, float32 (C, levels − 1), from samples (C, M) of each channel's values."""
    levels = check_levels(levels)
    values = _as_samples(samples)
    thresholds = np.empty((len(values), levels - 1), np.float32)
    block = max(1, _BLOCK_VALUES // values.shape[1])
    for first in range(0, len(values), block):
        centres = deque(_rounds(values[first : first + block], levels), maxlen=1).pop()
        thresholds[first : first + block] = _midpoints(centres)
    return thresholds


def lloyd_max_steps(values: ArrayLike, levels: int = 4) -> list[Step]:
    """Fit `levels` levels to one channel's `values`, of any shape, and return every round."""
    samples = _as_samples(np.reshape(values, (1, -1)))
    steps = []
    for (centres,) in _rounds(samples, check_levels(levels)):
        thresholds = _midpoints(centres)
        rounded = centres[np.searchsorted(thresholds, samples[0])]
        steps.append(Step(centres, thresholds, float(np.mean((samples[0] - rounded) ** 2))))
    return steps


def quantize(values: ArrayLike, thresholds: ArrayLike) -> np.ndarray:
    """Symbols, uint8 (..., C, L), for values (..., C, L) and thresholds (C, levels − 1).

    A symbol is the number of thresholds below the value: a tie takes the lower symbol, and NaN 0.
    """
    values, thresholds = np.asarray(values), np.asarray(thresholds)
    fits = thresholds.ndim == 2 and values.shape[-2:-1] == thresholds.shape[:1]
    if not fits or thresholds.shape[1] >= MAX_LEVELS:
        raise MalcomError(
            f"Values (..., C, L) need thresholds (C, levels − 1), not {values.shape} and {thresholds.shape}."
        )
    symbols = np.zeros(values.shape, np.uint8)
    for threshold in thresholds.T:
        symbols += (values > threshold[:, None]).view(np.uint8)
    return symbols


def _as_samples(samples: ArrayLike) -> np.ndarray:
    values = np.asarray(samples)
    if values.ndim != 2 or not values.shape[1] or values.dtype.kind not in "fiub":
        raise MalcomError(
            f"A quantizer needs numbers as (channels, samples), with at least one sample, "
            f"not {values.dtype} of shape {values.shape}."
        )
    finite = np.isfinite(values).all(axis=1)
    if not finite.all():
        raise MalcomError(f"Channel {np.argmin(finite)} holds NaN or infinity: no quantizer can be fitted.")
    return values


def _midpoints(centres: np.ndarray) -> np.ndarray:
    return (centres[..., :-1] + centres[..., 1:]) / 2


def _rounds(samples: np.ndarray, levels: int) -> Iterator[np.ndarray]:
    """The levels (C, levels) at the start and after each round, until no channel's levels move."""
    ordered = np.sort(samples, axis=1)
    sums = np.zeros((len(ordered), ordered.shape[1] + 1))
    np.cumsum(ordered, axis=1, dtype=np.float64, out=sums[:, 1:])
    # Spread over the range: after a ReLU, quantiles would put most levels on the same 0.
    low, high = ordered[:, :1].astype(np.float64), ordered[:, -1:].astype(np.float64)
    centres = low + (high - low) * (np.arange(levels) + 0.5) / levels
    moving = np.arange(len(ordered))
    for _ in range(MAX_ROUNDS + 1):
        yield centres.copy()
        moved = _move_levels(ordered, sums, moving[:, None], centres[moving])
        changed = (moved != centres[moving]).any(axis=1)
        centres[moving] = moved
        moving = moving[changed]
        if not moving.size:
            return


def _move_levels(ordered: np.ndarray, sums: np.ndarray, rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """One round for the channels `rows` (R, 1), whose levels are `centres` (R, levels)."""
    size = ordered.shape[1]
    edges = np.full((len(rows), centres.shape[1] + 1), size)
    edges[:, 0] = 0
    edges[:, 1:-1] = _count_up_to(ordered, rows, _midpoints(centres))
    counts = np.diff(edges)
    lowest = ordered[rows, np.minimum(edges[:, :-1], size - 1)]
    highest = ordered[rows, edges[:, 1:] - 1]
    # The clip undoes the rounding of the running sums, so that a cell of equal values has no spread.
    means = np.clip(np.diff(sums[rows, edges]) / np.maximum(counts, 1), lowest, highest)
    moved = np.where(counts > 0, means, centres)

    # An outlier leaves cells empty. One idle level a round goes to the far end of the widest cell.
    below, above = means - lowest, highest - means
    spread = counts * below * above
    idle = np.flatnonzero((counts == 0).any(axis=1) & (spread > 0).any(axis=1))
    far_ends = np.where(above >= below, highest, lowest)
    moved[idle, counts[idle].argmin(axis=1)] = far_ends[idle, spread[idle].argmax(axis=1)]
    return np.sort(moved, axis=1)


def _count_up_to(ordered: np.ndarray, rows: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """How many of each row's values are at most each of its `limits`: all binary searches at once."""
    flat, size = ordered.ravel(), ordered.shape[1]
    starts = rows * size
    places = np.broadcast_to(starts, limits.shape).copy()
    while size > 1:
        half = size // 2
        places += half * (flat[places + half] <= limits)
        size -= half
    return places - starts + (flat[places] <= limits)
