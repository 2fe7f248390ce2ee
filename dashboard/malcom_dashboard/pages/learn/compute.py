"""What several lessons compute. Examples are chosen by computation, so any pair will do."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from malcom.pairs import Pair
from malcom.scorers import registry
from malcom_dashboard.shared.inspection import inspect_reference

SHOWN_IMAGES = 25
"""In the lesson on confidence, each with up to `SHOWN_CLASSES` classes."""
SHOWN_CLASSES = 10
MEASURED_IMAGES = 12
"""In the lesson on the Mahalanobis distance, of each set."""
SHOWN_MISSES = 4
"""In the lesson on fusion, of each OOD set."""

PLAINLY = {
    "baseline": "how unsure the network is",
    "energy": "weak evidence for every class",
    "knn": "distance to the nearest normal images",
    "kernel-probe": "a poor fit to every class",
    "mahalanobis": "distance of the last layer’s GAPs",
    "mahalanobis-assemble": "distance of all layers’ GAPs",
    "relative-mahalanobis": "distance to a class, less that to all images",
    "malcom": "distance of all GAPs and tNCDs",
    "malcom-scaled": "distance of GAPs and tNCDs",
    "malcom-fused": "the fusion of several detectors",
    "patch-knn": "distance of its patches to normal ones",
}
"""What each detector measures, in words that the lessons have explained."""


@dataclass(frozen=True)
class Course:
    """What the lessons are taught on: a pair, one OOD set, and all the OOD sets at hand."""

    pair: Pair
    ood: str
    ood_sets: Sequence[str]
    rate: float | None
    """The false-alarm rate of the verdicts; None if the pair has no threshold."""
    has_pictures: bool = True
    """If False, the lesson on fusion leaves out its examples."""


class Needs(Enum):
    """The OOD sets that a lesson reads."""

    NO_SET = auto()
    ONE_SET = auto()
    EVERY_SET = auto()


def plainly(detector: str) -> str:
    """Return what `detector` measures, in plain words."""
    return PLAINLY.get(detector) or f"the score of {registry.title_of(detector)}"


def sets_at_hand(pair: Pair, names: Sequence[str], ood: str) -> list[str]:
    """Return those of `pair`'s OOD sets `names` that need no download, and `ood`."""
    return [name for name in names if name == ood or not pair.sets.missing_downloads([name])]


def most_pictures(pair: Pair, set_count: int) -> int:
    """Return the most images of `pair` that all the lessons show, on `set_count` OOD sets."""
    labels = np.unique(pair.features("train").fitting_labels) if pair.is_ready("train") else pair.classes
    reference, chains = 1, 3  # the first and last lessons share their normal image
    confidence = SHOWN_IMAGES + min(len(labels), SHOWN_IMAGES * SHOWN_CLASSES)
    return reference + chains + confidence + 2 * MEASURED_IMAGES + SHOWN_MISSES * set_count


def evenly_ranked(values: np.ndarray, count: int) -> np.ndarray:
    """Return up to `count` indices into `values` (N,), at even steps of rank from least to greatest."""
    ranks = np.linspace(0, len(values) - 1, min(count, len(values))).round().astype(int)
    return np.argsort(values, kind="stable")[ranks]


def example_map(pair: Pair) -> tuple[int, int, np.ndarray]:
    """Of the largest maps of `pair`'s reference, find the one to which shuffling adds most codes.

    Returns:
        Its layer's place in `pair.layers`, its channel, and the map (H, W).
    """
    layer = int(np.argmax([layer.height * layer.width for layer in pair.layers]))
    maps, coder = inspect_reference(pair).maps[pair.layers[layer].name], pair.tables.encoder().coders[layer]
    mixed = maps.reshape(len(maps), -1)[:, np.random.default_rng(0).permutation(coder.order.size)]
    before, after = coder.lengths(np.stack([maps, mixed.reshape(maps.shape)]))[0]
    channel = int(np.argmax(after - before))
    return layer, channel, maps[channel]
