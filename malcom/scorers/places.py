"""Grids of values over an image, brought from one size to another."""

from collections.abc import Sequence

import numpy as np
import scipy  # its parts are imported on first use

BLUR_SHARE = 1 / 56
"""A heat map's blur, as a share of the image's shorter side: a deviation of 4 pixels at 224."""


def enlarge(grids: np.ndarray, size: Sequence[int], blur: float = 0) -> np.ndarray:
    """Return `grids` (N, h, w) at `size` (H, W): bilinearly, then blurred by a deviation of `blur` cells."""
    rows, columns = (
        _weights(old, new, blur).astype(grids.dtype) for old, new in zip(grids.shape[1:], size, strict=True)
    )
    return rows.T @ grids @ columns


def heat_maps(grids: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Return a scorer's `grids` (N, h, w) as smooth float32 maps of the images' `size` (H, W)."""
    return enlarge(grids.astype(np.float32), size, BLUR_SHARE * min(size))


def add_up(grids: Sequence[np.ndarray], means: np.ndarray) -> np.ndarray:
    """Return the sum of `grids`, (N, h, w) each, on the finest of them.

    Whatever that lacks of `means` (N,) has no place of its own, and is spread evenly.
    """
    size = max((grid.shape[1:] for grid in grids), key=np.prod)
    total = np.sum([enlarge(grid.astype(np.float64), size) for grid in grids], axis=0)
    return total + (means - total.mean(axis=(1, 2)))[:, None, None]


def rescale(grids: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Return `grids` (N, h, w), each times its `new` / `old` (N,); zeros where `old` is 0."""
    return grids * np.divide(new, old, out=np.zeros(len(grids)), where=old != 0)[:, None, None]


def _weights(old: int, new: int, blur: float) -> np.ndarray:
    """(old, new): how much each old cell gives to each new one. Both steps are linear, and separable."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    weights = np.maximum(1 - np.abs(np.arange(old)[:, None] - centres.clip(0, old - 1)), 0)
    return scipy.ndimage.gaussian_filter1d(weights, blur, axis=1) if blur else weights
