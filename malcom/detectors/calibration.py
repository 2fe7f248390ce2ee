"""From scores to p-values and verdicts, by rank among held-out in-distribution images."""

import math
from numbers import Real

import numpy as np

from malcom.support.errors import MalcomError

DEFAULT_FALSE_ALARM_RATE = 0.05
LEAST_CALIBRATION = round(1 / DEFAULT_FALSE_ALARM_RATE) - 1
"""With fewer held-out images, no p-value is as low as the default rate."""


def p_values(scores: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """(1 + how many of the sorted `held_out` scores are at least as high) / (n + 1)."""
    at_least_as_high = len(held_out) - np.searchsorted(held_out, scores, side="left")
    return (1 + at_least_as_high) / (len(held_out) + 1)


def threshold(held_out: np.ndarray, false_alarm_rate: float) -> float:
    """Return the score above which p ≤ `false_alarm_rate`, for sorted `held_out` scores (n,)."""
    check_rate(false_alarm_rate, len(held_out))
    possible = np.arange(1, len(held_out) + 1) / (len(held_out) + 1)
    return float(held_out[-np.count_nonzero(possible <= false_alarm_rate)])


def check_rate(false_alarm_rate: float, held_out_count: int) -> None:
    """Refuse a `false_alarm_rate` outside 0 to 1, or too low for `held_out_count` images to flag any."""
    if not isinstance(false_alarm_rate, Real) or not 0 < false_alarm_rate < 1:
        raise MalcomError(
            f"The false-alarm rate must lie between 0 and 1 (0.05 is 5%), but is {false_alarm_rate!r}."
        )
    if false_alarm_rate < 1 / (held_out_count + 1):
        needed = math.ceil(round(1 / max(false_alarm_rate, 1e-18), 9)) - 1
        raise MalcomError(
            f"A false-alarm rate of {false_alarm_rate:g} needs at least {needed} held-out images, and there "
            f"are {held_out_count}: no image could ever be flagged. Bring more images or raise the rate."
        )
