"""What a fit says of its images: warnings where the user should act, details where not."""

import json

import numpy as np
import pytest

import malcom
from malcom import MalcomError, MalcomWarning
from malcom.analysis.report import make_report
from malcom.data.sets import ArraySet
from malcom.detectors import checks
from malcom.detectors.calibration import p_values
from malcom.pairs import judging
from malcom.scorers.registry import USUAL
from malcom.support.notes import Detail
from tests.core.test_roles import CLASSES, named, pixels
from tests.core.toys import make_pair, stripes

pytestmark = pytest.mark.filterwarnings("error::malcom.MalcomWarning")
FAR = {"Noise": "generated:uniform-noise"}


def test_an_ordinary_small_fit_gives_details_in_the_report_and_no_warning(model):
    names = ["roses", "tulips"]
    pair = make_pair(model, named(names, 40, 0), named(names, 80, 1), far=FAR, pretrained=True)
    report = make_report(pair, list(USUAL))
    assert all(isinstance(note, Detail) for note in pair.notes())
    for text in (
        " ".join(report.to_text().split()),
        " ".join(json.loads(json.dumps(report.to_dict()))["notes"]),
    ):
        assert "diagonal was multiplied by 1.05" in text
        assert "roses, tulips" in text


def test_a_fit_on_tensors_keeps_its_details_and_does_not_warn(model):
    detector = malcom.Malcom(model).fit(*stripes(30, 0))
    assert ["diagonal" in note for note in detector.calibrated_.notes] == [True]


def test_absent_classes_are_a_warning_unless_they_are_most():
    few, most = (checks.absent_classes_note(np.arange(5), count) for count in (6, 1000))
    assert "of class 5," in few and not isinstance(few, Detail)
    assert "5 of the network's 1,000" in most and isinstance(most, Detail)
    assert checks.absent_classes_note(np.arange(5), 5) is None


def test_copies_among_the_calibration_images_count_once(model):
    def copied(distinct):
        held_out = ArraySet(np.tile(pixels(distinct, 2), (10, 1, 1, 1)))
        return make_pair(
            model, named(CLASSES, 90, 0), named(CLASSES, 60, 1), calibration=held_out, classes=CLASSES
        )

    assert len(copied(25).detector().calibrated_.held_out) == 25
    with pytest.raises(MalcomError, match=r"at least 19"):
        copied(6).detector()


@pytest.mark.parametrize(
    ("count", "shift", "least", "most"),
    [(19, 0, 0, 1), (500, 0, 0, 1), (500, 0.65, 195, 200), (500, -1.2, 195, 200)],
)
def test_a_measured_rate_is_warned_of_only_beyond_the_noise(count, shift, least, most):
    """Shifts of 0.65 and -1.2 make the true rate 16% and 0.2%."""
    random, warned = np.random.default_rng(0), 0
    for _ in range(200):
        held_out = np.sort(random.normal(size=count))
        p = p_values(random.normal(shift, size=2000), held_out)
        warned += checks.false_alarms_note("knn", p, held_out, 0.05) is not None
    assert least <= warned <= most


def test_a_pair_warns_once_of_a_broken_promise(model):
    darker, held_out = ArraySet(pixels(90, 1) // 2), named(CLASSES, 90, 2)
    pair = make_pair(model, named(CLASSES, 90, 0), darker, calibration=held_out, classes=CLASSES)
    with pytest.warns(
        MalcomWarning, match=r"malcom flags 100.0% of the 90 test images, where 5.0%"
    ) as caught:
        assert judging.false_alarms(pair, "malcom") == judging.false_alarms(pair, "mahalanobis") == 1
    assert len(caught) == 1


def test_too_few_images_for_five_percent_give_false_alarms_at_their_lowest_rate(model):
    pair = make_pair(model, named(CLASSES, 90, 0), named(CLASSES, 20, 1), far=FAR, classes=CLASSES)
    with pytest.warns(MalcomWarning, match="With 10 calibration images"):
        report = make_report(pair, ["malcom"])
    assert report.to_dict()["false_alarm_rates"] == {"malcom": None}
    assert any("needs at least 19" in note for note in report.to_dict()["notes"])
    table = report.to_text().split("Test images flagged at a false-alarm rate of 9.09%")[1].splitlines()
    assert table[2].split() == ["malcom", f"{100 * judging.false_alarms(pair, 'malcom', 1 / 11):.1f}"]
    assert judging.false_alarms(pair, "malcom", 0.5) > 0
