"""Small versions of all that the manual's examples take for granted: files, pairs, a model and images."""

import shutil
import socket
from collections import OrderedDict
from unittest.mock import create_autospec

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import malcom
from malcom.cli import main
from malcom.support import paths
from malcom.video import demo
from malcom.video.frames import write_video
from tests.collection.backbone import use_small_backbone
from tests.core.parts import part, write
from tests.docs.pages import ROOT

ASSETS = ROOT / "assets"
SAMPLE_SIZES = {"fashion-train": 240, "fashion-test": 120, "fashion-unseen": 30, "digits": 30}
OWN_PAIR = """
[model]
architecture = "resnet-8"
weights = "best.pt"
size = 28
mean = 0.286
std = 0.353

[data]
train = "photos"
network_saw_train = false
"""


def sample(name, count):
    with np.load(ASSETS / "images" / f"{name}.npz") as whole:
        rows = np.random.default_rng(0).permutation(len(whole["labels"]))[:count]
        return {"images": whole["images"][rows], "labels": whole["labels"][rows], "classes": whole["classes"]}


def write_pictures(folder, name, count):
    """A folder for each of two classes."""
    drawn = sample(name, 1000)
    for row in np.flatnonzero(drawn["labels"] < 2)[:count]:
        path = folder / f"kind-{drawn['labels'][row]}" / f"{row}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(drawn["images"][row]).save(path)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A machine with no network, on which `fashion` has few images and the video demo few videos."""
    home = tmp_path_factory.mktemp("home")
    shutil.copytree(ASSETS, home / "assets")
    for name, count in SAMPLE_SIZES.items():
        np.savez(home / "assets" / "images" / f"{name}.npz", **sample(name, count))
    (home / "data").mkdir()
    np.savez(home / "data" / "cifar10-train.npz", **sample("digits", 10))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(paths, "bundle_root", lambda: home)
        patch.setattr(demo, "SCENES", {name: demo.SCENES[name] for name in ("east-hall", "west-hall")})
        patch.setattr(demo, "VIDEOS", 4)
        use_small_backbone(patch)
        patch.setattr(socket.socket, "connect", lambda _, address: pytest.fail(f"Connected to {address}."))
        patch.setenv("MALCOM_CACHE", str(home / "cache"))
        patch.setenv("MALCOM_DATA", str(home / "data"))
        yield home


@pytest.fixture(scope="module")
def readers_files(home):
    folder = home / "files"
    write_pictures(folder / "photos", "fashion-train", 60)
    for name in ("new", "new-photos", "more-photos"):
        write_pictures(folder / name, "digits", 3)
    shutil.make_archive(folder / "photos", "zip", folder / "photos")
    shutil.make_archive(folder / "scans", "zip", folder / "new")
    for name in ("scan.png", "shoe.jpg", "new.jpg"):
        Image.fromarray(sample("fashion-unseen", 1)["images"][0]).save(folder / name)

    weights = load_file(ASSETS / "weights" / "fashion.safetensors")
    weights["conv1.weight"] = weights["conv1.weight"].repeat(1, 3, 1, 1) / 3  # for colour pictures
    torch.save(weights, folder / "best.pt")
    weights["conv1.weight"][0] = 0
    torch.save(weights, folder / "pruned.pt")
    (folder / "my-pair.toml").write_text(f'{OWN_PAIR}[data.far]\nScans = "scans.zip"\n')
    (folder / "pets.toml").write_text(OWN_PAIR)
    write(folder / "good-parts", [part(seed, (40, 40)) for seed in range(10)])
    write_video(folder / "belt.mp4", [part(seed, (40, 40)) for seed in range(10, 13)])
    assert main(["fit", str(folder / "my-pair.toml"), "--out", str(folder / "my.safetensors")]) == 0
    return folder


@pytest.fixture
def working_folder(readers_files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(readers_files, tmp_path / "files"))


def small_model():
    def stage(before, after):
        return nn.Sequential(nn.Conv2d(before, after, 3, stride=2, padding=1), nn.ReLU())

    layers = {"layer1": stage(3, 4), "layer2": stage(4, 20), "pool": nn.AdaptiveAvgPool2d(1)}
    return nn.Sequential(OrderedDict(layers, flatten=nn.Flatten(), head=nn.Linear(20, 8))).eval()


def tensors(name, count):
    drawn = sample(name, count)
    images = torch.from_numpy(drawn["images"])[:, None].repeat(1, 3, 1, 1) / 255
    return images, torch.from_numpy(drawn["labels"]).long()


@pytest.fixture
def readers_variables(working_folder, monkeypatch):
    """`malcom.explore` checks its arguments and makes the pair, but starts no server."""
    monkeypatch.setattr(
        malcom, "explore", create_autospec(malcom.explore, side_effect=malcom.pair_from_memory)
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model, other = small_model(), small_model()
    train_images, train_labels = tensors("fashion-train", 240)
    images, labels = tensors("fashion-test", 120)
    return {
        "malcom": malcom,
        "torch": torch,
        "model": model,
        "other": other,
        "mean": 0.5,
        "std": 0.25,
        "train_images": train_images,
        "train_labels": train_labels,
        "good_images": train_images[:40],
        "held_out_images": images[60:],
        "test_loader": DataLoader(TensorDataset(images, labels), 64),
        "images": images[:60],
        "labels": labels[:60],
        "scans": tensors("digits", 30)[0],
    }
