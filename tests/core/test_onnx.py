"""A saved patch-knn as one ONNX file."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

import malcom
from malcom.cli import main
from malcom.detectors import regions
from malcom.pairs.bare import defects_pair_file
from tests.collection.backbone import use_small_backbone
from tests.core.parts import part, use_small_banks, with_speck, write

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")

ALONE = """
import json, sys
sys.modules.update(dict.fromkeys(["torch", "malcom", "onnx", "scipy", "PIL"]))  # importing these now fails
import numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
score, p_value = session.run(["score", "p_value"], {"image": numpy.load(sys.argv[2])})
print(json.dumps([score.tolist(), p_value.tolist(), session.get_modelmeta().custom_metadata_map]))
"""


@pytest.fixture(autouse=True)
def small(monkeypatch):
    use_small_backbone(monkeypatch)
    use_small_banks(monkeypatch)


def saved(folder, name="patch-knn", count=8, **preprocessing):
    file = defects_pair_file(write(folder / "good", map(part, range(count))))
    detector = malcom.open_pair(replace(file, preprocessing=preprocessing)).detector(name, 0.4)
    detector.save(folder / "parts.safetensors")
    return detector


def export(folder, out="parts.onnx"):
    return main(["export", str(folder / "parts.safetensors"), "--out", str(folder / out)])


@pytest.mark.slow
def test_the_file_alone_gives_the_same_scores_and_verdicts(tmp_path):
    detector = saved(tmp_path)
    assert export(tmp_path) == export(tmp_path) == 0  # it replaces its own kind of file
    pictures = np.stack([*map(part, range(20, 30)), with_speck(part(30), 45, 77)])
    np.save(tmp_path / "pictures.npy", pictures)
    command = [sys.executable, "-c", ALONE, tmp_path / "parts.onnx", tmp_path / "pictures.npy"]
    score, p_value, facts = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    ours = detector.assess(pictures)
    np.testing.assert_allclose(score, ours["score"], atol=1e-3)
    np.testing.assert_allclose(p_value, ours["p_value"])
    assert (np.array(score) > float(facts["threshold"])).tolist() == ours["ood"].tolist()
    assert set(ours["ood"]) == {False, True}

    session, extractor = onnxruntime.InferenceSession(tmp_path / "parts.onnx"), detector.extractor_
    for size in [(5, 200), (64, 64), (65, 97), (33, 200)]:
        picture = with_speck(part(40, size), size[0] // 2, size[1] // 2)
        ((_, (found,)),) = regions.find(extractor, detector.calibrated_, extractor.source(picture[None]))
        score, _, heat = session.run(None, {"image": picture[None]})
        assert score.item() == pytest.approx(found.score, abs=1e-3)
        np.testing.assert_allclose(heat[0], found.heat_at(), atol=1e-3, rtol=1e-4)
    assert [each.shape for each in session.run(None, {"image": pictures[:0]})] == [(0,), (0,), (0, 100, 150)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "framing",
    [{}, {"framing": "crop", "resize": 56, "interpolation": "bicubic"}, {"framing": "pad", "bgr": True}],
)
def test_a_detector_with_a_size_takes_its_resizing_along(tmp_path, framing):
    detector = saved(tmp_path, count=20, size=48, **framing)
    assert export(tmp_path) == 0
    pictures = np.stack([part(30), with_speck(part(31), 45, 77, 12)])
    score, _, heat = onnxruntime.InferenceSession(tmp_path / "parts.onnx").run(None, {"image": pictures})
    np.testing.assert_allclose(score, detector.score(pictures), atol=1e-3)
    assert heat.shape == (2, 48, 48)


def test_a_graph_that_disagrees_is_not_written(tmp_path, monkeypatch, capsys):
    saved(tmp_path)
    monkeypatch.setattr("malcom.detectors.onnx_file.steps.SOFTNESS", 3.0)
    assert export(tmp_path) == 2
    assert "does not agree with PyTorch" in capsys.readouterr().err
    assert not (tmp_path / "parts.onnx").exists()


def test_what_cannot_be_exported_is_refused_with_the_reason(tmp_path, capsys):
    saved(tmp_path, "malcom", count=12)
    assert export(tmp_path) == 2
    assert "malcom compresses feature maps with LZW" in capsys.readouterr().err
    assert export(tmp_path, "parts.html") == 2
    assert "End --out in .onnx" in capsys.readouterr().err
    assert main(["export", "mnist", "--out", str(tmp_path / "mnist.onnx")]) == 2
    assert "mnist is not a saved detector" in capsys.readouterr().err
