"""Turn one layer's feature maps into compressed lengths.

The kernels are imported on first use: Numba is slow to import, and a cached table needs none.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property

import numpy as np

from malcom.compression.compressors import LZW, Compressor, measure
from malcom.compression.hilbert import scan_order
from malcom.compression.quantizer import quantize
from malcom.compression.symbols import as_symbols, check_levels
from malcom.support.errors import MalcomError

# Huge maps with a wide alphabet would need gigabytes of trie; past this, strings go one at a time.
MAX_TRIE_SLOTS = 1 << 24


class LayerCoder:
    """Scans, quantizes and compresses a layer's maps against a reference. Threads may share one.

    `thresholds` is (C, levels − 1); `reference` is (C, height * width) symbols in scan order.
    """

    def __init__(
        self,
        thresholds: np.ndarray,
        reference: np.ndarray,
        height: int,
        width: int,
        scan: str = "hilbert",
        compressor: Compressor = LZW,
    ) -> None:
        self.compressor = compressor
        self.order = scan_order(height, width, scan)
        self.height, self.width, self.scan = int(height), int(width), scan
        self.thresholds = np.array(thresholds, np.float32, order="C")
        if self.thresholds.ndim != 2 or not self.thresholds.size:
            raise MalcomError(f"Thresholds must be (channels, levels − 1), not {self.thresholds.shape}.")
        self.channels = len(self.thresholds)
        self.levels = check_levels(self.thresholds.shape[1] + 1)
        shape = (self.channels, self.order.size)
        if np.shape(reference) != shape:
            raise MalcomError(f"The reference must be symbols of shape {shape}, not {np.shape(reference)}.")
        self.reference = as_symbols(np.ravel(reference), self.levels).reshape(shape)

    @cached_property
    def fits_flat_trie(self) -> bool:
        """Whether the kernel for batches serves: it does only LZW, and needs room for the strings."""
        if self.compressor != LZW:
            return False
        from malcom.compression.lockstep import LANES, plane_size

        return LANES * self.levels * plane_size(self.order.size, self.levels) <= MAX_TRIE_SLOTS

    @cached_property
    def _lockstep(self) -> Callable[[np.ndarray], np.ndarray]:
        from malcom.compression.lockstep import Lockstep

        return Lockstep(self.thresholds, self.order, self.reference).lengths

    @cached_property
    def c_y(self) -> np.ndarray:
        """The reference's lengths, int32 (C,)."""
        return np.array(
            list(map(measure(self.compressor, self.levels), map(np.ndarray.tobytes, self.reference))),
            np.int32,
        )

    def symbols(self, maps: np.ndarray) -> np.ndarray:
        """The strings, uint8 (N, C, H * W) in scan order, of maps (N, C, H, W)."""
        maps = self._checked(maps)
        cells = maps.reshape(len(maps), self.channels, self.order.size)
        return quantize(cells, self.thresholds).take(self.order, axis=2)

    def lengths(self, maps: np.ndarray, threads: int = 1) -> np.ndarray:
        """Return C(x), C(xy) and C(yx), int32 (3, N, C), of `maps` (N, C, H, W).

        The images are divided among `threads` threads. Maps that are channels-last in memory are fastest.
        """
        from malcom.compression.selfcheck import check_kernels

        maps = self._checked(maps)
        if not len(maps):
            return np.empty((3, 0, self.channels), np.int32)
        if self.compressor == LZW:
            check_kernels(self.order.size, self.levels, self.fits_flat_trie)
        work = self._lockstep if self.fits_flat_trie else self._one_by_one
        share = -(-len(maps) // max(1, threads))
        others = range(share, len(maps), share)
        jobs = [_pool(os.getpid()).submit(work, maps[first : first + share]) for first in others]
        return np.concatenate([work(maps[:share]), *(job.result() for job in jobs)], axis=1)

    def _one_by_one(self, maps: np.ndarray) -> np.ndarray:
        lengths = np.empty((3, len(maps), self.channels), np.int32)
        length = measure(self.compressor, self.levels)
        references = [string.tobytes() for string in self.reference]
        for image, strings in enumerate(self.symbols(maps)):
            both = zip(map(np.ndarray.tobytes, strings), references, strict=True)
            lengths[:, image].T[:] = [(length(x), length(x + y), length(y + x)) for x, y in both]
        return lengths

    def _checked(self, maps: np.ndarray) -> np.ndarray:
        maps = np.asarray(maps, np.float32)
        self.check_shape(maps.shape)
        return maps

    def check_shape(self, shape: tuple[int, ...]) -> None:
        """Raise `MalcomError` unless `shape` is (N, C, H, W) with this layer's C, H and W."""
        if tuple(shape[1:]) != (self.channels, self.height, self.width):
            raise MalcomError(
                f"Expected feature maps of shape (N, {self.channels}, {self.height}, {self.width}), "
                f"not {tuple(shape)}."
            )


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """Starting threads for each batch would cost much of the gain. A forked process needs its own."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="malcom-lzw")
