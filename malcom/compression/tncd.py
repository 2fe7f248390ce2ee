"""Compression distances between two strings.

tNCD(x, y) = max(C(x|y), C(y|x)) / max(C(x), C(y)), with C(x|y) = C(yx) − C(y).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from malcom.compression.symbols import Symbols, as_symbols
from malcom.support.errors import MalcomError


class Lengths(NamedTuple):
    """LZW lengths of x, of y, of x followed by y, and of y followed by x."""

    c_x: int
    c_y: int
    c_xy: int
    c_yx: int


def pair_lengths(x: Symbols, y: Symbols, levels: int = 4) -> Lengths:
    """Return the LZW lengths of the strings `x`, `y`, xy and yx, from an alphabet of `levels`."""
    from malcom.compression.kernel import lzw_length  # Numba is slow to import

    first, second = as_symbols(x, levels), as_symbols(y, levels)
    strings = first, second, np.concatenate([first, second]), np.concatenate([second, first])
    return Lengths(*(lzw_length(string, levels) for string in strings))


def tncd(x: Symbols, y: Symbols, levels: int = 4) -> float:
    """Compute the compression distance max(C(yx) − C(y), C(xy) − C(x)) / max(C(x), C(y)).

    C is the LZW length. With LZW, tNCD(x, x) is above 0 and the value can pass 1.

    Args:
        x: a string of symbols, in any form that `lzw_length` takes.
        y: another, of any length. The two may not both be empty.
        levels: the size of their alphabet.

    Returns:
        The distance, which is lower the more patterns the strings share.

    Example:
        >>> tncd("0000000000", "0000000000")
        0.5
        >>> tncd("0000000000", "1111111111")
        1.0
    """
    lengths = pair_lengths(x, y, levels)
    if lengths.c_xy == 0:
        raise MalcomError("The tNCD of two empty strings is not defined.")
    return float(tncd_from_lengths(*lengths))


def tncd_from_lengths(c_x: ArrayLike, c_y: ArrayLike, c_xy: ArrayLike, c_yx: ArrayLike) -> np.ndarray:
    """Return the tNCD, in float64, of the lengths `c_x`, `c_y`, `c_xy` and `c_yx`, which broadcast."""
    x_given_y = np.subtract(c_yx, c_y, dtype=np.float64)
    y_given_x = np.subtract(c_xy, c_x, dtype=np.float64)
    return np.maximum(x_given_y, y_given_x) / np.maximum(c_x, c_y)


def ncd_from_lengths(c_x: ArrayLike, c_y: ArrayLike, c_xy: ArrayLike, c_yx: ArrayLike) -> np.ndarray:
    """Return the textbook NCD, (min(c_xy, c_yx) − min(c_x, c_y)) / max(c_x, c_y), in float64."""
    extra = np.subtract(np.minimum(c_xy, c_yx), np.minimum(c_x, c_y), dtype=np.float64)
    return extra / np.maximum(c_x, c_y)
