"""From scores to p-values and verdicts, by rank among held-out in-distribution images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real

import numpy as np
from scipy.special import betaincinv

from malcom.data.labels import class_title
from malcom.support.errors import MalcomError
from malcom.support.notes import some_of
from malcom.table import NO_LABEL

DEFAULT_FALSE_ALARM_RATE = 0.05
LEAST_CALIBRATION = round(1 / DEFAULT_FALSE_ALARM_RATE) - 1
"""With fewer held-out images, no p-value is as low as the default rate."""
FLAGGED_IN_A_GROUP = 2
"""A class has its own threshold if the false-alarm rate of its held-out images comes to this many."""


def p_values(scores: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """(1 + how many of the sorted `held_out` scores are at least as high) / (n + 1)."""
    at_least_as_high = len(held_out) - np.searchsorted(held_out, scores, side="left")
    return (1 + at_least_as_high) / (len(held_out) + 1)


def threshold(held_out: np.ndarray, false_alarm_rate: float) -> float:
    """Return the score above which p ≤ `false_alarm_rate`, for sorted `held_out` scores (n,)."""
    check_rate(false_alarm_rate, len(held_out))
    return float(held_out[-flagging_rank(false_alarm_rate, len(held_out))])


def flagging_rank(false_alarm_rate: float, count: int) -> int:
    """Return how many of the p-values that `count` held-out images allow are at most `false_alarm_rate`."""
    return int(np.count_nonzero(np.arange(1, count + 1) / (count + 1) <= false_alarm_rate))


def chance_share(false_alarm_rate: float, count: int) -> float:
    """Return the share of normal images that `count` held-out ones flag: just under `false_alarm_rate`."""
    return flagging_rank(false_alarm_rate, count) / (count + 1)


def rate_interval(false_alarm_rate: float, count: int) -> tuple[float, float]:
    """Return the 95% interval of the true false-alarm rate of a threshold set by `count` held-out images.

    The share of normal images above the kth highest of n scores is Beta(k, n + 1 − k) (Vovk 2012).
    """
    if not (rank := flagging_rank(false_alarm_rate, count)):
        return 0.0, 0.0
    low, high = betaincinv(rank, count + 1 - rank, [0.025, 0.975])
    return float(low), float(high)


def rate_in_words(false_alarm_rate: float, count: int) -> str:
    """Return the rate with its `rate_interval`, as in "5% (95% interval: 0.13% to 18%)"."""
    low, high = (float(f"{100 * end:.2g}") for end in rate_interval(false_alarm_rate, count))
    return f"{100 * false_alarm_rate:.3g}% (95% interval: {low:g}% to {high:g}%)"


def lowest_rate(count: int) -> float:
    """Return the lowest false-alarm rate at which `count` held-out images can flag any."""
    return 1 / (count + 1)


def images_needed(false_alarm_rate: float) -> int:
    """Return how many held-out images it takes to flag any at `false_alarm_rate`."""
    return math.ceil(round(1 / max(false_alarm_rate, 1e-18), 9)) - 1


def check_rate(false_alarm_rate: float, held_out_count: int) -> None:
    """Refuse a `false_alarm_rate` outside 0 to 1, or too low for `held_out_count` images to flag any."""
    if not isinstance(false_alarm_rate, Real) or not 0 < false_alarm_rate < 1:
        given = (
            f"a {type(false_alarm_rate).__name__}" if np.ndim(false_alarm_rate) else repr(false_alarm_rate)
        )
        raise MalcomError(f"The false-alarm rate must lie between 0 and 1 (0.05 is 5%), but is {given}.")
    if false_alarm_rate < lowest_rate(held_out_count):
        needed = images_needed(false_alarm_rate)
        raise MalcomError(
            f"A false-alarm rate of {false_alarm_rate:g} needs at least {needed} held-out images, and there "
            f"are {held_out_count}: no image could ever be flagged. Bring more images or raise the rate."
        )


@dataclass(frozen=True, eq=False)
class ClassCalibration:
    """Ranks an image among the held-out images of its own predicted class (Vovk et al. 2005).

    The classes with too few images are pooled. If even their pool is too small, all images serve for them.

    Args:
        scores: (n,) the held-out images' scores, sorted.
        classes: (n,) their predicted classes.
        false_alarm_rate: decides how many images are too few.
    """

    scores: np.ndarray
    classes: np.ndarray
    false_alarm_rate: float

    @property
    def least(self) -> int:
        """How many held-out images a class needs for a threshold of its own."""
        return math.ceil(round(FLAGGED_IN_A_GROUP / self.false_alarm_rate, 9))

    @cached_property
    def groups(self) -> dict[int, np.ndarray]:
        """The sorted scores of each class that has enough, and under -1 those that serve all others."""
        labels, sizes = np.unique(self.classes[self.classes != NO_LABEL], return_counts=True)
        own = labels[sizes >= self.least].tolist()
        pool = self.scores[~np.isin(self.classes, own)]
        groups = {label: self.scores[self.classes == label] for label in own}
        return groups | {NO_LABEL: pool if len(pool) >= self.least else self.scores}

    def p_values(self, scores: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Return (N,) p-values for `scores` (N,) of images with these predicted `classes` (N,)."""
        found = np.empty(len(scores))
        for label in np.unique(classes).tolist():
            found[classes == label] = p_values(scores[classes == label], self.group(label))
        return found

    def chance_share(self) -> float:
        """Return the share of normal images that are flagged, over all classes."""
        labels, sizes = np.unique(self.classes, return_counts=True)
        shares = [chance_share(self.false_alarm_rate, len(self.group(label))) for label in labels.tolist()]
        return float(np.average(shares, weights=sizes))

    def note(self, names: Sequence[str] | None) -> str | None:
        """Return a warning that names the pooled classes, by `names` if given; None if there are none."""
        if (self.classes == NO_LABEL).all():
            return "The network has no head and the fitting images no labels, so one threshold serves all."
        pooled = np.setdiff1d(self.classes, list(self.groups)).tolist()
        if not pooled:
            return None
        named = some_of([class_title(names[label] if names else str(label)) for label in pooled])
        shared = "that of all images" if self.groups[NO_LABEL] is self.scores else "one threshold"
        return (
            f"A threshold for each class needs {self.least:,} calibration images that are predicted as that "
            f"class. These have fewer, and are pooled to share {shared}: {named}. The false-alarm rate may "
            "not hold within each of them."
        )

    def group(self, label: int) -> np.ndarray:
        """Return the sorted scores among which an image that is predicted as `label` is ranked."""
        return self.groups.get(label, self.groups[NO_LABEL])
