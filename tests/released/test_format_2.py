"""Files as format 2 wrote them. They must open in every later version: mend the code, never the files."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import malcom
from malcom.video.model import load_site
from malcom.video.scoring import Scorer
from tests.released.observing import toy_model
from tests.released.video_sites import site_scores

FOLDER = Path(__file__).parent / "format-2"
EXPECTED = {}
for file in ("expected.json", "expected-migrations.json"):
    EXPECTED |= json.loads((FOLDER / file).read_text())
IMAGES = FOLDER.with_name("format-1") / "toy-images.npy"


def network(name):
    model = toy_model()
    if name.startswith("headless"):
        model.head = torch.nn.Identity()
    return model


@pytest.mark.parametrize("name", EXPECTED)
def test_a_detector_fitted_on_tensors(name):
    """On another processor, float noise may flip a symbol in an image or two."""
    expected = EXPECTED[name]
    detector = malcom.load(FOLDER / f"{name}.detector", network(name))
    errors = np.abs(detector.score(np.load(IMAGES)) / expected["scores"] - 1)
    assert np.median(errors) < 1e-3
    assert errors.max() < 0.05
    assert detector.threshold_ == expected["threshold"]
    assert detector.extractor_.network.headless == name.startswith("headless")


def test_a_video_site_with_a_bank(tmp_path, monkeypatch):
    monkeypatch.setenv("MALCOM_CACHE", str(tmp_path))
    expected = json.loads((FOLDER / "sites" / "expected.json").read_text())
    scorer = Scorer(load_site(FOLDER / "sites", "gate"))
    assert (scorer.detector, scorer.threshold) == ("joined", expected["threshold"])
    with pytest.warns(malcom.MalcomWarning, match="no recorded frame rate"):
        stretches = scorer.flagged(FOLDER / "sites" / "new.mp4")
    assert max(stretch.peak for stretch in stretches) == pytest.approx(max(expected["scores"]), abs=0.01)
    assert (stretches[-1].first_frame, stretches[-1].last_frame) == (51, 85)
    assert site_scores(scorer, FOLDER / "sites" / "new.mp4")["joined"] == pytest.approx(
        expected["scores"], abs=0.005
    )
    saved_again = Scorer(load_site(scorer.saved.save(tmp_path).parent, "gate"))
    assert site_scores(saved_again, FOLDER / "sites" / "new.mp4") == site_scores(
        scorer, FOLDER / "sites" / "new.mp4"
    )
