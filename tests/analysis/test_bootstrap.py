import numpy as np
import pytest
from scipy.stats import norm

from malcom import MalcomError, evaluate
from malcom.analysis.bootstrap import Interval, resample_weights, resampled_aurocs
from malcom.analysis.comparison import Contender, difference, differences, judge


def plain_auroc(inside, outside):
    return np.mean((outside[:, None] > inside) + 0.5 * (outside[:, None] == inside))


@pytest.mark.parametrize(("sizes", "decimals"), [((1, 1), 3), ((7, 30), 0), ((90, 40), 1), ((60, 60), 9)])
def test_weights_give_the_aurocs_of_the_resampled_images(sizes, decimals):
    random = np.random.default_rng(0)
    detectors = [
        [random.normal(shift, 1, size).round(decimals) for shift, size in enumerate(sizes)] for _ in "ab"
    ]
    in_weights, out_weights = map(np.concatenate, zip(*resample_weights(*sizes, 5, 50), strict=True))
    assert (in_weights.sum(axis=1) == sizes[0]).all() and (out_weights.sum(axis=1) == sizes[1]).all()
    plain = [
        [
            plain_auroc(inside.repeat(a), outside.repeat(b))
            for a, b in zip(in_weights, out_weights, strict=True)
        ]
        for inside, outside in detectors
    ]
    np.testing.assert_allclose(resampled_aurocs(detectors, 5, 50), plain, atol=1e-12)


def test_the_seed_decides_and_separate_calls_stay_paired():
    first, second = np.random.default_rng(1).normal(size=(2, 2, 500))
    together = resampled_aurocs([first, second], seed=3)
    assert together.shape == (2, 1000)
    assert np.array_equal(together[1], resampled_aurocs([second], seed=3)[0])
    assert not np.array_equal(together[1], resampled_aurocs([second], seed=4)[0])


def test_intervals_cover_the_true_auroc_and_the_true_difference_95_times_in_100():
    random, trials, covered = np.random.default_rng(2), 400, np.zeros(2)
    truth = norm.cdf(np.array([1.2, 0.9]) / np.sqrt(2))
    for trial in range(trials):
        noise = 0.8 * random.normal(size=200) + 0.6 * random.normal(size=(2, 200))  # correlated detectors
        detectors = [(row[:120], row[120:] + shift) for row, shift in zip(noise, (1.2, 0.9), strict=True)]
        a, b = resampled_aurocs(detectors, trial, resamples=300)
        for which, (draws, true) in enumerate([(a, truth[0]), (a - b, truth[0] - truth[1])]):
            interval = Interval.around(0, draws)
            covered[which] += interval.low <= true <= interval.high
    assert ((covered / trials > 0.915) & (covered / trials < 0.98)).all(), covered


def test_pairing_shows_what_separate_samples_cannot():
    random = np.random.default_rng(3)
    inside, outside = random.normal(size=400), random.normal(1, size=400)
    ours = Contender("ours", inside, outside)
    paired, unpaired = (
        difference(*judge([Contender("theirs", inside, outside + 0.05, paired), ours]))
        for paired in (True, False)
    )
    expected = evaluate(inside, outside + 0.05).auroc - evaluate(inside, outside).auroc
    assert paired.auroc.value == unpaired.auroc.value == expected
    assert paired.paired and paired.auroc.excludes_zero
    assert not unpaired.paired and not unpaired.auroc.excludes_zero


def test_a_detector_does_not_differ_from_a_rescaled_copy():
    inside, outside = np.random.default_rng(4).normal(size=(2, 50))
    scales = {"a": (1, 0), "b": (1e6, 0), "better": (1, 2)}
    found = differences(judge([Contender(n, k * inside, k * outside + s) for n, (k, s) in scales.items()]))
    assert [(each.first, each.second) for each in found] == [("better", "a"), ("better", "b"), ("a", "b")]
    assert found[2].auroc == Interval(0, 0, 0) and not found[2].auroc.excludes_zero


def test_sets_too_large_for_their_draws_to_be_kept_get_the_same_resamples(monkeypatch):
    sides = [(np.arange(301.0), np.arange(77.0) + 200)]
    kept = resampled_aurocs(sides)
    monkeypatch.setattr("malcom.analysis.bootstrap.MAX_KEPT_IMAGES", 100)
    np.testing.assert_array_equal(resampled_aurocs(sides), kept)


def test_scores_of_different_images_cannot_be_paired():
    with pytest.raises(MalcomError, match="same images"):
        judge([Contender("a", [1, 2], [3]), Contender("b", [1], [3])])
