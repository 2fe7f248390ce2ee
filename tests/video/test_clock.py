"""Footage is read by its timestamps."""

from pathlib import Path

import numpy as np
import pytest

from malcom import MalcomError
from malcom.video.clock import Cut, rate_of, repeats, site_rate


def cut(times, changes=None, rate=10):
    changes = np.full(len(times), 30.0) if changes is None else np.array(changes, float)
    return Cut.timed(Path("gate.mp4"), np.array(times, float), changes, rate, 5)


def shown_times(found, times):
    times = np.array(times)
    return times[found.before] * (1 - found.share) + times[found.after] * found.share


def test_footage_at_the_sites_rate_is_taken_as_it_comes_though_its_clock_wavers():
    times = 7 + np.arange(203) / 10.05 + np.random.default_rng(0).uniform(-0.003, 0.003, 203)
    found, plain = cut(times), Cut.plain(203, 5)
    for name in ("before", "after", "share", "owners"):
        assert np.array_equal(getattr(found, name), getattr(plain, name)), name


@pytest.mark.parametrize(
    "times",
    [
        *(np.arange(4 * rate) / rate for rate in (2, 5, 15, 20, 25)),
        np.delete(np.arange(40), [3, 11, 12, 13, 30]) / 10,
        np.r_[np.arange(10) / 5, 2 + np.arange(60) / 30],
    ],
)
def test_any_rate_and_lost_frames_give_the_same_moments(times):
    found = cut(times)
    np.testing.assert_allclose(shown_times(found, times)[:7].ravel(), np.arange(35) / 10, atol=1e-4)
    assert np.array_equal(found.owners[times < 3.5], (2 * times[times < 3.5] + 1e-6).astype(int))


def test_no_snippet_spans_a_pause():
    times = np.r_[:12, 600:610] / 10
    found = cut(times)
    assert found.before[:, 0].tolist() == [0, 5, 7, 12, 17] and not found.share.any()
    assert found.owners[10:13].tolist() == [2, 2, 3]


def test_repeated_frames_and_a_freeze_count_as_lost():
    doubled = cut(np.arange(20) / 10, [0, 1, *[40, 1] * 9])
    assert (doubled.before[0].tolist(), doubled.share[0].tolist()) == ([0, 0, 2, 2, 4], [0, 0.5, 0, 0.5, 0])
    frozen = cut(np.arange(30) / 10, [*[20] * 10, *[0] * 10, 200, *[20] * 9])
    assert frozen.before[:, 0].tolist() == [0, 5, 20, 25]


@pytest.mark.parametrize("still", [[0] * 60, [2, 3, 2.5] * 20, ([0] * 11 + [6]) * 5])
def test_an_empty_scene_is_not_a_freeze_even_with_key_frames(still):
    assert not repeats(np.array([*[20] * 10, 9, 4, 1, *still, *[20] * 10], float), 10)[25:].any()


def test_too_few_frames_a_second_are_refused_by_name():
    with pytest.raises(MalcomError, match=r"gate\.mp4 has 1 frames a second.* site's 10\. .* at least 1\.8"):
        cut(np.arange(30))


def test_rates():
    assert rate_of(np.delete(np.arange(300) / 30, np.s_[::7]).round(3)) == pytest.approx(30, abs=0.05)
    assert rate_of(None) is rate_of(np.zeros(9)) is site_rate([None]) is None
    assert site_rate([5, None, 29.97, 30]) == 29.97
