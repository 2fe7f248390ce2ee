"""Files as format 1 wrote them. They must open in every later version: mend the code, never the files."""

import json
from pathlib import Path

import numpy as np
import pytest

import malcom
from malcom.pairs.pair_file import read_pair_file
from malcom.video.model import load_site
from malcom.video.network import SnippetNetwork
from malcom.video.settings import Reading
from tests.released.observing import toy_model

FOLDER = Path(__file__).parent / "format-1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def assert_same(scores, threshold, name):
    """On another processor, float noise may flip a symbol in an image or two."""
    errors = np.abs(np.asarray(scores) / EXPECTED[name]["scores"] - 1)
    assert np.median(errors) < 1e-3
    assert errors.max() < 0.05
    assert threshold == EXPECTED[name]["threshold"]


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.startswith("toy-")])
def test_a_detector_fitted_on_tensors(name):
    detector = malcom.load(FOLDER / name, toy_model())
    images = np.load(FOLDER / "toy-images.npy")
    assert_same(detector.score(images), detector.threshold_, name)
    assert detector.explain(images[0]).score == pytest.approx(detector.score(images[:1])[0])


def test_a_detector_fitted_from_a_built_in_pair():
    detector = malcom.load(FOLDER / "fashion.detector")
    verdicts = detector.score_files(FOLDER / "fashion-images.npy")
    assert_same(verdicts.score, detector.threshold_, "fashion.detector")
    assert verdicts.prediction.tolist() == EXPECTED["fashion.detector"]["predictions"]


def test_a_video_site():
    model = load_site(FOLDER / "sites", "gate").model
    scores = model.scores(np.load(FOLDER / "gate-video.npy"))["fused"]
    assert_same(scores, model.thresholds["fused"], "sites/gate.safetensors")


@pytest.mark.parametrize(
    ("network", "key"),
    [
        ("fashion", "812b20e3ce7a572ceaea34a4e0b27acc"),
        ("timm:resnet18.a1_in1k", "4e595bb443d254c3827b59528df3f3a4"),
    ],
)
def test_the_key_by_which_a_video_site_knows_its_network(network, key):
    assert SnippetNetwork(Reading(network=network, view="motion")).key == key


def test_a_pair_file():
    file = read_pair_file(FOLDER / "pair.toml")
    assert (file.name, file.architecture, file.weights) == (
        "Every key",
        "torchvision:resnet18",
        "runs/best.pt",
    )
    assert (file.layers, file.classes, file.fit_size) == (("layer1", "layer4"), ("cat", "dog"), 500)
    assert (file.train, file.test, file.calibration) == ("pets/train", "pets.npz#test", "validation/")
    assert file.near == {"Foxes": "foxes.zip"}
    assert file.far == {"SVHN": "torchvision:svhn-test", "Blurred pets": "generated:blur"}
    assert file.preprocessing == {
        "size": (224, 200),
        "resize": 256,
        "interpolation": "bicubic",
        "mean": (0.485, 0.456, 0.406),
        "std": (0.25,),
    }
