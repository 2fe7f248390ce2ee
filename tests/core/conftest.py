import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from tests.core.toys import NETWORK_SOURCE, make_model, stripes


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MALCOM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("MALCOM_DATA", str(tmp_path / "downloads"))


@pytest.fixture
def model():
    return make_model()


@pytest.fixture
def pair_file(tmp_path):
    """A pair of the toy network: 300 training, 200 test and 50 noisy images."""
    folder = tmp_path / "pair"
    folder.mkdir()
    (folder / "net.py").write_text(NETWORK_SOURCE)
    save_file(make_model().state_dict(), folder / "net.safetensors")
    for name, count, seed in (("train", 300, 0), ("test", 200, 1)):
        images, labels = stripes(count, seed)
        pixels = (255 * images.permute(0, 2, 3, 1)).round().to(torch.uint8).numpy()
        np.savez(folder / f"{name}.npz", images=pixels, labels=labels, classes=["flat", "upright", "checked"])
    (folder / "noise").mkdir()
    for number, pixels in enumerate(np.random.default_rng(2).integers(0, 256, (50, 12, 12, 3), np.uint8)):
        Image.fromarray(pixels).save(folder / "noise" / f"{number:02}.png")
    (folder / "toy.toml").write_text(
        '[model]\narchitecture = "net.py:Toy"\nweights = "net.safetensors"\nsize = 12\nmean = 0\nstd = 1\n'
        '[data]\ntrain = "train.npz"\ntest = "test.npz"\n[data.far]\nStatic = "noise"\n'
    )
    return folder / "toy.toml"
