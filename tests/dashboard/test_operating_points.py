"""A detector's mistakes at a false-alarm rate, and the disagreements of two."""

import numpy as np
import pytest

from malcom.pairs import judging, open_pair
from malcom_dashboard.components import cells
from malcom_dashboard.pages.compare.mistakes import compute as mistakes
from malcom_dashboard.pages.compare.mistakes.figures import alarm_scene
from malcom_dashboard.selection import possible_rates
from tests.analysis import planted

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
OOD = "Sparks"


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MALCOM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield open_pair(planted.write_pair(tmp_path_factory.mktemp("pair")))


@pytest.mark.parametrize("name", ["baseline", "malcom", "knn", "malcom-fused"])
def test_the_threshold_comes_from_the_calibration_images_alone(pair, name):
    held_out = np.sort(pair.scores(name, "calibration"))
    assert len(held_out) == 200
    assert mistakes.operating_point(pair, name, OOD, 0.05).threshold == pytest.approx(held_out[-10])
    for rate in possible_rates(pair):
        point = mistakes.operating_point(pair, name, OOD, rate)
        assert (point.is_false_alarm == (judging.p_values(pair, name, "test") <= rate)).all()
        assert (point.is_miss == (judging.p_values(pair, name, OOD) > rate)).all()


def test_no_rate_is_offered_that_could_flag_nothing(pair):
    assert possible_rates(pair)[0] == 0.005


def test_the_worst_mistakes_come_first_and_a_tie_with_the_threshold_passes():
    point = mistakes.OperatingPoint(0.05, 5, np.array([6, 1, 9, 5, 7]), np.array([5, 8, 2, 3]))
    assert point.worst_false_alarms(2).tolist() == [2, 4]
    assert point.worst_misses(9).tolist() == [2, 3, 0]


def test_rates_by_class_leave_out_unlabelled_images():
    rates = mistakes.rates_by_class(np.array([0, 0, 0, 4, 4, -1]), np.array([1, 0, 0, 1, 1, 1], bool))
    assert rates == [mistakes.ClassRate(4, 2, 2), mistakes.ClassRate(0, 1, 3)]


def test_a_quadrant_of_the_scatter_holds_the_images_with_those_verdicts(pair):
    both = mistakes.disagreement(pair, "malcom", "baseline", OOD, 0.1)
    first, second = (
        np.concatenate([judging.p_values(pair, name, "test"), judging.p_values(pair, name, OOD)]) <= 0.1
        for name in ("malcom", "baseline")
    )
    only_first = both.with_verdicts(True, False)
    assert len(only_first) > 20 and set(only_first) == set(np.flatnonzero(first & ~second))
    x, y = both.limits
    assert set(both.within((x + 1e-9, 100), (0, y))) == set(only_first)
    assert (np.diff(both.ranks[0, only_first] - both.ranks[1, only_first]) <= 0).all()


@pytest.mark.parametrize("scores", [np.zeros(50), np.linspace(-9, -3, 50), np.geomspace(1, 1e12, 50)])
def test_the_histograms_hold_every_image_whatever_the_scale(scores):
    scene = alarm_scene("malcom", [mistakes.OperatingPoint(0.05, scores[40], scores, scores[25:])], 50)
    assert [sum(scene["histograms"][side]) for side in ("normal", "ood")] == pytest.approx([1, 1])
    below = sum(scene["histograms"]["normal"][: round(scene["steps"][0]["place"] * 44)])
    assert scene["histograms"]["ticks"] and (not scores.any() or below == pytest.approx(0.81, abs=0.04))
    assert {scene["roc"]["x"][0], scene["roc"]["x"][-1]} == {0, 1}


@pytest.mark.parametrize(
    ("value", "text"),
    [(0, "0"), (0.0123, "0.012"), (-7.756, "−7.76"), (99.97, "100"), (12345.6, "12,346"), (3.2e-7, "3.2e−7")],
)
def test_numbers_take_little_room(value, text):
    assert cells.number(value) == text
