import numpy as np
import pytest

from malcom import MalcomError
from malcom.detectors.calibration import check_rate, p_values, threshold
from malcom.scorers.fused import surprise


def test_p_values_count_ties_as_at_least_as_high():
    held_out = np.array([1.0, 2, 2, 3])
    assert p_values(np.array([0, 1, 2, 2.5, 3, 4]), held_out).tolist() == [1, 1, 0.8, 0.4, 0.4, 0.2]


@pytest.mark.parametrize("seed", [0, 1, 7, 19])
def test_the_threshold_gives_the_verdicts_of_the_p_values(seed):
    random = np.random.default_rng(seed)
    held_out, scores = np.sort(random.normal(size=19 + 20 * seed).round(1)), np.arange(-40, 40) / 10
    for rate in (0.05, 0.1, 0.33, 0.99):
        assert ((scores > threshold(held_out, rate)) == (p_values(scores, held_out) <= rate)).all()


@pytest.mark.parametrize(("rate", "needed"), [(0.05, 19), (0.01, 99), (0.001, 999), (0.03, 33)])
def test_a_rate_that_could_flag_nothing_names_the_images_needed(rate, needed):
    check_rate(rate, needed)
    with pytest.raises(MalcomError, match=f"at least {needed} held-out"):
        check_rate(rate, needed - 1)


@pytest.mark.parametrize("rate", [0, 1, 5, -0.1, float("nan"), "5%"])
def test_a_rate_is_a_share(rate):
    with pytest.raises(MalcomError, match="between 0 and 1"):
        check_rate(rate, 1000)


def test_surprise_of_exponential_scores_is_the_score_itself():
    held_out = np.sort(np.random.default_rng(0).exponential(size=20_000))
    scores = np.array([0.5, 2, 4, 10, 30])
    np.testing.assert_allclose(surprise(scores, held_out), scores, rtol=0.1)


@pytest.mark.parametrize("held_out", [[0.0, 0.0], [0.0, 1.0], [0.0] + [1.0] * 300, range(500)])
def test_extreme_scores_do_not_tie(held_out):
    values = surprise(np.array([-5, 1e3, 1e4, 1e9]), np.array(held_out, float))
    assert np.isfinite(values).all()
    assert values[0] > 0
    assert (np.diff(values) > 0).all()
