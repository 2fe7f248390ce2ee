"""A video file as a set of images, so that an image detector can judge it frame by frame."""

import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from malcom.data.fingerprints import file_state
from malcom.data.images import is_image_name
from malcom.data.originals import Original
from malcom.data.preprocessing import Preprocessing
from malcom.data.sets import Batch, ImageSet
from malcom.features.inputs import Inputs, SetSource
from malcom.support.errors import MalcomError
from malcom.support.storage import digest
from malcom.video import INSTALL_COMMAND
from malcom.video.files import VIDEO_SUFFIXES
from malcom.video.frames import read_frames


def is_video(path: str) -> bool:
    """Return whether `path` is a file with a video's suffix. A GIF counts as an image."""
    return Path(path).suffix.lower() in VIDEO_SUFFIXES and not is_image_name(path) and os.path.isfile(path)  # noqa: PTH113


class FrameSet(ImageSet):
    """The upright frames of the video `path`. Read them in order and from one thread, as `InOrder` does.

    Where the file is damaged, one more image follows the last good frame, and is skipped with the cause.
    """

    def __init__(self, path: str) -> None:
        if find_spec("av") is None:
            raise MalcomError(f"Reading the video {path} needs PyAV: {INSTALL_COMMAND}")
        self._path, self._readable, self._damage = Path(path), 0, ""
        try:
            for frame in read_frames(self._path, max_side=sys.maxsize):  # A header's count is often wrong.
                self._readable, self._size = self._readable + 1, (frame.shape[0], frame.shape[1])
        except MalcomError as error:
            self._damage = str(error)
        super().__init__(path, self._readable + bool(self._damage))
        self._frames: Iterator[np.ndarray] = iter(())
        self._last = (len(self), np.zeros(0))

    def _frame(self, index: int) -> np.ndarray:
        at, frame = self._last
        if index < at:
            at, self._frames = -1, read_frames(self._path, colour=True, size=self._size)
        for _ in range(at, index):
            if (following := next(self._frames, None)) is None:
                raise MalcomError(f"{self.source} changed while it was read.")
            frame = following
        self._last = index, frame
        return frame

    def _read(self, indices: np.ndarray, preprocessing: Preprocessing) -> Batch:
        readable = indices[indices < self._readable]
        pixels = np.empty((len(readable), *preprocessing.size, preprocessing.channels), np.uint8)
        for target, index in zip(pixels, readable.tolist(), strict=True):
            target[:] = preprocessing.fit_image(self._frame(index))
        return Batch(pixels, readable, [(self._readable, self._damage)] * (len(readable) < len(indices)))

    def _sizes(self, indices: np.ndarray) -> list[tuple[int, int]]:
        return [self._size for index in indices.tolist() if index < self._readable]

    def _hash_images(self) -> str:
        return digest(file_state(self._path)[:3])


class InOrder(SetSource):
    """A source that decodes video frames before it hands their batch to a worker: a video has one cursor.

    `smallest` is given for a detector that judges whole pictures. The frames are then kept at their own size.
    """

    def batches(self, size: int) -> Iterator[Callable[[], Inputs]]:
        for start, load in zip(range(0, self.count, size), super().batches(size), strict=True):
            indices = self.indices[start : start + size]
            if any(isinstance(self._images.owner(index)[0], FrameSet) for index in indices.tolist()):
                yield partial(replace, self._decoded(indices))
            else:
                yield load

    def _decoded(self, indices: np.ndarray) -> Inputs:
        parts, originals = [], {}
        for alone in indices[:, None]:
            parts.append(self._read(alone))
            for index in parts[-1].indices.tolist():
                original = Original.of(self._images, index, self._preprocessing)
                pixels = original.read() if self._smallest else np.zeros((1, 1, 3))  # or only its size counts
                originals[index] = Original.of_pixels(pixels)._replace(size=original.size)
        return Inputs(
            torch.cat([part.images for part in parts]),
            np.concatenate([part.labels for part in parts]),
            np.concatenate([part.indices for part in parts]),
            tuple(message for part in parts for message in part.skipped),
            originals.__getitem__,
        )
