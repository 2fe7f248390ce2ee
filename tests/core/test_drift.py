"""Drift says what changed, agrees with its own count of flags, and leaves out the fitting images."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import malcom
from malcom.detectors.calibration import chance_share, p_values
from malcom.detectors.drift import Drift
from tests.core.toys import static, stripes

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
NAMES = np.array(["calm", "usual", "lively", "rare"])
MIX = (0.4, 0.3, 0.29, 0.01)


def drift_of(seed, mix=MIX, shift=0.0, far_off=0, count=200, knows_classes=True):
    """Each class's scores lie 2 above those of the class before it."""
    random = np.random.default_rng(seed)
    new, old = random.choice(4, count, p=mix), random.choice(4, 400, p=MIX)
    scores = random.normal(2 * new + shift) + 20 * (np.arange(count) < far_off)
    held_out = np.sort(unsorted := random.normal(2 * old))
    classes = NAMES[np.concatenate([new, old[unsorted.argsort()]])].tolist() if knows_classes else None
    flagged = (p_values(scores, held_out) <= 0.05).sum()
    return Drift.of(scores, held_out, flagged, chance_share(0.05, 400), classes)


@pytest.mark.slow
@pytest.mark.parametrize("count", [3, 200])
def test_normal_batches_keep_the_level(count):
    assert np.mean([drift_of(seed, count=count).p_value <= 0.05 for seed in range(300)]) <= 0.06


@pytest.mark.parametrize(
    ("change", "mix_changed", "scores_changed"),
    [
        ({"mix": (0.5, 0, 0.5, 0)}, True, False),
        ({"mix": (1, 0, 0, 0)}, True, False),
        ({"mix": (0, 0, 1, 0)}, True, False),
        ({"shift": 0.5}, False, True),
        ({"far_off": 10}, False, True),
        ({"mix": (0.8, 0.2, 0, 0), "shift": 0.6}, True, True),
    ],
)
def test_drift_says_what_changed(change, mix_changed, scores_changed):
    drifts = [drift_of(seed, **change) for seed in range(12)]
    assert (
        sum((each.mix_changed, each.scores_changed) == (mix_changed, scores_changed) for each in drifts) >= 11
    )


def test_the_words_agree_with_the_count_of_flags():
    calm, lively = str(drift_of(0, mix=(1, 0, 0, 0))), str(drift_of(0, mix=(0, 0, 0, 1)))
    assert "Flagged 0 of 200" in calm and "Drift (p < 0.001), but not towards more flags." in calm
    assert "calm went from" in calm and "to 100%" in calm and "within classes show no change" in calm
    assert "More images are flagged than chance explains" in lively and "not towards" not in lively
    same = np.arange(200.0)
    assert Drift.of(same, same, 60, 0.05).p_value < 0.001  # as thresholds for each class may flag


def test_without_calibration_classes_only_the_scores_are_tested():
    drift = drift_of(0, mix=(1, 0, 0, 0), knows_classes=False)
    assert (drift.mix_changed, drift.scores_changed) == (False, True)
    assert "are lower" in str(drift) and "calibrate again" in str(drift)


@pytest.mark.parametrize("per_class", [False, True])
def test_a_saved_detector_sees_a_batch_that_lacks_a_class(model, tmp_path, per_class):
    detector = malcom.Malcom(model).fit(*stripes(240, 0)).calibrate(stripes(150, 1)[0], per_class=per_class)
    detector.save(tmp_path / "saved")
    images, labels = stripes(150, 2)
    drift = malcom.load(tmp_path / "saved", model).drift(images[labels != 1])
    assert drift == detector.drift(images[labels != 1])
    assert drift.mix_changed and not drift.scores_changed and "class 1 went from 33% to 0%" in str(drift)


def test_fitting_images_are_counted_and_left_out(model, tmp_path):
    (train, labels), new = stripes(90, 0), torch.cat([stripes(57, 2)[0], static(3)])
    malcom.Knn(model).fit(train, labels).calibrate(stripes(90, 1)[0]).save(tmp_path / "saved")
    detector = malcom.load(tmp_path / "saved", model, batch_size=7)
    mixed, alone = detector.drift(torch.cat([train.flip(0), new])), detector.drift(new)
    assert (mixed.fitted_on, mixed.count, alone.fitted_on) == (90, 60, 0)
    assert (mixed.flagged, mixed.p_value) == (alone.flagged, pytest.approx(alone.p_value))
    assert "fitted on 90 of 150 images" in str(mixed) and "of 60 other images" in str(mixed)
    assert "No image is left to test" in str(detector.drift(train)) and "Drift" not in str(
        detector.drift(train)
    )


def test_a_pairs_fitting_images_are_known_as_files(pair_file, tmp_path):
    pair = malcom.open_pair(pair_file, allow_code=True)
    pair.detector().save(tmp_path / "saved")
    (folder := tmp_path / "mixed").mkdir()
    for number, pixels in enumerate([*pair.pixels("train", range(5)), *pair.pixels("test", range(20))]):
        Image.fromarray(pixels).save(folder / f"{number:02}.png")
    verdicts = malcom.load(tmp_path / "saved", allow_code=True).score_files(folder)
    assert verdicts.attrs["fitted_on"] == [True] * 5 + [False] * 20


def test_classes_that_mean_nothing_are_neither_shown_nor_tested(pair_file, tmp_path):
    detector = malcom.open_pair(pair_file, allow_code=True).detector()
    assert detector.drift(static(60)).mix_changed
    detector.extractor_ = replace(detector.extractor_, predictions_matter=False)
    detector.save(tmp_path / "saved")
    detector = malcom.load(tmp_path / "saved", allow_code=True)
    assert set(detector.score_files(pair_file.parent / "noise")["prediction"]) == {""}
    assert "class" not in str(detector.drift(static(60)))


def test_a_detector_saved_without_classes_or_fitting_images_tests_its_scores(model, tmp_path):
    detector = malcom.Malcom(model).fit(*stripes(90, 0)).calibrate(stripes(90, 1)[0])
    # As in formats 1 and 2.
    detector.calibrated_ = replace(detector.calibrated_, held_out_predictions=None, fitting_images=None)
    detector.save(tmp_path / "saved")
    detector = malcom.load(tmp_path / "saved", model)
    assert detector.drift(static(20)).scores_changed and detector.drift(stripes(90, 2)[0]).p_value > 0.05
    images, labels = stripes(150, 2)
    assert detector.calibrate(stripes(90, 1)[0]).drift(images[labels != 1]).mix_changed


def test_many_flags_against_few_calibration_images_are_not_called_normal():
    held_out = np.linspace(0, 1, 20)
    drift = Drift.of(np.r_[np.linspace(0, 0.9, 150), np.full(40, 9.0)], held_out, 40, chance_share(0.05, 20))
    assert not drift.findings
    assert "too few images" in str(drift) and "No sign" not in str(drift)
