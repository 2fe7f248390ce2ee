"""How sure a network is about images unlike its own."""

from dataclasses import dataclass

import numpy as np

from malcom.data.generated import altered_set
from malcom.pairs import Pair
from malcom.table import NO_LABEL

SURE = 0.9
SHOWN_IMAGES = 25
SHOWN_CLASSES = 10


def evenly_ranked(values: np.ndarray, count: int) -> np.ndarray:
    """Return up to `count` indices into `values` (N,), at even steps of rank from least to greatest."""
    ranks = np.linspace(0, len(values) - 1, min(count, len(values))).round().astype(int)
    return np.argsort(values, kind="stable")[ranks]


@dataclass(frozen=True)
class Answer:
    """One OOD image (H, W, C), with the network's class probabilities for it."""

    pixels: np.ndarray
    probabilities: np.ndarray
    classes: list[int]
    """The likeliest SHOWN_CLASSES, in the network's order."""


@dataclass(frozen=True)
class Overconfidence:
    """Examples and a count of how sure the network is on an OOD set."""

    answers: list[Answer]
    """From the surest to the least sure."""
    specimens: dict[int, np.ndarray]
    """For each class shown, the fitting image that the network is surest of, if the class has any."""
    sure: int
    """How many of the set's `total` images get at least SURE for one class."""
    total: int
    still_right: int = 0
    """Altered test images that keep their class. They are no mistakes, so all the above leave them out."""
    knows_more: bool = False
    """Whether the network has classes that the fitting images lack, so that an answer may be right."""


def overconfidence(pair: Pair, ood: str) -> Overconfidence:
    """Return the softmax of `pair`'s network on images of the set `ood`, from surest to least sure."""
    table, train = pair.features(ood), pair.features("train")
    is_right = table.predictions == _original_labels(pair, ood)[table.indices]
    wrong = np.flatnonzero(~is_right | is_right.all())
    probabilities = table.probabilities
    rows = wrong[evenly_ranked(pair.scores("baseline", ood)[wrong], SHOWN_IMAGES)]
    answers = [
        Answer(pixels, shares, sorted(np.argsort(-shares, kind="stable")[:SHOWN_CLASSES].tolist()))
        for pixels, shares in zip(pair.pixels(ood, table.indices[rows]), probabilities[rows], strict=True)
    ]
    labels, doubts, specimens = train.fitting_labels, pair.scores("baseline", "train"), {}
    for label in {label for answer in answers for label in answer.classes}:
        if len(members := np.flatnonzero(labels == label)):
            specimens[label] = pair.pixels("train", [train.indices[members[doubts[members].argmin()]]])[0]
    sure = int((probabilities[wrong].max(axis=1) >= SURE).sum())
    knows_more = 0 < len(pair.folder_classes) < len(pair.classes) or pair.definition.pretrained
    return Overconfidence(answers, specimens, sure, len(wrong), len(table) - len(wrong), knows_more)


def _original_labels(pair: Pair, ood: str) -> np.ndarray:
    """For a set that alters test images, the class that each had; otherwise none."""
    images, own = pair.images(ood), pair.images("test").labels
    source = altered_set(images)
    if source is None or source.labels is None or own is None:
        return np.full(len(images), NO_LABEL)
    as_predicted = dict(zip(own.tolist(), pair.labels("test").tolist(), strict=True))
    return np.array([as_predicted[label] for label in source.labels.tolist()])
