"""Pairs and detectors on a network without a head."""

import csv
import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import malcom
from malcom.analysis.report import make_report
from malcom.analysis.tables import scores
from malcom.pairs import judging
from malcom.pairs.in_memory import pair_from_memory
from malcom.support.errors import NotApplicableError
from malcom.support.tables import as_csv

pytestmark = pytest.mark.filterwarnings("error::malcom.MalcomWarning")

COLOURS = {"blue": (0, 0, 150), "green": (0, 150, 0), "red": (150, 0, 0)}
NETWORK = """
import torch
from torch import nn

def backbone():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())

def projected():
    return backbone().append(nn.Linear(8, 5))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("colours"), np.random.default_rng(0)
    (root / "net.py").write_text(NETWORK)
    for name, colour in COLOURS.items():
        (root / "photos" / name).mkdir(parents=True)
        for number in range(50):
            pixels = (random.integers(0, 100, (8, 8, 3)) + colour).astype(np.uint8)
            Image.fromarray(pixels).save(root / "photos" / name / f"{number}.png")
    return root


def opened(folder, function="backbone", train="photos", line="", **options):
    (folder / "pair.toml").write_text(
        f'[model]\narchitecture = "net.py:{function}"\nsize = 8\nmean = 0.5\nstd = 0.25\n{line}\n'
        f'[data]\ntrain = "{train}"\n'
    )
    pair = malcom.open_pair(folder / "pair.toml", **options)
    return malcom.Pair(replace(pair.definition, pretrained=True), pair.settings)


def test_the_prediction_is_the_nearest_folder_class(folder):
    pair = opened(folder)
    assert pair.features("test").logits is None
    assert (list(pair.classes), judging.accuracy(pair)) == (list(COLOURS), 1.0)
    assert not {"baseline", "energy"} & set(judging.detector_names(pair))
    assert "Nearest-class accuracy 100.0%" in make_report(pair, ["knn"]).to_text()
    rows = list(csv.DictReader(io.StringIO(as_csv(scores(pair, ["knn"], ["test"])))))
    assert all(row["label"] == row["prediction"] and row["label"] in row["image"] for row in rows)

    pair.detector("knn").save(folder / "saved.safetensors")
    saved = malcom.load(folder / "saved.safetensors", allow_code=True)
    for name in COLOURS:
        assert set(saved.score_files(folder / "photos" / name)["prediction"]) == {name}


def test_without_labels_the_prediction_is_empty(folder):
    pair = opened(folder, train="photos/red")
    assert (list(pair.classes), judging.accuracy(pair)) == ([], None)
    assert set(pair.detector("knn").score_files(folder / "photos" / "blue")["prediction"]) == {""}
    assert {row["prediction"] for row in csv.DictReader(io.StringIO(as_csv(scores(pair, ["knn"]))))} == {""}


def test_head_is_set_in_the_file_and_in_python(folder):
    assert not opened(folder, "projected").headless
    assert opened(folder, "projected", line="head = false").headless
    assert opened(folder, "projected", head=False).headless
    assert len(opened(folder, line="head = true").classes) == 8
    model = opened(folder, "projected").definition.model
    assert pair_from_memory(model, torch.rand(100, 3, 8, 8), head=False).headless


def test_a_detector_on_tensors_predicts_the_labels_that_it_was_given():
    backbone = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    labels = torch.tensor([3, 70] * 20)
    images = torch.rand(40, 3, 8, 8) + torch.where(labels == 3, 5, -5).view(-1, 1, 1, 1)
    assert malcom.Knn(backbone).fit(images, labels).features(images).predictions.tolist() == labels.tolist()
    with pytest.raises(NotApplicableError, match="no classifier head"):
        malcom.Baseline(backbone).fit(images)
