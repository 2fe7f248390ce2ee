"""The built-in pairs and the examples are what their READMEs say."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from assets.scripts import train
from assets.scripts.images import read_npz
from malcom.networks.architectures import build
from malcom.networks.loading import load_model
from malcom.pairs.pair_file import read_pair_file

ROOT = Path(__file__).parent.parent
ASSETS = ROOT / "assets"
OFFLINE_PAIRS = {"fashion": 0.91, "fashion-densenet": 0.90, "mnist": 0.98}


def model_of(pair):
    return load_model(
        pair.architecture, pair.folder / pair.weights, folder=pair.folder, allow_code=False
    ).model


def pictures(path):
    return {image.tobytes() for image in read_npz(path).images}


def test_size_limits():
    sizes = [path.stat().st_size for path in ASSETS.rglob("*") if path.is_file()]
    assert sum(sizes) <= 15_000_000
    assert max(sizes) <= 8_000_000


@pytest.mark.parametrize("name", OFFLINE_PAIRS)
@pytest.mark.slow
def test_accuracy_is_the_stated_one(name):
    pair = read_pair_file(ASSETS / f"{name}.toml")
    mean, std = pair.preprocessing["mean"], pair.preprocessing["std"]
    accuracy = train.accuracy(model_of(pair), *train.to_tensors(read_npz(ASSETS / pair.test), mean, std))
    stated = re.search(rf"^\| `{name}` .* ([\d.]+)% \|$", (ASSETS / "README.md").read_text("utf-8"), re.M)
    assert accuracy >= OFFLINE_PAIRS[name]
    assert 100 * accuracy == pytest.approx(float(stated[1]), abs=0.1)


@pytest.mark.parametrize("name", OFFLINE_PAIRS)
def test_sets_share_no_image_and_near_sets_no_class(name):
    pair = read_pair_file(ASSETS / f"{name}.toml")
    sources = [pair.train, pair.test, *pair.near.values(), *pair.far.values()]
    sets = [pictures(ASSETS / source) for source in sources if not source.startswith("generated:")]
    assert len(set.union(*sets)) == sum(map(len, sets))
    known = read_npz(ASSETS / pair.train).classes
    assert read_npz(ASSETS / pair.test).classes == known
    (near,) = pair.near.values()
    assert not set(read_npz(ASSETS / near).classes) & set(known)


def test_image_files_are_balanced_and_as_large_as_stated():
    stated = dict(
        re.findall(r"^\| `(\S+\.npz)` \| ([\d,]+) ", (ASSETS / "README.md").read_text("utf-8"), re.M)
    )
    assert set(stated) == {path.name for path in (ASSETS / "images").iterdir()}
    for name, count in stated.items():
        data = read_npz(ASSETS / "images" / name)
        assert data.images.shape == (int(count.replace(",", "")), 28, 28)
        assert set(np.bincount(data.labels)) == {len(data.labels) // len(data.classes)}


def test_cifar10_weights_load():
    model = model_of(read_pair_file(ASSETS / "cifar10.toml"))
    assert model(torch.zeros(1, 3, 32, 32)).shape == (1, 10)


@pytest.mark.slow
def test_training_learns_and_resumes(tmp_path):
    images, labels = train.to_tensors(read_npz(ASSETS / "images/mnist-test.npz"), [0.131], [0.308])
    recipe = train.Recipe(width=8, sizes=(14, 28), batch=16, shift=1)
    torch.manual_seed(0)
    model, resumed = (build("resnet-8", channels=1, classes=8, width=8) for _ in range(2))
    train.train(model, images[:800], labels[:800], recipe, tmp_path / "state.pt")
    assert train.accuracy(model, images[800:], labels[800:]) > 0.6
    train.train(resumed, images[:800], labels[:800], recipe, tmp_path / "state.pt")
    torch.testing.assert_close(resumed.state_dict(), model.state_dict())


@pytest.mark.parametrize("network", ["densenet", "resnet"])
@pytest.mark.slow
def test_paper_examples_load_a_checkpoint_beside_them(network, tmp_path):
    pair = read_pair_file(Path(shutil.copy(ROOT / f"examples/paper/{network}-cifar100.toml", tmp_path)))
    torch.save(build(pair.architecture, classes=100, width=4).state_dict(), tmp_path / pair.weights)
    assert model_of(pair)(torch.zeros(1, 3, 32, 32)).shape == (1, 100)


@pytest.mark.parametrize("network", ["densenet", "resnet"])
@pytest.mark.parametrize("data", ["cifar10", "cifar100", "svhn"])
def test_paper_examples_name_their_own_data_and_network(network, data):
    pair, other = (
        read_pair_file(ROOT / f"examples/paper/{network}-{each}.toml") for each in (data, "cifar100")
    )
    assert pair.architecture == other.architecture
    assert (pair.train, pair.test) == (f"torchvision:{data}-train", f"torchvision:{data}-test")
    assert pair.test not in {*pair.near.values(), *pair.far.values()}
