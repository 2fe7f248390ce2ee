"""A network and images small enough to fit in milliseconds."""

import inspect
from functools import cache
from pathlib import Path

import torch
from torch import nn

from malcom.data.preprocessing import Preprocessing
from malcom.pairs import Pair
from malcom.pairs.definition import Definition
from malcom.pairs.pair_file import PairFile


class Toy(nn.Module):
    def __init__(self):
        super().__init__()
        self.early = nn.Sequential(nn.Conv2d(3, 5, 3, padding=1), nn.BatchNorm2d(5), nn.ReLU())
        self.late = nn.Sequential(nn.Conv2d(5, 7, 3, stride=2, padding=1), nn.BatchNorm2d(7), nn.ReLU())
        self.head = nn.Linear(7, 3)

    def forward(self, x):
        return self.head(self.late(self.early(x)).mean((2, 3)))


NETWORK_SOURCE = "from torch import nn\n\n" + inspect.getsource(Toy)


def stripes(count, seed):
    """Three classes of 12×12 images in 0..1: flat stripes, upright stripes and checks."""
    random = torch.Generator().manual_seed(seed)
    labels = torch.arange(count) % 3
    wave = torch.sin(1.2 * torch.arange(12.0) + 6.3 * torch.rand(count, 1, generator=random))
    rows, columns = wave[:, :, None].expand(-1, -1, 12), wave[:, None, :].expand(-1, 12, -1)
    patterns = torch.stack([rows, columns, rows * columns])[labels, torch.arange(count)]
    tint = 0.15 + 0.2 * torch.rand(count, 3, 1, 1, generator=random)
    grain = 0.03 * torch.randn(count, 3, 12, 12, generator=random)
    return (0.5 + tint * patterns[:, None] + grain).clamp(0, 1), labels


def static(count, seed=9):
    return torch.rand(count, 3, 12, 12, generator=torch.Generator().manual_seed(seed))


def make_model():
    model = Toy()
    model.load_state_dict(_trained_weights())
    return model.eval()


def make_pair(
    model, train, test=None, *, pretrained=False, settings=None, folder=Path(), pixels=None, **keys
):
    """A pair of `model`, whose normal sources are paths or image sets. `keys` are a pair file's."""
    keys |= {"train": train, "test": test}
    roles = [role for role in ("train", "test", "calibration") if not isinstance(keys.get(role), str | None)]
    file = PairFile("toy", folder, "toy", **keys | {role: role for role in roles})
    preprocessing = Preprocessing.from_dict(pixels or {"size": 12, "mean": 0, "std": 1}, 3)
    in_memory = {role: keys[role] for role in roles}
    return Pair(Definition(file, model, preprocessing, pretrained, in_memory=in_memory), settings)


@cache
def _trained_weights():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = Toy()
    images, labels = stripes(90, seed=7)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(60):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
    return model.state_dict()
