"""Corrupt an image by degrees. Lengths are shares of its shorter side, so they suit any size."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from PIL import Image

from malcom.data.preprocessing import INTERPOLATIONS
from malcom.support.errors import MalcomError


@dataclass(frozen=True)
class Corruption:
    """A way to corrupt an image, at several strengths."""

    title: str
    unit: str
    strengths: tuple[float, ...]
    """Rising; the first changes nothing."""
    severities: tuple[float, ...]
    """The strengths of the generated sets of severity 1 to 5."""
    apply: Callable[[np.ndarray, float, np.random.Generator], np.ndarray] = field(repr=False, compare=False)


def corrupt(pixels: np.ndarray, kind: str, strength: float, seed: int = 0) -> np.ndarray:
    """Return a corrupted copy of `pixels` (H, W, C), of the same shape and type.

    `kind` is a key of `CORRUPTIONS`, `strength` is in that kind's unit, and `seed` fixes what is random.
    """
    if kind not in CORRUPTIONS:
        raise MalcomError(f"There is no corruption {kind!r}. Choose from {', '.join(CORRUPTIONS)}.")
    corruption = CORRUPTIONS[kind]
    least, most = corruption.strengths[0], corruption.strengths[-1]
    if not least <= strength <= most:
        raise MalcomError(f"The strength of {kind} must be from {least} to {most}, not {strength}.")
    if strength == least:
        return pixels.copy()
    return as_pixels(corruption.apply(pixels, strength, np.random.default_rng(seed)), pixels.dtype)


def as_pixels(values: np.ndarray, dtype: np.dtype | type) -> np.ndarray:
    """Return `values` clipped to 0..255, as `dtype`. For uint8 they are rounded."""
    clipped = values.clip(0, 255)
    rounds = dtype == np.uint8 and values.dtype.kind == "f"
    return np.ascontiguousarray(np.rint(clipped) if rounds else clipped, dtype)


def blur(pixels: np.ndarray, percent: float, rng: np.random.Generator | None = None) -> np.ndarray:
    """Return `pixels` (..., H, W, C) under a Gaussian blur, as float32.

    Its standard deviation is `percent` of the shorter side. `rng` is unused: every corruption takes one.
    """
    from scipy.ndimage import gaussian_filter

    sigma = percent / 100 * min(pixels.shape[-3:-1])
    return gaussian_filter(pixels.astype(np.float32), sigma, axes=(-3, -2), mode="reflect")


def shuffle_tiles(pixels: np.ndarray, per_side: float, rng: np.random.Generator) -> np.ndarray:
    """Return a copy of `pixels` (H, W, C) whose tiles, `per_side` to a side, are shuffled by `rng`.

    A margin that fills no tile stays in place.
    """
    rows, columns = (min(int(per_side), side) for side in pixels.shape[:2])
    height, width = pixels.shape[0] // rows, pixels.shape[1] // columns
    top, left = pixels.shape[0] % rows // 2, pixels.shape[1] % columns // 2
    grid = np.s_[top : top + rows * height, left : left + columns * width]
    tiles = pixels[grid].reshape(rows, height, columns, width, -1).swapaxes(1, 2)
    order = rng.permutation(rows * columns)
    if (np.diff(order) == 1).all():
        order = order[::-1]
    moved = tiles[order // columns, order % columns].reshape(tiles.shape)
    shuffled = pixels.copy()
    shuffled[grid] = moved.swapaxes(1, 2).reshape(rows * height, columns * width, -1)
    return shuffled


def _add_noise(pixels: np.ndarray, percent: float, rng: np.random.Generator) -> np.ndarray:
    return pixels + rng.standard_normal(pixels.shape, np.float32) * (255 * percent / 100)


def _compress(pixels: np.ndarray, loss: float, rng: np.random.Generator) -> np.ndarray:
    levels = as_pixels(pixels, np.uint8)
    file = io.BytesIO()
    Image.fromarray(levels if levels.shape[2] == 3 else levels[..., 0]).save(
        file, "JPEG", quality=100 - int(loss)
    )
    return np.asarray(Image.open(file)).reshape(pixels.shape)


def _rotate(pixels: np.ndarray, degrees: float, rng: np.random.Generator) -> np.ndarray:
    from scipy.ndimage import rotate

    # Mirrored corners: black ones would be an oddity of their own.
    return rotate(pixels.astype(np.float32), degrees, reshape=False, order=1, mode="reflect")


def _shrink_and_enlarge(
    method: str, pixels: np.ndarray, factor: float, rng: np.random.Generator
) -> np.ndarray:
    height, width = pixels.shape[:2]
    small = (max(1, round(width / factor)), max(1, round(height / factor)))
    resample = INTERPOLATIONS[method]
    planes = [Image.fromarray(plane) for plane in np.moveaxis(pixels.astype(np.float32), -1, 0)]
    resized = [plane.resize(small, resample).resize((width, height), resample) for plane in planes]
    return np.stack([np.asarray(plane) for plane in resized], axis=-1)


CORRUPTIONS = {
    "blur": Corruption(
        "Blur", "σ, % of the side", (0, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10), (1.25, 1.75, 2.5, 3.5, 5), blur
    ),
    "noise": Corruption(
        "Noise", "σ, % of white", (0, 1, 2, 3, 5, 7, 10, 15, 20, 30, 50), (2, 4, 7, 12, 20), _add_noise
    ),
    "jpeg": Corruption(
        "JPEG", "100 − quality", (0, 5, 10, 20, 35, 50, 65, 80, 90, 95, 99), (25, 50, 75, 88, 95), _compress
    ),
    "rotate": Corruption(
        "Rotate", "degrees", (0, 5, 10, 20, 30, 45, 60, 90, 120, 150, 180), (10, 20, 30, 45, 60), _rotate
    ),
    "shuffled-tiles": Corruption(
        "Shuffle tiles", "tiles a side", (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14), (2, 3, 4, 6, 8), shuffle_tiles
    ),
} | {
    f"resize-{method}": Corruption(
        f"Resize, {method}",
        "times smaller",
        (1, 1.1, 1.2, 1.35, 1.5, 1.75, 2, 2.5, 3, 4, 6),
        (1.25, 1.6, 2, 3, 5),
        partial(_shrink_and_enlarge, method),
    )
    for method in ("nearest", "bilinear", "bicubic")
}
