"""Files as format 3 wrote them. They must open in every later version: mend the code, never the files."""

import json
from pathlib import Path

import numpy as np
import pytest

import malcom
from malcom.video.model import load_site
from malcom.video.scoring import Scorer
from tests.core.toys import stripes
from tests.released.observing import toy_model
from tests.released.video_sites import site_scores

FOLDER = Path(__file__).parent / "format-3"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
INPUTS = FOLDER.with_name("format-1")


def assert_same(verdicts, expected):
    """On another processor, float noise may flip a symbol in an image or two."""
    errors = np.abs(verdicts.score / expected["score"] - 1)
    assert np.median(errors) < 1e-3
    assert errors.max() < 0.05
    assert np.median(np.abs(verdicts.p_value - expected["p_value"])) < 1e-9


def test_a_threshold_for_each_class():
    detector = malcom.load(FOLDER / "per-class.detector", toy_model())
    assert_same(detector.assess(np.load(INPUTS / "toy-images.npy")), EXPECTED["per-class"])
    with pytest.raises(malcom.MalcomError, match="own threshold"):
        _ = detector.threshold_


@pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
def test_the_fitting_images_are_still_known():
    detector = malcom.load(FOLDER / "per-class.detector", toy_model())
    with pytest.raises(malcom.MalcomError, match="fitt"):
        detector.calibrate(stripes(150, seed=0)[0])


@pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
def test_a_detector_from_a_pair_prepares_files_as_it_did():
    detector = malcom.load(FOLDER / "fashion.detector")
    verdicts = detector.score_files([INPUTS / "fashion-images.npy", FOLDER / "wide.png"])
    assert_same(verdicts, EXPECTED["fashion"])
    assert verdicts.score.tolist() == pytest.approx(EXPECTED["fashion"]["score"], rel=1e-3)
    assert verdicts.prediction.tolist() == EXPECTED["fashion"]["prediction"]
    assert detector.threshold_ == EXPECTED["fashion"]["threshold"]


def test_a_video_site_with_motion_and_a_frame_rate(tmp_path, monkeypatch):
    """The video has half the site's frame rate. The flow differs a little between OpenCV's builds."""
    monkeypatch.setenv("MALCOM_CACHE", str(tmp_path))
    expected = json.loads((FOLDER / "sites" / "expected.json").read_text())
    scorer, video = Scorer(load_site(FOLDER / "sites", "gate")), FOLDER / "sites" / "new.mp4"
    assert (scorer.detector, scorer.saved.model.thresholds) == ("joined", expected["thresholds"])
    for name, scores in site_scores(scorer, video).items():
        assert scores == pytest.approx(expected["scores"][name], abs=0.02), name
    oddest = max(scorer.flagged(video), key=lambda stretch: stretch.peak)
    assert [oddest.first_frame, oddest.last_frame, oddest.reason] == expected["oddest"]
