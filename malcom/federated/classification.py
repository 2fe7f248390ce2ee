"""Classification across sites, under the protocol of FedALA (Zhang et al. 2023).

Each round a site takes the global weights, blends only their last layer with its own, is tested, and trains
for one epoch. The server averages the results by the sites' numbers of images.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from malcom.data.preprocessing import Preprocessing
from malcom.data.sources import open_images
from malcom.features.sweep import one_core_each
from malcom.federated.settings import Experiment, rates
from malcom.federated.sharing import Blend, Tensors, step_blends
from malcom.federated.splits import deal
from malcom.support.errors import MalcomError
from malcom.support.notes import warn
from malcom.support.progress import Progress, silent

SIDE = 32
MAX_IMAGES = 500_000
TRAINING_SHARE = 0.75
BATCH = 10
LEARNING_RATE = 0.005
ETA, MU = 1.0, 0.1
BLEND_SHARE = 0.8
HEAD = ("head.weight", "head.bias")
# The first blend has settled when the losses of this many epochs deviate by less than this.
SETTLING_EPOCHS, SETTLED_DEVIATION, MAX_SETTLING_EPOCHS = 10, 0.1, 50
IMAGES_AT_ONCE = 16


@dataclass(frozen=True)
class Labelled:
    """Images at the network's size, and their classes."""

    pixels: np.ndarray
    """(N, 32, 32, 1 or 3) uint8."""
    labels: np.ndarray
    """(N,): indices into `classes`."""
    classes: Sequence[str]

    @classmethod
    def read(cls, source: str | Path, limit: int | None = None) -> "Labelled":
        """Read the labelled images at `source`, or a fixed sample of at most `limit` of them."""
        images = open_images(source, split="train")
        if len(images) > MAX_IMAGES:
            raise MalcomError(f"{source} has {len(images):,} images. The limit is {MAX_IMAGES:,}.")
        if images.labels is None or len(np.unique(images.labels[images.labels >= 0])) < 2:
            raise MalcomError(f"{source} needs labels of two classes or more, such as a folder for each.")
        if unlabelled := int((images.labels < 0).sum()):
            warn(f"{unlabelled:,} images of {source} have no label, and are left out.")
        drawn = np.random.default_rng(0).permutation(np.flatnonzero(images.labels >= 0))[:limit]
        batch = images.read(np.sort(drawn), Preprocessing((SIDE, SIDE), (0, 0, 0), (1,), resize=SIDE))
        warn(*(f"Skipped: {why}" for _, why in batch.skipped))
        present, labels = np.unique(images.labels[batch.indices], return_inverse=True)
        pixels = batch.pixels if batch.pixels.dtype == np.uint8 else batch.pixels.round().astype(np.uint8)
        is_grey = (pixels == pixels[..., :1]).all()
        names = [images.classes[label] if images.classes else str(label) for label in present.tolist()]
        return cls(pixels[..., :1] if is_grey else pixels, labels, names)


@dataclass(frozen=True)
class Outcome:
    """What one kind of sharing reached."""

    accuracies: list[float]
    """After each round: the share of all sites' test images that their own site classifies correctly."""
    counts: np.ndarray
    """(sites, classes): the images that each site has."""
    mixes: np.ndarray
    """(sites, classes, 512): W of the last layer at the end. 1 takes the global weight, 0 its own."""
    gains: np.ndarray
    """A of the last layer, in the same shape."""


def evaluate(data: Labelled, experiment: Experiment, progress: Progress = silent) -> Outcome:
    """Deal `data` out to sites, train them as `experiment` says, and return the accuracy by round."""
    parts = deal(data.labels, experiment.sites, experiment.split, experiment.seed)
    sites = [_Site(data, part, experiment, number) for number, part in enumerate(parts)]
    largest_first = sorted(sites, key=lambda site: -len(site.train))  # so that no thread ends long after
    trained, tested = sum(len(site.train) for site in sites), sum(len(site.test) for site in sites)
    shared = initial_weights(data.pixels.shape[3], len(data.classes), experiment.seed)
    accuracies: list[float] = []
    pool, _ = one_core_each(len(sites))
    with pool:
        for done in range(experiment.rounds + 1):
            progress("Training rounds", done, experiment.rounds)
            turns = pool.map(partial(_Site.take_turn, shared=shared, done=done), largest_first)
            right, mean = 0, {name: torch.zeros_like(array) for name, array in shared.items()}
            for site, (correct, upload) in zip(largest_first, turns, strict=True):
                right += correct
                for name, array in upload.items():
                    mean[name].add_(array, alpha=len(site.train) / trained)
            if not all(array.isfinite().all() for array in mean.values()):
                raise MalcomError(f"The training diverged in round {done + 1}.")
            accuracies += [right / tested] if done else []
            shared = mean
    counts = np.stack([np.bincount(data.labels[part], minlength=len(data.classes)) for part in parts])
    mixes = np.stack([site.blends["head.weight"].mix for site in sites])
    gains = np.stack([site.blends["head.weight"].gain for site in sites])
    return Outcome(accuracies, counts, mixes, gains)


def initial_weights(channels: int, classes: int, seed: int) -> dict[str, Tensor]:
    """Return the weights of a network for `channels` and `classes`, drawn by `seed` within ±1/√(inputs)."""
    shapes = {
        "conv1": (32, channels, 5, 5),
        "conv2": (64, 32, 5, 5),
        "hidden": (512, 64 * 5 * 5),
        "head": (classes, 512),
    }
    random, weights = torch.Generator().manual_seed(seed), {}
    for layer, shape in shapes.items():
        bound = float(np.prod(shape[1:])) ** -0.5
        weight = torch.empty(shape).uniform_(-bound, bound, generator=random)
        layout = torch.channels_last if len(shape) == 4 else torch.contiguous_format
        weights[f"{layer}.weight"] = weight.contiguous(memory_format=layout)
        weights[f"{layer}.bias"] = torch.empty(shape[0]).uniform_(-bound, bound, generator=random)
    return weights


def embed(weights: Tensors, pixels: np.ndarray) -> Tensor:
    """Return (N, 512), the input of the last layer, for uint8 `pixels` (N, 32, 32, C) under `weights`."""
    return _hidden(weights, _convolved(weights, pixels)).relu()


def sgd_epoch(start: Tensors, batches: Iterable[tuple[np.ndarray, Tensor]]) -> dict[str, Tensor]:
    """Return the weights after a step of SGD from `start` on each of the `batches` of pixels and labels."""
    weights = {name: array.clone().requires_grad_(name != "hidden.weight") for name, array in start.items()}
    small = [array for array in weights.values() if array.requires_grad]
    for pixels, labels in batches:
        flat = _convolved(weights, pixels)
        hidden = _hidden(weights, flat)
        by_hidden, *gradients = torch.autograd.grad(_loss(weights, hidden.relu(), labels), [hidden, *small])
        with torch.no_grad():
            # In place: finding memory for this gradient of 3 MB would take longer than the rest of the step.
            weights["hidden.weight"].addmm_(by_hidden.T, flat, alpha=-LEARNING_RATE)
            for array, gradient in zip(small, gradients, strict=True):
                array.sub_(gradient, alpha=LEARNING_RATE)
    return {name: array.detach() for name, array in weights.items()}


def _convolved(weights: Tensors, pixels: np.ndarray) -> Tensor:
    values = torch.from_numpy(pixels).permute(0, 3, 1, 2) / 127.5 - 1
    for layer in ("conv1", "conv2"):
        values = functional.conv2d(values, weights[f"{layer}.weight"], weights[f"{layer}.bias"])
        values = functional.max_pool2d(values, 2).relu()
    return values.permute(0, 2, 3, 1).flatten(1)


def _hidden(weights: Tensors, flat: Tensor) -> Tensor:
    return functional.linear(flat, weights["hidden.weight"], weights["hidden.bias"])


def _logits(weights: Tensors, embeddings: Tensor) -> Tensor:
    return functional.linear(embeddings, *(weights[name] for name in HEAD))


def _loss(weights: Tensors, embeddings: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(_logits(weights, embeddings), labels)


class _Site:
    def __init__(self, data: Labelled, own: np.ndarray, experiment: Experiment, number: int) -> None:
        self.pixels, self.labels, self.experiment = data.pixels, torch.from_numpy(data.labels), experiment
        self.train, self.test = np.split(own, [round(TRAINING_SHARE * len(own))])
        self.number = number
        self.local: dict[str, Tensor] = {}
        self.blends: dict[str, Blend] = {}

    def take_turn(self, shared: Tensors, done: int) -> tuple[int, Tensors]:
        """How many test images are right after `done` rounds, and the next round's upload, if any."""
        is_alone = self.experiment.sharing == "local"
        shared = self.local if is_alone and done else shared
        blend_draws, train_draws = np.random.default_rng([self.experiment.seed, self.number, done]).spawn(2)
        self._blend(shared, done, blend_draws)
        weights = {**shared, **{name: blend.theta() for name, blend in self.blends.items()}}
        predictions = _logits(weights, self._embed(weights, self.test)).argmax(dim=1)
        right = int((predictions == self.labels[self.test]).sum())
        if done == self.experiment.rounds:
            return right, {}
        batches = np.split(train_draws.permutation(self.train), range(BATCH, len(self.train), BATCH))
        upload = sgd_epoch(weights, ((self.pixels[batch], self.labels[batch]) for batch in batches))
        upload |= {name: blend.without_gain(upload[name]) for name, blend in self.blends.items()}
        self.local = upload if is_alone else {name: upload[name] for name in HEAD}
        return right, upload

    def _blend(self, shared: Tensors, done: int, random: np.random.Generator) -> None:
        self.blends = {
            name: Blend.of(self.local.get(name, shared[name]), shared[name], self.blends.get(name))
            for name in HEAD
        }
        eta, mu = rates(self.experiment.sharing, ETA, MU)
        if not (done and eta):
            return
        sample = random.permutation(self.train)[: round(BLEND_SHARE * len(self.train))]
        batches = [
            *zip(self._embed(shared, sample).split(BATCH), self.labels[sample].split(BATCH), strict=True)
        ]
        losses = []
        for _ in range(MAX_SETTLING_EPOCHS if done == 1 else 1):
            total = 0.0
            for embeddings, labels in batches:
                loss_at = partial(_loss, embeddings=embeddings, labels=labels)
                self.blends, loss = step_blends(self.blends, loss_at, eta, mu)
                total += loss
            losses.append(total / len(batches))
            if len(losses) > SETTLING_EPOCHS and np.std(losses[-SETTLING_EPOCHS:]) < SETTLED_DEVIATION:
                break

    def _embed(self, weights: Tensors, indices: np.ndarray) -> Tensor:
        pieces = np.array_split(indices, -(-len(indices) // IMAGES_AT_ONCE))
        return torch.cat([embed(weights, self.pixels[piece]) for piece in pieces])
