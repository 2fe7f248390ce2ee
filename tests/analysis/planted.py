"""A small network whose first layer has one channel of each kind of trouble, and images for it."""

import numpy as np
import torch
from torch import nn

DEAD, CONSTANT, ORIGINAL, COPY, WAKING, FAINT, IDENTITY, PLAIN = range(8)
SIDE = 32
BRIGHTEST = 150


class Planted(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(1, 8, 3, padding=1, padding_mode="replicate"), nn.ReLU())
        self.second = nn.Sequential(nn.Conv2d(8, 6, 3, padding=1, padding_mode="replicate"), nn.Tanh())
        self.head = nn.Linear(6, 3)

    def forward(self, images):
        return self.head(self.second(self.first(images)).mean(dim=(2, 3)))


@torch.no_grad()
def build():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = Planted()
    weight, bias = model.first[0].weight, model.first[0].bias
    bias[:] = 0.5
    weight[[DEAD, CONSTANT, WAKING, IDENTITY]] = 0
    weight[[WAKING, IDENTITY], 0, 1, 1] = 1
    bias[DEAD], bias[WAKING], bias[IDENTITY] = -1, -0.8, 0
    weight[COPY], bias[COPY] = 2 * weight[ORIGINAL], 2 * bias[ORIGINAL]
    weight[FAINT] *= 1e-5
    bias[FAINT] *= 1e-5
    return model.eval()


def noise(count, seed):
    """Uniform, and too dark to wake the waking channel."""
    return np.random.default_rng(seed).integers(0, BRIGHTEST, (count, SIDE, SIDE), np.uint8)


def blobs(count, seed):
    coarse = torch.from_numpy(noise(count, seed)[:, None, :3, :3]).float()
    return nn.functional.interpolate(coarse, SIDE, mode="bilinear")[:, 0].numpy().astype(np.uint8)


def write_pair(folder, draw=blobs, fitting=300):
    """Its OOD set is noise, and every fourth image of that has one white pixel."""
    sparks = noise(80, seed=3)
    sparks[::4, 5, 5] = 255
    for name, images in {"train": draw(fitting, 1), "test": draw(400, 2)}.items():
        np.savez(folder / f"{name}.npz", images=images, labels=np.arange(len(images)) % 3)
    np.savez(folder / "sparks.npz", images=sparks)
    path = folder / "planted.toml"
    path.write_text(
        f"""
        name = "Planted"
        [model]
        architecture = '{__file__}:build'
        size = {SIDE}
        mean = [0]
        std = [1]
        layers = ["first", "second"]
        classes = ["<b>bold</b>", "*星* $x$", "<img src=x onerror=alert(1)>"]
        [data]
        train = "train.npz"
        test = "test.npz"
        [data.far]
        Sparks = "sparks.npz"
        """
    )
    return path
