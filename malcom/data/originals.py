"""Pictures at their own size, for a detector that judges all their pixels."""

import copy
from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple

import numpy as np

from malcom.data.corruptions import as_pixels
from malcom.data.generated import altered_set
from malcom.data.preprocessing import Preprocessing
from malcom.data.sets import ImageSet
from malcom.support.errors import MalcomError

Size = tuple[int, int]

MOST_SHRINKAGE = 16
"""A picture with this many times fewer pixels than any good one is not judged."""


class Original(NamedTuple):
    """One upright picture, which is decoded only when it is needed."""

    size: Size
    read: Callable[[], np.ndarray]
    """Gives (H, W, C) uint8."""
    identity: Hashable = None
    """The same in every part of the set that it was opened in, and for a generated copy with a defect."""

    @classmethod
    def of(cls, images: ImageSet, index: int, preprocessing: Preprocessing) -> "Original":
        """Return image `index` of `images`, in the colours of `preprocessing`. Noise gets its size too."""
        owner, place = base_of(images, index)
        size = owner.size_of(place) or preprocessing.size
        return cls(size, partial(_read, images, index, at_size(preprocessing, size)), (owner, place))

    @classmethod
    def of_pixels(cls, pixels: np.ndarray) -> "Original":
        """Return the picture that is `pixels` (H, W, C) in 0..255."""
        return cls(pixels.shape[:2], partial(as_pixels, pixels, np.uint8))

    @classmethod
    def of_input(cls, image: np.ndarray, size: Size, preprocessing: Preprocessing) -> "Original":
        """Return the picture of this `size` that `preprocessing` would turn into about `image` (C, H, W)."""

        def read() -> np.ndarray:
            values = (image[::-1] if preprocessing.bgr else image).transpose(1, 2, 0)
            pixels = as_pixels(255 * (values * preprocessing.std + preprocessing.mean), np.uint8)
            return at_size(preprocessing, size).fit_image(pixels)

        return cls(size, read)


def base_of(images: ImageSet, index: int) -> tuple[ImageSet, int]:
    """Return `images.owner(index)`; for a generated image, that of the picture it was made from."""
    owner, place = images.owner(index)
    base = altered_set(owner)
    return (owner, place) if base is None else base_of(base, place)


def at_size(preprocessing: Preprocessing, size: Size) -> Preprocessing:
    """Return the `preprocessing` that leaves a picture of this `size`, or its mask, as it is."""
    whole = copy.copy(preprocessing)
    # Not by `replace`, which refuses a size that is too large for a network to take at once.
    vars(whole).update(size=tuple(size), resize=None, framing="stretch")
    return whole


def too_small(name: str, size: Size | None, smallest: Size | None) -> str | None:
    """Say why the picture `name` cannot be judged, if its `size` is far below the `smallest` good one's."""
    if not (size and smallest) or MOST_SHRINKAGE * size[0] * size[1] >= smallest[0] * smallest[1]:
        return None
    return (
        f"{name} is too small to judge: it is {size[1]}×{size[0]} pixels, and the smallest good image is "
        f"{smallest[1]}×{smallest[0]}."
    )


def _read(images: ImageSet, index: int, preprocessing: Preprocessing) -> np.ndarray:
    batch = images.read([index], preprocessing)
    if batch.skipped:
        raise MalcomError(batch.skipped[0][1])
    return batch.pixels[0] if batch.pixels.dtype == np.uint8 else as_pixels(batch.pixels[0], np.uint8)
