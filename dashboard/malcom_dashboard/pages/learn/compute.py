"""What several lessons compute. Examples are chosen by computation, so any pair will do."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from malcom.analysis.appearance.measures import measure
from malcom.analysis.outlines import evenly
from malcom.pairs import Pair
from malcom.scorers import registry
from malcom_dashboard.shared.inspection import Inspection, inspect_image, inspect_row

SHOWN_IMAGES = 25
"""In the lesson on confidence, each with up to `SHOWN_CLASSES` classes."""
SHOWN_CLASSES = 10
MEASURED_IMAGES = 12
"""In the lesson on the Mahalanobis distance, of each set."""
SHOWN_MISSES = 4
"""In the lesson on fusion, of each OOD set."""
SEARCHED_CELLS = 400_000
"""Of feature maps, in the search for an example."""
LEAST_CORRELATION = 0.3
"""Between the object and a map that counts as strong on it."""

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
    reference, example, chains = 1, 1, 3  # the first and last lessons share their normal image
    confidence = SHOWN_IMAGES + min(len(labels), SHOWN_IMAGES * SHOWN_CLASSES)
    return reference + example + chains + confidence + 2 * MEASURED_IMAGES + SHOWN_MISSES * set_count


def evenly_ranked(values: np.ndarray, count: int) -> np.ndarray:
    """Return up to `count` indices into `values` (N,), at even steps of rank from least to greatest."""
    ranks = np.linspace(0, len(values) - 1, min(count, len(values))).round().astype(int)
    return np.argsort(values, kind="stable")[ranks]


def example_map(pair: Pair) -> tuple[Inspection, int, int]:
    """Of the largest maps of a few fitting images, find the one to which shuffling adds most codes.

    Maps that are strong on the object come first: one that is strong on the background looks like a mistake.

    Returns:
        The image, the layer's place in `pair.layers`, and the channel.
    """
    place = int(np.argmax([layer.height * layer.width for layer in pair.layers]))
    layer, coder, train = pair.layers[place], pair.tables.encoder().coders[place], pair.features("train")
    rows = evenly(
        np.arange(len(train)), max(2, min(SEARCHED_CELLS // (layer.channels * coder.order.size), 32))
    )
    mixing, found = np.random.default_rng(0).permutation(coder.order.size), []
    # Not through `pair.pixels`, by which an exported file counts the pictures that it shows.
    images = pair.images("train").read(train.indices[rows], pair.preprocessing).pixels
    for row, image in zip(rows, images, strict=True):
        maps = inspect_image(pair, image, train.take([row])).maps[layer.name]
        mixed = maps.reshape(len(maps), -1)[:, mixing].reshape(maps.shape)
        added = np.diff(coder.lengths(np.stack([maps, mixed]))[0], axis=0)[0]
        is_clear = strong_on_object(maps, image) & (added > 0)
        found += [(is_clear[channel], added[channel], row, channel) for channel in range(len(maps))]
    *_, row, channel = max(found)
    return inspect_row(pair, "train", row), place, channel


def strong_on_object(maps: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Return which `maps` (C, h, w) are clearly higher where `image` (H, W, C) differs from its rim."""
    rows, columns = (
        (np.arange(n) + 0.5) * side / n for n, side in zip(maps.shape[1:], image.shape[:2], strict=True)
    )
    cells = image.mean(axis=2)[np.ix_(rows.astype(int), columns.astype(int))]
    apart = np.abs(cells - measure(image[None])["background"][0])
    agreement = (maps * (apart - apart.mean())).mean(axis=(1, 2))
    return agreement > LEAST_CORRELATION * maps.std(axis=(1, 2)) * apart.std()
