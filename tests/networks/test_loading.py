import sys
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath, PureWindowsPath

import pytest
import torch
import torchvision
from PIL import Image

from malcom.networks.capture import Network
from malcom.networks.checkpoints import weights_fingerprint
from malcom.networks.loading import input_channels, load_model, names_code, preprocessing_for
from malcom.support.errors import MalcomError

NET = """
from dataclasses import dataclass
from pathlib import Path
from torch import nn

Path(__file__).with_name("ran").touch()

@dataclass
class Sizes:
    width: "int" = 4

def build():
    return nn.Sequential(nn.Conv2d(1, Sizes().width, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())

def broken():
    return 1 / 0

def weights():
    return build().state_dict()
"""


@pytest.fixture
def load(tmp_path):
    (tmp_path / "net.py").write_text(NET)

    def load(architecture, weights=None, allow_code=True):
        if weights is not None:
            torch.save(weights, tmp_path / "weights.pt")
        path = None if weights is None else tmp_path / "weights.pt"
        return load_model(architecture, path, folder=tmp_path, allow_code=allow_code)

    return load


def test_code_runs_only_when_allowed(load, tmp_path):
    with pytest.raises(MalcomError, match="runs Python code"):
        load("net.py:build", allow_code=False)
    assert not (tmp_path / "ran").exists()
    assert input_channels(load("net.py:build").model) == 1
    assert (tmp_path / "ran").exists()


def test_code_imports_its_neighbours_and_takes_weights(load, tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models/neighbour_of_main.py").write_text(NET)
    (tmp_path / "models/main.py").write_text("from neighbour_of_main import build")
    weights = {"0.weight": torch.ones(4, 1, 3, 3), "0.bias": torch.zeros(4)}
    search_path = list(sys.path)
    assert load("models\\main.py:build", weights).model(torch.ones(1, 1, 3, 3)).tolist() == [[9.0] * 4]
    assert sys.path == search_path


def test_building_is_seeded_and_leaves_the_callers_random_state(load):
    state = torch.get_rng_state()
    first = load("net.py:build").model
    assert torch.equal(torch.get_rng_state(), state)
    torch.rand(1)
    assert weights_fingerprint(load("net.py:build").model) == weights_fingerprint(first)


def test_names_code():
    assert all(map(names_code, ["net.py:build", " C:\\nets\\Net.PY:build ", "timm:x.py:build"]))
    assert not any(map(names_code, ["resnet-20", "timm:resnet18.a1_in1k", "torchvision:vgg11"]))


@pytest.mark.parametrize(
    ("architecture", "message"),
    [
        ("net.py:broken", "ZeroDivisionError"),
        ("net.py:weights", "must return a torch.nn.Module"),
        ("net.py:make", "no function or class 'make'. It defines: Sizes, build"),
        ("other.py:build", "does not exist"),
        ("net.py", "not an architecture"),
        ("resnet18", "torchvision:resnet18"),
        ("resnet-20", "needs a checkpoint"),
        ("torchvision:resnet-18", "Did you mean resnet18"),
        ("torchvision:fcn_resnet50", "no classifier named"),
    ],
)
def test_refusals(architecture, message, load):
    with pytest.raises(MalcomError, match=message):
        load(architecture)


@pytest.mark.parametrize("name", ["squeezenet1_1", "shufflenet_v2_x0_5"])
def test_torchvision_class_count_comes_from_the_weights(name, load):
    saved = torchvision.models.get_model(name, num_classes=7)
    loaded = load(f"torchvision:{name}", saved.state_dict())
    assert weights_fingerprint(loaded.model) == weights_fingerprint(saved)
    assert (loaded.classes, loaded.preprocessing, loaded.model.training) == (None, {}, False)


def test_torchvision_pretrained_weights_bring_classes_and_preprocessing(load, monkeypatch):
    weights = torchvision.models.squeezenet1_1().state_dict()
    monkeypatch.setattr(torchvision.models.WeightsEnum, "get_state_dict", lambda *_, **__: weights)
    loaded = load("torchvision:squeezenet1_1")
    assert torch.equal(loaded.model.features[0].weight, weights["features.0.weight"])
    assert (loaded.classes[1], len(set(loaded.classes))) == ("goldfish", 1000)
    assert loaded.preprocessing == {
        "size": (224, 224),
        "resize": 256,
        "interpolation": "bilinear",
        "mean": (0.485, 0.456, 0.406),
        "std": (0.229, 0.224, 0.225),
    }


def test_failed_download_says_what_to_do(load, monkeypatch):
    def offline(*_, **__):
        raise OSError("no route")

    monkeypatch.setattr(torchvision.models.WeightsEnum, "get_state_dict", offline)
    with pytest.raises(MalcomError, match=r"no route.*name a file"):
        load("torchvision:squeezenet1_1")


def test_timm_sizes_come_from_the_weights(load):
    saved = pytest.importorskip("timm").create_model("test_resnet", num_classes=4, in_chans=1)
    model = load("timm:test_resnet", saved.state_dict()).model
    assert weights_fingerprint(model) == weights_fingerprint(saved)
    assert input_channels(model) == 1


def test_timm_pretrained_weights_bring_classes_and_preprocessing(load, monkeypatch):
    timm = pytest.importorskip("timm")
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained: create(name))
    loaded = load("timm:resnet18.a1_in1k")
    assert (loaded.classes[1], len(set(loaded.classes))) == ("goldfish", 1000)
    assert [loaded.preprocessing[key] for key in ("size", "resize", "interpolation")] == [
        (224, 224),
        235,
        "bicubic",
    ]


def test_timm_weights_that_were_tested_on_squashed_images_stretch(load, monkeypatch):
    timm = pytest.importorskip("timm")
    model = timm.create_model("test_resnet", pretrained_cfg_overlay={"crop_mode": "squash", "crop_pct": 0.8})
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained: model)
    ours = preprocessing_for(model, load("timm:test_resnet").preprocessing)
    theirs = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    picture = Image.fromarray(torch.randint(256, (90, 300, 3), dtype=torch.uint8).numpy())
    torch.testing.assert_close(ours.normalize(ours.fit_image(picture)[None])[0], theirs(picture))


def test_timm_clip_projection_is_no_head_and_any_size_runs(load, monkeypatch):
    timm = pytest.importorskip("timm")
    create, sizes = timm.create_model, {"embed_dim": 8, "depth": 1, "num_heads": 1}
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **more: create(name, **sizes, **more))
    model = load("timm:vit_base_patch32_clip_224.openai").model
    assert Network(model, None, torch.zeros(1, 3, 64, 96), head=None).headless


@pytest.mark.parametrize("name", ["hf-hub:someone/resnet18", "local-dir:.", "resnet18.no_such_tag"])
def test_timm_takes_only_names_from_its_own_list(name, load, monkeypatch):
    monkeypatch.delattr(pytest.importorskip("timm"), "create_model")
    with pytest.raises(MalcomError, match="no classifier named"):
        load(f"timm:{name}")


@pytest.mark.parametrize("neighbour", ["parts", "pieces.inner"])
def test_each_network_gets_its_own_neighbours(load, tmp_path, neighbour):
    for kind in ("ReLU", "Tanh"):
        path = tmp_path / kind / f"{neighbour.replace('.', '/')}.py"
        path.parent.mkdir(parents=True)
        path.write_text(f"from torch.nn import {kind} as build")
        (tmp_path / kind / "main.py").write_text(f"from {neighbour} import build")
        assert type(load(f"{kind}/main.py:build").model).__name__ == kind


def test_dates_and_paths_beside_the_weights_are_read(load):
    weights = {"0.weight": torch.ones(4, 1, 3, 3), "0.bias": torch.zeros(4)}
    now = datetime.now(UTC)
    others = [now, now.date(), now.time(), PurePosixPath("a"), PureWindowsPath("a"), Path("a")]
    assert load("net.py:build", {"state_dict": weights, "others": others}).model[0].weight.sum() == 36
