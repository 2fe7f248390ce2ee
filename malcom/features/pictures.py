"""Pillow images and uint8 arrays as a source of batches, for `Detector.assess`."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image

from malcom.data.layouts import find_layout
from malcom.data.preprocessing import Preprocessing
from malcom.features.inputs import Inputs, Source, TensorSource
from malcom.support.errors import MalcomError
from malcom.table import NO_LABEL

Picture = Image.Image | np.ndarray


def as_source(images: Any, preprocessing: Preprocessing | None, shape: tuple[int, ...]) -> Source:
    """Return `images` for an input of `shape`: floats as they are, pictures through `preprocessing`."""
    listed = images if isinstance(images, list | tuple) else [images]
    if not listed or not all(isinstance(each, Image.Image) or _is_bytes(each) for each in listed):
        return TensorSource(images, shape=shape)
    if preprocessing is None:
        raise MalcomError(
            "This detector was fitted on tensors, so it does not know how to prepare pictures. Scale and "
            "normalise them as the model expects, or use a detector from a pair."
        )
    return _PictureSource([picture for each in listed for picture in _pictures(each)], preprocessing)


def _is_bytes(array: Any) -> bool:
    return isinstance(array, np.ndarray | torch.Tensor) and array.dtype in (np.uint8, torch.uint8)


def _pictures(given: Any) -> Sequence[Picture]:
    """One picture, or each of a stack, with the channels last."""
    if isinstance(given, Image.Image):
        return [given]
    array = given.cpu().numpy() if isinstance(given, torch.Tensor) else given
    # torchvision decodes a file to (C, H, W). In an array, three grey images would look the same.
    if array.ndim == 2 or (array.ndim == 3 and isinstance(given, torch.Tensor)):
        array = array[None]
    layout = find_layout(array.shape, "The array of images")
    if layout == "NHW" and len(array) == 3:
        raise MalcomError(
            f"An array of the shape {array.shape} could be one colour image or three grey ones. Pass "
            "array[None] for the one, or list(array) for the three."
        )
    return [array] if layout == "HWC" else list(array.transpose(0, 2, 3, 1) if layout == "NCHW" else array)


class _PictureSource:
    def __init__(self, pictures: Sequence[Picture], preprocessing: Preprocessing):
        self._pictures, self._preprocessing, self.count = pictures, preprocessing, len(pictures)
        for index, picture in enumerate(pictures):
            try:  # now, since threads cannot share an image that is still to be decoded
                if isinstance(picture, Image.Image):
                    picture.load()
            except Exception as error:  # Each decoder has errors of its own.
                name = getattr(picture, "filename", "") or f"Image {index}"
                raise MalcomError(f"{name} is cut off, damaged or closed ({error}).") from error

    def name(self, index: int) -> str:
        return f"image {index}"

    def batches(self, size: int) -> Iterator[Callable[[], Inputs]]:
        for start in range(0, self.count, size):
            yield partial(self._read, np.arange(start, min(start + size, self.count)))

    def _read(self, indices: np.ndarray) -> Inputs:
        pixels = np.stack([self._preprocessing.fit_image(self._pictures[index]) for index in indices])
        return Inputs(self._preprocessing.normalize(pixels), np.full(len(indices), NO_LABEL), indices)
