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
    contender: Contender
    metrics: Metrics
    resampled: np.ndarray

    @property
    def name(self) -> str:
        return self.contender.name

    @property
    def auroc(self) -> Interval:
        return Interval.around(self.metrics.auroc, self.resampled)


@dataclass(frozen=True)
class Difference:
    """The AUROC of `first` less that of `second`."""

    first: str
    second: str
    auroc: Interval
    paired: bool


def judge(contenders: Sequence[Contender], seed: int = 0) -> list[Standing]:
    """Paired contenders share their resamples, in this call or any other; the rest each get their own."""
    paired = [each for each in contenders if each.paired]
    sides = [(each.in_scores, each.out_scores) for each in paired]
    resampled = dict(zip(paired, resampled_aurocs(sides, seed), strict=True)) if paired else {}
    for each in contenders:
        if not each.paired:
            own_seed = [seed, 1, zlib.crc32(each.name.encode())]
            resampled[each] = resampled_aurocs([(each.in_scores, each.out_scores)], own_seed)[0]
    return [Standing(each, evaluate(each.in_scores, each.out_scores), resampled[each]) for each in contenders]


def difference(first: Standing, second: Standing) -> Difference:
    auroc = Interval.around(first.metrics.auroc - second.metrics.auroc, first.resampled - second.resampled)
    return Difference(first.name, second.name, auroc, first.contender.paired and second.contender.paired)


def best_first(standings: Sequence[Standing]) -> list[Standing]:
    return sorted(standings, key=lambda standing: -standing.metrics.auroc)


def differences(standings: Sequence[Standing]) -> list[Difference]:
    """For every two detectors, the better less the worse."""
    return [difference(first, second) for first, second in combinations(best_first(standings), 2)]
