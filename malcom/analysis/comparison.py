"""Detectors side by side on one OOD set: metrics, intervals and differences."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from malcom.analysis.bootstrap import Interval, resampled_aurocs
from malcom.scorers.metrics import Metrics, evaluate


@dataclass(frozen=True, eq=False)
class Contender:
    """A detector's scores; higher is more OOD."""

    name: str
    in_scores: np.ndarray
    out_scores: np.ndarray
    paired: bool = True
    """Whether these are the scores of the pair's own images, row for row."""


@dataclass(frozen=True, eq=False)
class Standing:
    """A contender's metrics, and its AUROC on each bootstrap resample."""

    contender: Contender
    metrics: Metrics
    resampled: np.ndarray

    @property
    def name(self) -> str:
        """The contender's name."""
        return self.contender.name

    @property
    def auroc(self) -> Interval:
        """The AUROC with its 95% interval."""
        return Interval.around(self.metrics.auroc, self.resampled)


@dataclass(frozen=True)
class Difference:
    """The AUROC of `first` less that of `second`."""

    first: str
    second: str
    auroc: Interval
    paired: bool


def judge(contenders: Sequence[Contender], seed: int = 0) -> list[Standing]:
    """Return the metrics and bootstrap AUROCs of each of the `contenders`, in order.

    Paired contenders share their resamples, in any call with the same `seed`. The rest each get their own.
    """
    paired = [each for each in contenders if each.paired]
    sides = [(each.in_scores, each.out_scores) for each in paired]
    resampled = dict(zip(paired, resampled_aurocs(sides, seed), strict=True)) if paired else {}
    for each in contenders:
        if not each.paired:
            own_seed = [seed, 1, zlib.crc32(each.name.encode())]
            resampled[each] = resampled_aurocs([(each.in_scores, each.out_scores)], own_seed)[0]
    return [Standing(each, evaluate(each.in_scores, each.out_scores), resampled[each]) for each in contenders]


def difference(first: Standing, second: Standing) -> Difference:
    """Return the AUROC of `first` minus that of `second`, with its 95% interval."""
    auroc = Interval.around(first.metrics.auroc - second.metrics.auroc, first.resampled - second.resampled)
    return Difference(first.name, second.name, auroc, first.contender.paired and second.contender.paired)


def best_first(standings: Sequence[Standing]) -> list[Standing]:
    """Return `standings` sorted by AUROC, the highest first."""
    return sorted(standings, key=lambda standing: -standing.metrics.auroc)


def differences(standings: Sequence[Standing]) -> list[Difference]:
    """Return the difference in AUROC, the better minus the worse, of every two `standings`."""
    return [difference(first, second) for first, second in combinations(best_first(standings), 2)]
