"""How the kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function` as a Numba kernel that releases the GIL and is cached on disk if possible.

    Never `parallel=True`: such a kernel aborts the process when two threads call it.
    """
    try:
        return numba.njit(nogil=True, cache=True)(function)
    except RuntimeError:
        # Numba could write neither beside the source nor in the user's cache folder.
        return numba.njit(nogil=True)(function)
