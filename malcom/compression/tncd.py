"""Compression distances between two strings.

tNCD(x, y) = max(C(x|y), C(y|x)) / max(C(x), C(y)), with C(x|y) = C(yx) − C(y).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from malcom.compression.kernel import lzw_length
from malcom.compression.symbols import Symbols, as_symbols
from malcom.support.errors import MalcomError


class Lengths(NamedTuple):
    """LZW lengths of x, of y, of x followed by y, and of y followed by x."""

    c_x: int
    c_y: int
    c_xy: int
    c_yx: int


def pair_lengths(x: Symbols, y: Symbols, levels: int = 4) -> Lengths:
    first, second = as_symbols(x, levels), as_symbols(y, levels)
    strings = first, second, np.concatenate([first, second]), np.concatenate([second, first])
    return Lengths(*(lzw_length(string, levels) for string in strings))


def tncd(x: Symbols, y: Symbols, levels: int = 4) -> float:
    """The tNCD of two strings. With LZW, tNCD(x, x) is above 0 and the value can pass 1."""
    lengths = pair_lengths(x, y, levels)
    if lengths.c_xy == 0:
        raise MalcomError("The tNCD of two empty strings is not defined.")
    return float(tncd_from_lengths(*lengths))


def tncd_from_lengths(c_x: ArrayLike, c_y: ArrayLike, c_xy: ArrayLike, c_yx: ArrayLike) -> np.ndarray:
    """tNCD in float64; the four arrays broadcast."""
    x_given_y = np.subtract(c_yx, c_y, dtype=np.float64)
    y_given_x = np.subtract(c_xy, c_x, dtype=np.float64)
    return np.maximum(x_given_y, y_given_x) / np.maximum(c_x, c_y)


def ncd_from_lengths(c_x: ArrayLike, c_y: ArrayLike, c_xy: ArrayLike, c_yx: ArrayLike) -> np.ndarray:
    """The textbook NCD, (min(C(xy), C(yx)) − min(C(x), C(y))) / max(C(x), C(y)), in float64."""
    extra = np.subtract(np.minimum(c_xy, c_yx), np.minimum(c_x, c_y), dtype=np.float64)
    return extra / np.maximum(c_x, c_y)
