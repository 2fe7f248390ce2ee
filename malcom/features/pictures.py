"""Whatever a detector's methods take as images, as a source of batches."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
import torch

from malcom.data.cautions import about_crop
from malcom.data.originals import Original, Size, too_small
from malcom.data.picture_set import PictureSet, holds_pictures, pictures_in
from malcom.data.preprocessing import Preprocessing
from malcom.features.inputs import Inputs, SetSource, TensorSource
from malcom.support.errors import MalcomError
from malcom.table import NO_LABEL


def as_source(
    images: Any, preprocessing: Preprocessing | None, shape: tuple[int, ...], smallest: Size | None = None
) -> "TensorSource | SetSource | PictureStream":
    """Return `images` for an input of `shape`: floats as they are, pictures through `preprocessing`.

    `smallest` is the least good size of a detector that judges whole pictures. Far smaller ones are refused.
    """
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
        return PictureStream(images, preprocessing, smallest)
    pictures = PictureSet([picture for each in listed for picture in pictures_in(each)])
    for index in range(len(pictures)) if smallest else ():
        _check_size(index, pictures.size_of(index), smallest)
    return SetSource(pictures, preprocessing)


def _check_size(index: int, size: Size | None, smallest: Size | None) -> None:
    if cause := too_small(f"Image {index}", size, smallest):
        raise MalcomError(cause)


class PictureStream:
    """Pictures from an iterator. Each is read before the next is asked for, which may close or replace it."""

    count = 0

    def __init__(self, pictures: Iterator[Any], preprocessing: Preprocessing, smallest: Size | None = None):
        self._pictures, self._preprocessing, self._smallest = pictures, preprocessing, smallest
        self._not_seen: Counter[str] = Counter()

    def name(self, index: int) -> str:
        """Return what messages call image `index`."""
        return f"image {index}"

    def batches(self, size: int) -> Iterator[Callable[[], Inputs]]:
        """Yield a function that normalises each batch of up to `size` images."""
        framed, start = self._framed(), 0
        while batch := list(islice(framed, size)):
            pixels, originals = zip(*batch, strict=True)
            yield partial(self._inputs, np.concatenate(pixels), dict(enumerate(originals, start)))
            start += len(batch)

    def not_seen(self, indices: np.ndarray) -> str | None:
        """Say what the crop hid of the pictures read so far, which are those of `indices`."""
        return about_crop(self._not_seen.elements())

    def _framed(self) -> Iterator[tuple[np.ndarray, Original]]:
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
                original = Original.of(pictures, index, self._preprocessing)
                _check_size(done + index, original.size, self._smallest)
                # Unless it is judged whole, only its size is used.
                kept = Original.of_pixels(original.read() if self._smallest else pixels[0])
                yield pixels, kept._replace(size=original.size)

    def _inputs(self, pixels: np.ndarray, originals: dict[int, Original]) -> Inputs:
        labels, indices = np.full(len(pixels), NO_LABEL), np.array(list(originals))
        return Inputs(self._preprocessing.normalize(pixels), labels, indices, (), originals.__getitem__)


class WithOriginals(TensorSource):
    """A network's inputs `images` (n, C, H, W), with the `originals` that they were made from."""

    def __init__(self, images: torch.Tensor, originals: Sequence[Original]):
        super().__init__(images)
        self._originals = originals

    def _joined(self, pieces: list[tuple[torch.Tensor, np.ndarray]], start: int) -> Inputs:
        return replace(super()._joined(pieces, start), original=self._originals.__getitem__)
