"""Masks that mark defects, as MVTec lays them out: `ground_truth/KIND/NAME_mask.png` for `test/KIND/NAME`."""

from dataclasses import replace
from pathlib import PurePath

import numpy as np

from malcom.data.preprocessing import MAX_SIDE, Preprocessing
from malcom.data.sets import ImageSet
from malcom.data.splits import SPLIT_WORDS
from malcom.support.errors import MalcomError

MASKS_FOLDER = "ground_truth"
SUFFIX = "_mask"


class MaskError(MalcomError):
    """An image's mask is missing, unreadable or of another size."""


class MaskFiles:
    """The masks among `files`, found by the folder and the name of their image."""

    def __init__(self, files: ImageSet):
        self._files = files
        named = {_key(files.name(index)): index for index in range(len(files))}
        self._places = named | {
            (kind, stem.removesuffix(SUFFIX)): index
            for (kind, stem), index in named.items()
            if stem.endswith(SUFFIX)
        }

    def read(self, images: ImageSet, index: int, preprocessing: Preprocessing) -> np.ndarray:
        """Return the mask of image `index` of `images`, (H, W) bools, framed by `preprocessing`."""
        image = images.location(index)
        kind, stem = _key(image)
        if (place := self._places.get((kind, stem))) is None:
            raise MaskError(f"{image} has no mask: there is no {MASKS_FOLDER}/{kind}/{stem}{SUFFIX}.png.")
        size, wanted = self._files.size_of(place), images.size_of(index)
        if size and wanted and size != wanted:
            raise MaskError(
                f"The mask {self._files.location(place)} is {size[1]}×{size[0]} pixels, and its image "
                f"{wanted[1]}×{wanted[0]}."
            )
        height, width = (min(side, MAX_SIDE) for side in size or (1, 1))
        whole = Preprocessing((height, width), (0, 0, 0), (1,), interpolation="nearest", framing="stretch")
        batch = self._files.read([place], whole)
        if batch.skipped:
            raise MaskError(batch.skipped[0][1])
        values = batch.pixels[0].max(axis=2)
        # Masks are drawn in white, perhaps with soft edges, or number their regions from 1.
        marked = values > (127 if values.max() > 127 else 0)
        framed = replace(preprocessing, mean=(0,), std=(1,), interpolation="bilinear")
        return framed.fit_image(marked.astype(np.uint8) * 255)[..., 0] > 127


def masks_folder(image: PurePath) -> PurePath | None:
    """Return where the masks of an `image` at `.../test/KIND/NAME` would lie; None for any other path."""
    split = image.parent.parent
    return split.parent / MASKS_FOLDER if SPLIT_WORDS.get(split.name.lower(), "train") != "train" else None


def _key(name: str) -> tuple[str, str]:
    path = PurePath(name)
    return path.parent.name, path.stem
