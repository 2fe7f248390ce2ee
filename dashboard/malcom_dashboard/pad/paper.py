"""Whether the normal images are light on black, and if so how large and where their objects are."""

from dataclasses import dataclass

import numpy as np

from malcom.pairs import Pair
from malcom.support.memo import memoized
from malcom_dashboard.shared.samples import sample_pixels

VISIBLE_INK = 40
"""A pixel up to this bright is black ground. sheet.js has the same number."""
BLACK_EDGE = 0.6
"""The share of an image's edge that must be black. The object may touch the edge."""
MOST = 0.9
FIRST_LOOK, MEASURED = 8, 200


@dataclass(frozen=True)
class Paper:
    """How a drawing must be placed to look like the normal images."""

    extent: float
    """The object's longer side, as a share of the frame's."""
    by_mass: bool
    """Whether the objects are centred by their mass, as digits are, or by their boxes."""
    centre: tuple[float, float]
    """Where that centre lies, across and down, from 0 to 1."""
    brightness: float
    """Of an object's bright parts."""


def is_light_on_black(images: np.ndarray) -> np.ndarray:
    """Return (n,) whether each of `images` (n, H, W, C) shows something on a black ground."""
    is_black = images.max(axis=3) <= VISIBLE_INK
    edge = np.hstack([is_black[:, 0], is_black[:, -1], is_black[:, :, 0], is_black[:, :, -1]])
    return (edge.mean(axis=1) >= BLACK_EDGE) & ~is_black.all(axis=(1, 2))


def measure(images: np.ndarray) -> Paper | None:
    """Return how the objects in `images` (n, H, W, C) are placed; None unless most are light on black."""
    if (suits := is_light_on_black(images)).mean() < MOST:
        return None
    light = images[suits].max(axis=3).astype(np.float32)
    ink = np.where(light > VISIBLE_INK, light, 0)
    sizes, middles, masses = [], [], []
    for profile in (ink.sum(axis=1), ink.sum(axis=2)):
        side = profile.shape[1]
        first, end = (profile > 0).argmax(axis=1), side - (profile > 0)[:, ::-1].argmax(axis=1)
        sizes.append((end - first) / side)
        middles.append((first + end) / (2 * side))
        masses.append(profile @ (np.arange(side) + 0.5) / (profile.sum(axis=1) * side))
    by_mass = bool(np.std(masses, axis=1).sum() < np.std(middles, axis=1).sum())
    across, down = np.mean(masses if by_mass else middles, axis=1).tolist()
    brightness = np.median([np.quantile(each[each > 0], 0.9) for each in ink])
    return Paper(float(np.median(np.max(sizes, axis=0))), by_mass, (across, down), float(brightness))


@memoized
def paper_of(pair: Pair) -> Paper | None:
    """Return `measure` of `pair`'s fitting images. Photographs are told from the first few."""
    if not is_light_on_black(sample_pixels(pair, "train", FIRST_LOOK)[1]).any():
        return None
    return measure(sample_pixels(pair, "train", MEASURED)[1])


def is_paper_work(pair: Pair, image: np.ndarray) -> bool:
    """Return whether the normal images of `pair` are light on black, and `image` (H, W, C) is not."""
    return paper_of(pair) is not None and not is_light_on_black(image[None])[0]
