"""Whatever a detector's methods take as images, as a source of batches."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from malcom.data.cautions import about_crop
from malcom.data.picture_set import PictureSet, holds_pictures, pictures_in
from malcom.data.preprocessing import Preprocessing
from malcom.features.inputs import Inputs, SetSource, TensorSource
from malcom.support.errors import MalcomError
from malcom.table import NO_LABEL


def as_source(
    images: Any, preprocessing: Preprocessing | None, shape: tuple[int, ...]
) -> "TensorSource | SetSource | PictureStream":
    """Return `images` for an input of `shape`: floats as they are, pictures through `preprocessing`."""
    if is_stream := isinstance(images, Iterator):
        listed = list(islice(images, 1))
        images = chain(listed, images)
    else:
        listed = list(images) if isinstance(images, list | tuple) else [images]
    if listed and isinstance(listed[0], str | os.PathLike):
        raise MalcomError(
            f"{listed[0]} is a path, not an image. Pass Pillow images, as from PIL.Image.open(path), or give "
            "the paths to score_files."
        )
    if not listed or not all(map(holds_pictures, listed)):
        return TensorSource(images, shape=shape)
    if preprocessing is None:
        raise MalcomError(
            "This detector was fitted on tensors, so it does not know how to prepare pictures. Scale and "
            "normalise them as the model expects, or use a detector from a pair."
        )
    if is_stream:
        return PictureStream(images, preprocessing)
    return SetSource(PictureSet([picture for each in listed for picture in pictures_in(each)]), preprocessing)


class PictureStream:
    """Pictures from an iterator. Each is read before the next is asked for, which may close or replace it."""

    count = 0

    def __init__(self, pictures: Iterator[Any], preprocessing: Preprocessing):
        self._pictures, self._preprocessing = pictures, preprocessing
        self._not_seen: Counter[str] = Counter()

    def name(self, index: int) -> str:
        """Return what messages call image `index`."""
        return f"image {index}"

    def batches(self, size: int) -> Iterator[Callable[[], Inputs]]:
        """Yield a function that normalises each batch of up to `size` images."""
        framed, start = self._framed(), 0
        while pixels := list(islice(framed, size)):
            yield partial(self._inputs, np.concatenate(pixels), start)
            start += len(pixels)

    def not_seen(self, indices: np.ndarray) -> str | None:
        """Say what the crop hid of the pictures read so far, which are those of `indices`."""
        return about_crop(self._not_seen.elements())

    def _framed(self) -> Iterator[np.ndarray]:
        for given in self._pictures:
            done = self._not_seen.total()
            if not holds_pictures(given):
                raise MalcomError(
                    f"Image {done} is a {type(given).__name__}, and not a picture as the first."
                )
            pictures = PictureSet(pictures_in(given), first=done)
            for index in range(len(pictures)):
                pixels = pictures.read([index], self._preprocessing).pixels
                self._not_seen[pictures.not_seen(index, self._preprocessing)] += 1
                yield pixels

    def _inputs(self, pixels: np.ndarray, start: int) -> Inputs:
        indices = np.arange(start, start + len(pixels))
        return Inputs(self._preprocessing.normalize(pixels), np.full(len(pixels), NO_LABEL), indices)
