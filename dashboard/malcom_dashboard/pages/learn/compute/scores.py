"""From scores to verdicts: a moving threshold, and the sets on which MALCOM is outdone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from malcom.detectors import DETECTORS, Detector
from malcom.pairs import Pair
from malcom.scorers.metrics import Curve, curve, evaluate
from malcom_dashboard.pages.learn.compute.confidence import evenly_ranked

BINS = 50
SHOWN_SHARE = 0.995
SHOWN_MISSES = 4
RIVALS = tuple(name for name in DETECTORS if name not in ("malcom", "malcom-fused"))


@dataclass(frozen=True)
class Sweep:
    """Positive scores, binned on a log scale. The first and last bins take in all that lies beyond."""

    edges: np.ndarray
    normal: np.ndarray
    """The share of the normal images in each bin."""
    strange: np.ndarray
    curve: Curve
    stops: np.ndarray
    """Points of the curve, from accepting nothing to accepting all, with `in_use` among them."""
    in_use: int
    """The point that gives the verdicts of the detector's own threshold."""
    auroc: float


def sweep(normal: np.ndarray, strange: np.ndarray, threshold: float) -> Sweep:
    """Return the histograms and ROC curve of the scores `normal` and `strange`, with `threshold` a stop."""
    counts = curve(normal, strange)
    pooled = np.concatenate([normal, strange])
    low = pooled[pooled > 0].min() if (pooled > 0).any() else 1.0
    high = max(2 * low, *(np.quantile(scores, SHOWN_SHARE) for scores in (normal, strange)))
    edges = np.geomspace(low, high, BINS + 1)
    shares = [
        np.histogram(scores.clip(edges[0], edges[-1]), edges)[0] / len(scores) for scores in (normal, strange)
    ]
    # Even steps along the axis, and more where the images crowd.
    thresholds = np.concatenate([edges, np.quantile(pooled, np.linspace(0, 1, BINS + 1), method="lower")])
    stops = np.searchsorted(counts.thresholds, thresholds, side="right") - 1
    in_use = int(np.searchsorted(counts.thresholds, threshold, side="right")) - 1
    stops = np.union1d(stops, [0, in_use])
    return Sweep(edges, shares[0], shares[1], counts, stops, in_use, evaluate(normal, strange).auroc)


@dataclass(frozen=True)
class Miss:
    """An OOD image that MALCOM takes for normal."""

    pixels: np.ndarray
    caught: bool
    """By the fused detector."""
    shares: list[float]
    """The fused score, split among its parts."""


@dataclass(frozen=True)
class Ranking:
    """The AUROCs of MALCOM, its best rival and the fused detector on one OOD set."""

    ood: str
    rival: str
    aurocs: dict[str, float]

    @property
    def lag(self) -> float:
        """The rival's AUROC minus MALCOM's."""
        return self.aurocs[self.rival] - self.aurocs["malcom"]


@dataclass(frozen=True)
class Contest(Ranking):
    """A ranking, with the verdicts of MALCOM and of the fused detector."""

    total: int
    missed: int
    """By MALCOM."""
    missed_by_fused: int
    rescued: int
    """Missed by MALCOM, and flagged by the fused detector."""
    examples: list[Miss]

    @property
    def lost(self) -> int:
        """Flagged by MALCOM, and missed by the fused detector."""
        return self.missed_by_fused - (self.missed - self.rescued)


@dataclass(frozen=True)
class Fusion:
    """The fused detector's parts and threshold, and how it does on each OOD set."""

    parts: list[str]
    """The names of those that count."""
    false_alarm_rate: float
    threshold: float
    contests: list[Contest]
    """First the one in which MALCOM is farthest behind."""


def fusion(pair: Pair, ood_sets: list[str], rate: float | None = None, examples: bool = True) -> Fusion:
    """Compare MALCOM, its best rival and the fused detector on each of `pair`'s `ood_sets`.

    Verdicts are at the false-alarm `rate`, by default the usual one. Without `examples` no image is read.
    """
    rate = rate or pair.usual_rate()
    fused = pair.detector("malcom-fused", rate)
    contests = [_contest(pair, fused, ranking, examples) for ranking in rankings(pair, ood_sets)]
    return Fusion(_counted(fused), rate, fused.threshold_, contests)


def rankings(pair: Pair, ood_sets: Sequence[str]) -> list[Ranking]:
    """Return the AUROCs on each of `pair`'s `ood_sets`, first where MALCOM is farthest behind."""

    def ranking(ood: str) -> Ranking:
        rival = max(filter(pair.applies, RIVALS), key=lambda name: pair.metrics(name, ood).auroc)
        return Ranking(
            ood, rival, {name: pair.metrics(name, ood).auroc for name in ("malcom", rival, "malcom-fused")}
        )

    return sorted(map(ranking, ood_sets), key=lambda each: -each.lag)


def _counted(fused: Detector) -> list[str]:
    return [name for name in fused.parts_ if fused.part_weights_[name]]


def _contest(pair: Pair, fused: Detector, ranking: Ranking, with_examples: bool) -> Contest:
    ood = ranking.ood
    missed, caught = (
        pair.p_values("malcom", ood) > fused.false_alarm_rate_,
        pair.p_values(fused.name, ood) <= fused.false_alarm_rate_,
    )
    # A fair sample of the misses, not the fused detector's best: from the middle of each part of its ranking.
    rows = np.flatnonzero(missed)
    ranked = evenly_ranked(-pair.scores(fused.name, ood)[rows], 2 * SHOWN_MISSES + 1)
    rows = rows[ranked[1::2] if len(rows) > 2 * SHOWN_MISSES else ranked[:SHOWN_MISSES]]
    examples = []
    if len(rows) and with_examples:
        table = pair.features(ood).take(rows)
        shares = fused.shares(table)
        by_part = np.column_stack([shares[name] for name in _counted(fused)])
        for row, pixels, split in zip(rows, pair.pixels(ood, table.indices), by_part, strict=True):
            examples.append(Miss(pixels, bool(caught[row]), split.tolist()))
    counts = (int(flags.sum()) for flags in (missed, ~caught, missed & caught))
    return Contest(
        ood, ranking.rival, ranking.aurocs, len(missed), next(counts), next(counts), next(counts), examples
    )
