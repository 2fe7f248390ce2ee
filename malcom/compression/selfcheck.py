"""Compares the compiled kernels with plain Python, since a fault in them would show no other sign."""

from functools import cache

import numba
import numpy as np

from malcom.compression.kernel import lzw_length
from malcom.compression.lockstep import LANES, Lockstep
from malcom.compression.lzw import plain_length
from malcom.support.errors import MalcomError


@cache
def check_kernels(length: int, levels: int, lockstep: bool) -> None:
    """Raise `MalcomError` unless the kernels give the plain version's lengths on seeded strings.

    The integer types in a kernel depend on the size of its strings, so each size is checked, once.

    Args:
        length: Symbols in a string.
        levels: Symbols in the alphabet.
        lockstep: Whether to check the kernel for batches too, and not only that for single strings.
    """
    xs, ys = np.random.default_rng(0).integers(0, levels, (2, LANES, length), np.uint8)
    strings = xs, np.hstack([xs, ys]), np.hstack([ys, xs])
    expected = [[plain_length(string, levels) for string in lanes] for lanes in strings]
    agree = lzw_length(xs[0], levels) == expected[0][0]
    if lockstep:
        thresholds = np.tile(np.arange(levels - 1, dtype=np.float32), (LANES, 1))
        maps = xs.astype(np.float32).reshape(1, LANES, 1, length)
        agree &= Lockstep(thresholds, np.arange(length), ys).lengths(maps)[:, 0].tolist() == expected
    if not agree:
        raise MalcomError(
            f"The compiled LZW kernel gives wrong lengths with numpy {np.__version__} and Numba "
            f"{numba.__version__}. Install other versions: pip install --upgrade numpy numba"
        )
