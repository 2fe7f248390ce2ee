"""What counts as a string of symbols."""

from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from malcom.support.errors import MalcomError

MAX_LEVELS = 256

Symbols = ArrayLike | bytes | bytearray | str


def check_levels(levels: int) -> int:
    """Return `levels` as an int. Raise `MalcomError` unless it is a whole number from 2 to 256."""
    if not isinstance(levels, Integral) or not 2 <= levels <= MAX_LEVELS:
        raise MalcomError(f"levels must be a whole number from 2 to {MAX_LEVELS}, not {levels!r}.")
    return int(levels)


def as_symbols(symbols: Symbols, levels: int) -> np.ndarray:
    """Return `symbols` as a new uint8 (L,) array, and refuse any outside 0 to `levels` − 1.

    They may be a list, an array, bytes (a symbol a byte) or digits such as "0123".
    """
    levels = check_levels(levels)
    values = _as_array(symbols)
    if values.ndim != 1:
        found = f"an array of shape {values.shape}" if values.ndim else f"a {type(symbols).__name__}"
        raise MalcomError(f"Symbols must be one flat sequence, not {found}.")
    if values.size and values.dtype.kind not in "iub":
        raise MalcomError(f"Symbols must be integers from 0 to {levels - 1}, not {values.dtype} values.")
    if values.size and (int(values.min()) < 0 or int(values.max()) >= levels):
        wide = values.astype(np.float64)
        position = int(np.argmax((wide < 0) | (wide >= levels)))
        raise MalcomError(
            f"Symbol {values[position]} at position {position} is outside 0 to {levels - 1} "
            f"(levels={levels})."
        )
    return values.astype(np.uint8) if values.size else np.empty(0, np.uint8)


def _as_array(symbols: Symbols) -> np.ndarray:
    if isinstance(symbols, str):
        if rest := symbols.lstrip("0123456789"):
            position = len(symbols) - len(rest)
            raise MalcomError(f"Symbols as text must be digits, but position {position} holds {rest[0]!r}.")
        return np.frombuffer(symbols.encode("ascii"), np.uint8) - ord("0")
    if isinstance(symbols, bytes | bytearray):
        return np.frombuffer(symbols, np.uint8)
    try:
        return np.asarray(symbols)
    except (ValueError, TypeError, RuntimeError) as error:
        raise MalcomError(f"Symbols must be one flat sequence of integers: {error}") from error
