"""Detectors side by side on one OOD set: metrics, intervals and differences."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np

from malcom.analysis.bootstrap import Interval, resampled_aurocs
from malcom.scorers.metrics import Metrics, as_scores, evaluate
from malcom.support.errors import MalcomError
from malcom.support.memo import Memo
from malcom.support.storage import digest

_judged = Memo(2048)
"""Metrics and resampled AUROCs by the scores' digest, so that one more detector costs only its own."""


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
    keys = {each: _key(each, seed) for each in contenders}
    if len({(len(each.in_scores), len(each.out_scores)) for each in contenders if each.paired}) > 1:
        raise MalcomError("A paired bootstrap needs every detector's scores for the same images.")
    found = {each: known for each, key in keys.items() if (known := _judged.peek(key))}
    groups: dict[tuple[int, ...], list[Contender]] = {}
    for each in contenders:
        if each not in found:
            groups.setdefault(keys[each][0], []).append(each)
    for seeds, group in groups.items():
        sides = [(each.in_scores, each.out_scores) for each in group]
        for each, scores, resampled in zip(group, sides, resampled_aurocs(sides, seeds), strict=True):
            found[each] = _judged.get(keys[each], partial(tuple, (evaluate(*scores), resampled)))
    return [Standing(each, *found[each]) for each in contenders]


def _key(each: Contender, seed: int) -> tuple[tuple[int, ...], str]:
    """The seeds of a contender's resamples, and a digest of its scores."""
    seeds = (seed,) if each.paired else (seed, 1, zlib.crc32(each.name.encode()))
    return seeds, digest(as_scores(each.in_scores, "in_scores"), as_scores(each.out_scores, "out_scores"))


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
