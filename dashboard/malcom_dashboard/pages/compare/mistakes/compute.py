"""Where a detector goes wrong at a chosen false-alarm rate, and where two detectors disagree."""

from dataclasses import dataclass

import numpy as np

from malcom.detectors.calibration import lowest_rate, threshold
from malcom.pairs import Pair, judging
from malcom.table import NO_LABEL


@dataclass(frozen=True)
class OperatingPoint:
    """The scores of the test images and an OOD set, with a threshold from the calibration images."""

    rate: float
    threshold: float
    in_scores: np.ndarray
    out_scores: np.ndarray

    @property
    def is_false_alarm(self) -> np.ndarray:
        """Whether each test image is flagged, (N,)."""
        return self.in_scores > self.threshold

    @property
    def is_miss(self) -> np.ndarray:
        """Whether each OOD image is not flagged, (M,)."""
        return self.out_scores <= self.threshold

    def worst_false_alarms(self, count: int) -> np.ndarray:
        """Return the test table's rows of up to `count` false alarms, the highest score first."""
        rows = np.flatnonzero(self.is_false_alarm)
        return rows[np.argsort(-self.in_scores[rows], kind="stable")[:count]]

    def worst_misses(self, count: int) -> np.ndarray:
        """Return the OOD table's rows of up to `count` misses, the lowest score first."""
        rows = np.flatnonzero(self.is_miss)
        return rows[np.argsort(self.out_scores[rows], kind="stable")[:count]]


def operating_point(pair: Pair, detector: str, ood: str, rate: float) -> OperatingPoint:
    """Return `detector`'s scores on `pair`'s test set and `ood`, with the threshold for `rate`."""
    judging.check_threshold(pair)
    rate = max(rate, lowest_rate(judging.calibration_count(pair, detector)))  # patch-knn may have more images
    limit = threshold(judging.calibrated(pair, detector).held_out, rate)
    return OperatingPoint(rate, limit, pair.scores(detector, "test"), pair.scores(detector, ood))


def hardest_rows(pair: Pair, detector: str, name: str, count: int) -> np.ndarray:
    """Return `count` rows of `pair`'s set `name`: `detector`'s highest in "test", else its lowest."""
    scores = pair.scores(detector, name)
    return np.argsort(-scores if name == "test" else scores, kind="stable")[:count]


@dataclass(frozen=True)
class ClassRate:
    """How many of one class's images get the wrong verdict."""

    label: int
    wrong: int
    images: int

    @property
    def rate(self) -> float:
        """The share of the class's images that get the wrong verdict."""
        return self.wrong / self.images


def rates_by_class(labels: np.ndarray, is_wrong: np.ndarray) -> list[ClassRate]:
    """Return the share of `is_wrong` (N,) in each class of `labels` (N,), the highest first."""
    rates = [
        ClassRate(int(label), int(is_wrong[labels == label].sum()), int(np.sum(labels == label)))
        for label in np.unique(labels[labels != NO_LABEL])
    ]
    return sorted(rates, key=lambda each: (-each.rate, -each.images))


@dataclass(frozen=True)
class Disagreement:
    """Two detectors on the same N images: the test images, then an OOD set."""

    is_ood: np.ndarray
    ranks: np.ndarray
    """(2, N): the percentage of these images that score no higher. Unlike p-values, they seldom tie."""
    flagged: np.ndarray
    """(2, N)."""

    @property
    def limits(self) -> np.ndarray:
        """(2,): the rank above which each detector flags."""
        return np.where(self.flagged, 0, self.ranks).max(axis=1)

    def with_verdicts(self, first: bool, second: bool) -> np.ndarray:
        """Return the rows that the detectors flag (True) or pass as `first` and `second` say.

        The clearest cases come first.
        """
        rows = np.flatnonzero((self.flagged[0] == first) & (self.flagged[1] == second))
        signs = np.where([first, second], -1, 1)
        return rows[np.argsort(signs @ self.ranks[:, rows], kind="stable")]

    def within(self, first: tuple[float, float], second: tuple[float, float]) -> np.ndarray:
        """Return the rows whose ranks lie in the ranges `first` and `second`, widest disagreement first."""
        low, high = np.array([first, second]).T[..., None]
        rows = np.flatnonzero(((low <= self.ranks) & (self.ranks <= high)).all(axis=0))
        return rows[np.argsort(-np.abs(self.ranks[0, rows] - self.ranks[1, rows]), kind="stable")]


def disagreement(pair: Pair, first: str, second: str, ood: str, rate: float) -> Disagreement:
    """Compare the detectors `first` and `second` on `pair`'s test set and `ood`, at a false-alarm `rate`."""
    ranks, flagged = [], []
    for detector in (first, second):
        point = operating_point(pair, detector, ood, rate)
        scores = np.concatenate([point.in_scores, point.out_scores])
        ranks.append(100 * np.searchsorted(np.sort(scores), scores, side="right") / len(scores))
        flagged.append(scores > point.threshold)
    is_ood = np.arange(len(scores)) >= len(point.in_scores)
    return Disagreement(is_ood, np.array(ranks), np.array(flagged))
