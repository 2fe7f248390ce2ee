"""Pillow images and arrays of whole numbers, read as their files would be."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import Image

from malcom.data import depth
from malcom.data.images import DETAIL_SIDE, orientation_of
from malcom.data.layouts import find_layout
from malcom.data.pillow_images import displayed
from malcom.data.preprocessing import Preprocessing
from malcom.data.sets import Batch, ImageSet
from malcom.support.errors import MalcomError
from malcom.support.storage import digest

Picture = Image.Image | np.ndarray


def holds_pictures(given: Any) -> bool:
    """Whether `given` is a Pillow image, or an array or tensor of uint8 or uint16."""
    dtype = getattr(given, "dtype", None)
    name = getattr(dtype, "name", None) or str(dtype).removeprefix("torch.")
    return isinstance(given, Image.Image) or name in ("uint8", "uint16")


def pictures_in(given: Any) -> Sequence[Picture]:
    """Return the picture that `given` is, or each of a stack, with the channels last."""
    if isinstance(given, Image.Image):
        return [given]
    is_tensor = hasattr(given, "detach")
    array = np.asarray(given.cpu() if is_tensor else given)
    # torchvision decodes a file to (C, H, W). In an array, three grey images would look the same.
    if array.ndim == 2 or (array.ndim == 3 and is_tensor):
        array = array[None]
    layout = find_layout(array.shape, "The array of images")
    if layout == "NHW" and len(array) == 3:
        raise MalcomError(
            f"An array of the shape {array.shape} could be one colour image or three grey ones. Pass "
            "array[None] for the one, or list(array) for the three."
        )
    return [array] if layout == "HWC" else list(array.transpose(0, 2, 3, 1) if layout == "NCHW" else array)


class PictureSet(ImageSet):
    """Pictures in memory, which messages number from `first`. One that cannot be read is an error."""

    def __init__(self, pictures: Sequence[Picture], first: int = 0) -> None:
        super().__init__("the pictures", len(pictures))
        self._pictures, self._first = pictures, first
        self._shown_sizes = {
            index: picture.shape[:2]
            for index, picture in enumerate(pictures)
            if isinstance(picture, np.ndarray)
        }

    def name(self, index: int) -> str:
        return f"image {self._first + index}"

    def _read(self, indices: np.ndarray, preprocessing: Preprocessing) -> Batch:
        pixels = np.empty((len(indices), *preprocessing.size, preprocessing.channels), np.uint8)
        for target, index in zip(pixels, indices.tolist(), strict=True):
            if isinstance(picture := self._pictures[index], np.ndarray):
                name = self.name(index).capitalize()
                target[:] = preprocessing.fit_image(_8_bits(picture, name, preprocessing.white))
                continue
            with self._displayed(index, preprocessing.detail_side, preprocessing.white) as shown:
                target[:] = preprocessing.fit_displayed(shown)
        return Batch(pixels, indices, [])

    @contextmanager
    def _displayed(self, index: int, side: int, white: float | None) -> Iterator[Image.Image]:
        picture, name = self._pictures[index], self.name(index).capitalize()
        assert isinstance(picture, Image.Image)
        if 0 in picture.size:
            raise MalcomError(f"{name} has no pixels.")
        with displayed(picture, name, side, white) as shown:
            size = shown.height, shown.width
            if picture.format in ("JPEG", "MPO") and max(size) < max(picture.size):  # it was decoded smaller
                is_turned = orientation_of(picture) in (5, 6, 7, 8)
                size = picture.size if is_turned else (picture.height, picture.width)
            self._shown_sizes[index] = size
            yield shown

    def _sizes(self, indices: np.ndarray) -> list[tuple[int, int]]:
        for index in set(indices.tolist()).difference(self._shown_sizes):
            with self._displayed(index, DETAIL_SIDE, None):
                pass
        return [self._shown_sizes[index] for index in indices.tolist()]

    def _hash_images(self) -> str:
        return digest([digest(np.asarray(picture)) for picture in self._pictures])


def _8_bits(array: np.ndarray, name: str, white: float | None) -> np.ndarray:
    if array.dtype == np.uint8 or not array.size:
        return array
    values = np.atleast_3d(array).astype(np.uint16, copy=False)  # in this computer's byte order
    opacity = values[..., 3:] / 65535 if values.shape[-1] == 4 else None
    try:
        return np.asarray(depth.to_8_bits(depth.Samples(values[..., :3], 65535, opacity), white))
    except MalcomError as error:
        raise MalcomError(f"{name} cannot be shown: {error}.") from error
