"""A threshold keeps its false-alarm rate, says how sure that rate is, or is refused."""

import numpy as np
import pytest

from malcom.detectors.calibration import rate_in_words, rate_interval, threshold


@pytest.mark.parametrize("count", [19, 50, 400])
def test_the_interval_holds_the_true_rate_of_95_in_100_calibrations(count):
    draws = np.sort(np.random.default_rng(0).random((4000, count)))
    true_rates = np.array([1 - threshold(scores, 0.05) for scores in draws])
    low, high = rate_interval(0.05, count)
    assert (true_rates < low).mean() == pytest.approx(0.025, abs=0.01)
    assert (true_rates > high).mean() == pytest.approx(0.025, abs=0.01)


def test_the_rate_is_worded_with_its_interval():
    assert rate_in_words(0.05, 19) == "5% (95% interval: 0.13% to 18%)"  # 1 − 0.975^(1/19), 1 − 0.025^(1/19)
