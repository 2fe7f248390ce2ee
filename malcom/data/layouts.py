"""Work out how an array holds its images: the order of its axes, and the value of white."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from malcom.support.errors import MalcomError

CHUNK_BYTES = 1 << 22
# Floats that peak between 1 and this are neither 0..1 nor a believable 0..255.
DIMMEST_PEAK = 20
ROUNDING = 1e-3


def find_layout(shape: tuple[int, ...], source: str) -> str:
    """Return the axes of an array of `shape`: NHWC, NCHW, NHW or HWC. Errors call it `source`."""
    if len(shape) == 3:
        return "HWC" if shape[2] in (1, 3, 4) and shape[1] > 4 else "NHW"
    if len(shape) == 4:
        for counts in ((1, 3), (4,)):
            first, last = shape[1] in counts, shape[3] in counts
            if first and last and shape[1:] != (1, 1, 1):
                raise MalcomError(
                    f"{source} has the shape {shape}: its channels could be the second axis or the last. "
                    "Save these images as image files."
                )
            if first or last:
                return "NHWC" if last else "NCHW"
    raise MalcomError(
        f"{source} has the shape {shape}. Images are N×H×W, N×H×W×C or N×C×H×W, with 1, 3 or 4 channels."
    )


def chunks(images: Any) -> Iterator[tuple[int, np.ndarray]]:
    """Yield (first index, a few megabytes of images) through `images`, an array that may lie on disk."""
    step = max(1, CHUNK_BYTES // (int(np.prod(images.shape[1:])) * images.dtype.itemsize))
    for start in range(0, len(images), step):
        yield start, images[np.arange(start, min(start + step, len(images)))]


def find_values(images: Any, source: str) -> tuple[float, bool]:
    """Return the value of white in the array `images`, and whether all values are whole on a scale to 255.

    NaN and infinity are refused, in the name of `source`. It reads every value unless they are bool or uint8.
    """
    kind = images.dtype.kind
    if kind not in "biuf":
        raise MalcomError(f"{source} holds {images.dtype} values, not numbers.")
    if kind == "b" or images.dtype == np.uint8:
        return 1 if kind == "b" else 255, True
    low, high = np.inf, -np.inf
    for start, chunk in chunks(images):
        if not (finite := np.isfinite(chunk).reshape(len(chunk), -1).all(axis=1)).all():
            raise MalcomError(f"Image {start + int(finite.argmin())} of {source} holds NaN or infinity.")
        low, high = min(low, float(chunk.min())), max(high, float(chunk.max()))
    white = _guess_white(low, high, images.dtype, source)
    if kind != "f":
        return white, True
    slack = max(1e-4, 255 * float(np.finfo(images.dtype).eps))
    levels = (chunk.astype(np.float32) * np.float32(255 / white) for _, chunk in chunks(images))
    return white, all(np.abs(level - np.rint(level)).max() <= slack for level in levels)


def _guess_white(low: float, high: float, dtype: np.dtype, source: str) -> float:
    if low >= -ROUNDING:
        if high <= 1 + ROUNDING:
            return 1
        if high <= 255 * (1 + ROUNDING) and (dtype.kind != "f" or high >= DIMMEST_PEAK):
            return 255
        if dtype.kind == "u" and dtype.itemsize == 2:
            return 65535
    raise MalcomError(
        f"The values of {source} run from {low:.4g} to {high:.4g}, which is neither 0–1 nor 0–255. "
        "Give the images as they were before normalising, in one of these ranges."
    )
