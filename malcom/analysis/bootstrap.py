"""95% intervals for AUROCs and their differences, from a seeded percentile bootstrap.

In-distribution and OOD images are resampled apart, so each side keeps its size. A resample is a weight
for each image, which lets every detector be ranked once rather than once a resample.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from malcom.scorers.metrics import as_scores

RESAMPLES = 1000
MAX_KEPT_IMAGES = 10_000
CHUNK_WEIGHTS = 1 << 17  # small enough to stay in the processor's cache


@dataclass(frozen=True)
class Interval:
    """A value with the bounds of its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def around(cls, value: float, resampled: np.ndarray) -> "Interval":
        """Return `value` with the 2.5th and 97.5th percentiles of `resampled` as its bounds."""
        low, high = np.quantile(resampled, [0.025, 0.975]).tolist()
        return cls(value, low, high)

    @property
    def excludes_zero(self) -> bool:
        """Whether the interval lies wholly above or wholly below zero."""
        return self.low > 0 or self.high < 0


def resampled_aurocs(
    detectors: Sequence[tuple[ArrayLike, ArrayLike]],
    seed: int | Sequence[int] = 0,
    resamples: int = RESAMPLES,
) -> np.ndarray:
    """(detectors, resamples) AUROCs, from each detector's (in, out) scores for the same images.

    The resamples depend on the seed and the two sizes alone, so rows from separate calls are paired too.
    """
    rankings = [_Ranking(as_scores(a, "in_scores"), as_scores(b, "out_scores")) for a, b in detectors]
    chunks = [
        [ranking.aurocs(in_weights, out_weights) for ranking in rankings]
        for in_weights, out_weights in resample_weights(*rankings[0].sizes, seed, resamples)
    ]
    return np.concatenate(chunks, axis=1)


def resample_weights(
    in_count: int, out_count: int, seed: int | Sequence[int], resamples: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield how often each image is drawn, (r, in_count) and (r, out_count), from `seed`.

    Each step holds r of the `resamples`. The in-distribution draws are the same for any `out_count`, so one
    resample of the test images serves all OOD sets. Sets of one size, as those made from the same images
    are, share their draws too.
    """
    seeds, step = np.atleast_1d(seed).tolist(), max(1, CHUNK_WEIGHTS // (in_count + out_count))

    def side(count: int, *key: int) -> Iterable[np.ndarray]:
        if count > MAX_KEPT_IMAGES:
            return _draws(key, count, resamples, step)
        return np.split(_kept_draws(key, count, resamples), range(step, resamples, step))

    return zip(side(in_count, *seeds, 2), side(out_count, *seeds, 3, out_count), strict=True)


@lru_cache(maxsize=8)  # drawing takes longer than the AUROCs
def _kept_draws(seeds: tuple[int, ...], count: int, resamples: int) -> np.ndarray:
    return np.concatenate([each.astype(np.uint8) for each in _draws(seeds, count, resamples, 16)])


def _draws(seeds: tuple[int, ...], count: int, resamples: int, step: int) -> Iterator[np.ndarray]:
    generator = np.random.default_rng(seeds)
    for start in range(0, resamples, step):
        picks = generator.integers(count, size=(min(step, resamples - start), count))
        picks += count * np.arange(len(picks))[:, None]
        yield np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape)


class _Ranking:
    """Where each OOD score falls among the in-distribution ones."""

    def __init__(self, inside: np.ndarray, outside: np.ndarray):
        self.sizes = (len(inside), len(outside))
        self._order = np.argsort(inside)
        ordered = inside[self._order]
        self._below = np.searchsorted(ordered, outside, side="left")
        self._up_to = np.searchsorted(ordered, outside, side="right")

    def aurocs(self, in_weights: np.ndarray, out_weights: np.ndarray) -> np.ndarray:
        running = np.zeros((len(in_weights), self.sizes[0] + 1), np.int64)
        np.cumsum(in_weights.take(self._order, axis=1), axis=1, out=running[:, 1:])
        # Doubled, since a tie counts half.
        doubled_wins = running.take(self._below, axis=1) + running.take(self._up_to, axis=1)
        return np.einsum("rn,rn->r", doubled_wins, out_weights) / (2 * self.sizes[0] * self.sizes[1])
