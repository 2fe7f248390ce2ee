"""The compressors that can measure a map's string: four by name, or a user's function."""

import bz2
import uuid
import zlib
from collections.abc import Callable
from functools import partial
from numbers import Real

import numpy as np

from malcom.support.errors import MalcomError

Compressor = str | Callable[[bytes], int]
"""A name in `COMPRESSORS`, or a function from a string, a symbol a byte, to its compressed length."""

LZW = "lzw"
COMPRESSORS = {LZW: "LZW", "lz78": "LZ78", "zlib": "zlib", "bz2": "bz2"}
"""Their titles, by name. The first two count phrases, and the others bytes."""
MAX_LENGTH = 2**31 - 1

_tokens: dict[int, tuple[Compressor, str]] = {}
"""A random name for each function, by its id. The function is kept, so that no other can take its id."""


def check_compressor(compressor: Compressor) -> None:
    """Refuse a `compressor` that is neither one of `COMPRESSORS` nor a function that gives steady lengths."""
    if callable(compressor):
        if trial_lengths(compressor) != trial_lengths(compressor):
            raise MalcomError(f"The compressor {name_of(compressor)} gives two lengths for the same bytes.")
    elif not isinstance(compressor, str) or compressor not in COMPRESSORS:
        raise MalcomError(
            f"compressor must be one of {', '.join(COMPRESSORS)}, or a function from bytes to a length, "
            f"not {compressor!r}."
        )


def require_lzw(compressor: Compressor, view: str) -> None:
    """Refuse any `compressor` but LZW for `view`, which draws LZW's phrases as the source of each length."""
    if compressor != LZW:
        raise MalcomError(
            f"{view} draws the phrases of LZW, but this pair's compressor is {name_of(compressor)}. Use "
            'compressor="lzw". The ablation on the page Compare shows what the others reach.'
        )


def name_of(compressor: Compressor) -> str:
    """Return `compressor` if it is a name, or else the function's name with brackets, as in "lzma_size()"."""
    if isinstance(compressor, str):
        return compressor
    return f"{getattr(compressor, '__name__', type(compressor).__name__)}()"


def measure(compressor: Compressor, levels: int) -> Callable[[bytes], int]:
    """Return the function that gives a string's length under `compressor`, in an alphabet of `levels`."""
    if callable(compressor):
        return partial(_own_length, compressor)
    if compressor in ("zlib", "bz2"):
        return partial(_packed_length, zlib.compress if compressor == "zlib" else bz2.compress)
    from malcom.compression import kernel, lz78  # Numba is slow to import

    return partial(kernel.lzw_length if compressor == LZW else lz78.lz78_length, levels=levels)


def trial_lengths(compressor: Compressor) -> list[int]:
    """Return what `compressor` makes of a few fixed strings; nothing for those that this package defines.

    Builds of zlib differ in their lengths, and a function may read a variable that has changed.
    """
    if compressor in (LZW, "lz78"):
        return []
    noise = np.frombuffer(b"".join(uuid.uuid5(uuid.NAMESPACE_OID, str(i)).bytes for i in range(64)), np.uint8)
    strings = (noise[:size] < ones for size in (64, 1024) for ones in (16, 128))
    return [measure(compressor, 2)(string.tobytes()) for string in strings]


def cache_key(compressor: Compressor) -> tuple[str, list[int]]:
    """Return what tells `compressor` from every other. That of a function holds only in this process."""
    if callable(compressor):
        return _tokens.setdefault(id(compressor), (compressor, uuid.uuid4().hex))[1], trial_lengths(
            compressor
        )
    return compressor, trial_lengths(compressor)


def _packed_length(compress: Callable[[bytes], bytes], string: bytes) -> int:
    return len(compress(string))


def _own_length(function: Callable[[bytes], int], string: bytes) -> int:
    try:
        length = function(string)
    except Exception as error:  # The user's function may raise anything.
        cause = f"{type(error).__name__}: {error}"
        raise MalcomError(
            f"The compressor {name_of(function)} fails on {len(string)} bytes: {cause}"
        ) from error
    if not (isinstance(length, Real) and 1 <= length <= MAX_LENGTH and length == int(length)):
        raise MalcomError(
            f"The compressor {name_of(function)} must return a whole number from 1 to {MAX_LENGTH:,}, such "
            f"as len(zlib.compress(data)), not {length!r:.60}."
        )
    return int(length)
