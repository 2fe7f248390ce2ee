"""Orders in which the cells of a map are read.

The Hilbert scan generalises to any rectangle by cutting it into two or three smaller ones, an idea
of Jakub Červený's ("gilbert"). On a square whose side is a power of two it is Hilbert's own curve.
"""

from functools import cache
from numbers import Integral

import numpy as np

from malcom.support.errors import MalcomError

SCANS = ("hilbert", "row", "column")
MAX_CELLS = 1 << 26


def hilbert_order(height: int, width: int) -> np.ndarray:
    """List the cells of a map in the order of the generalised Hilbert curve.

    It starts at 0 and visits each cell once. Every step goes to a neighbour, at most one diagonally.

    Args:
        height: the map's number of rows.
        width: its number of columns.

    Returns:
        Flat row-major indices, int64 (height * width,). `map.ravel()[order]` scans a map.

    Example:
        >>> order = hilbert_order(4, 4)
        >>> order.argsort().reshape(4, 4)  # the step at which each cell is read
        array([[ 0,  1, 14, 15],
               [ 3,  2, 13, 12],
               [ 4,  7,  8, 11],
               [ 5,  6,  9, 10]])
    """
    return scan_order(height, width, "hilbert")


def scan_order(height: int, width: int, scan: str = "hilbert") -> np.ndarray:
    """Return flat row-major indices, int64 (height * width,), in the order `scan`: one of `SCANS`."""
    if not all(isinstance(side, Integral) and side >= 1 for side in (height, width)):
        raise MalcomError(f"A map's sides must be whole numbers from 1 up, not {height!r} and {width!r}.")
    height, width = int(height), int(width)
    if height * width > MAX_CELLS:
        raise MalcomError(
            f"A map of {height}×{width} is too large to scan: the limit is {MAX_CELLS:,} cells."
        )
    if scan == "hilbert":
        return _hilbert(height, width)
    if scan not in SCANS:
        raise MalcomError(f"Unknown scan {scan!r}: choose from {', '.join(SCANS)}.")
    cells = np.arange(height * width, dtype=np.int64)
    return cells if scan == "row" else cells.reshape(height, width).T.ravel()


def _hilbert(height: int, width: int) -> np.ndarray:
    # The pieces come in few shapes, so each is worked out once.
    @cache
    def path(length: int, breadth: int, along: int, across: int) -> np.ndarray:
        """Offsets from one corner of a piece to the next corner along its length.

        `along` and `across` are what one step in each direction adds to a flat index.
        """
        if breadth == 1:
            return np.arange(length, dtype=np.int64) * along
        if length == 1:
            return np.arange(breadth, dtype=np.int64) * across
        if 2 * length > 3 * breadth:
            first = _even_half(length)
            rest = path(length - first, breadth, along, across)
            return np.concatenate([path(first, breadth, along, across), first * along + rest])
        # A U: out through one near quarter, along the far half, and back through the other quarter.
        near, left = _even_half(breadth), length // 2
        out = path(near, left, across, along)
        over = near * across + path(length, breadth - near, along, across)
        back = (near - 1) * across + (length - 1) * along + path(near, length - left, -across, -along)
        return np.concatenate([out, over, back])

    order = path(width, height, 1, width) if width >= height else path(height, width, width, 1)
    path.cache_clear()
    return order


def _even_half(side: int) -> int:
    """About half of a side. A piece of even length can be crossed with no diagonal step."""
    half = side // 2
    return half + half % 2 if side > 2 else half
