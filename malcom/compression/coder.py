"""One layer's way from feature maps to LZW lengths."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property

import numpy as np

from malcom.compression.hilbert import scan_order
from malcom.compression.kernel import lzw_length, most_nodes
from malcom.compression.lockstep import LANES, walk_channels
from malcom.compression.quantizer import quantize
from malcom.compression.symbols import as_symbols, check_levels
from malcom.errors import MalcomError


class LayerCoder:
    """Scans, quantizes and compresses a layer's maps against a reference. Threads may share one.

    `thresholds` is (C, levels − 1); `reference` is (C, height * width) symbols in scan order.
    """

    def __init__(
        self, thresholds: np.ndarray, reference: np.ndarray, height: int, width: int, scan: str = "hilbert"
    ) -> None:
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
        padded = np.pad(self.reference, ((0, -self.channels % LANES), (0, 0)), mode="edge")
        self._lanes = (
            padded.reshape(-1, LANES, shape[1]).transpose(0, 2, 1).reshape(-1, LANES * shape[1]).copy()
        )

    @cached_property
    def c_y(self) -> np.ndarray:
        """The reference's LZW lengths, int32 (C,)."""
        return np.array([lzw_length(string, self.levels) for string in self.reference], np.int32)

    def symbols(self, maps: np.ndarray) -> np.ndarray:
        """The strings, uint8 (N, C, H * W) in scan order, of maps (N, C, H, W)."""
        maps = self._checked(maps)
        cells = maps.reshape(len(maps), self.channels, self.order.size)
        return quantize(cells, self.thresholds).take(self.order, axis=2)

    def lengths(self, maps: np.ndarray, threads: int = 1) -> np.ndarray:
        """C(x), C(xy) and C(yx), int32 (3, N, C), of maps (N, C, H, W). Channels-last is fastest."""
        maps = self._checked(maps)
        first, *others = np.array_split(maps, max(1, min(threads, len(maps))))
        jobs = [_pool(os.getpid()).submit(self._lengths, part) for part in others]
        return np.concatenate([self._lengths(first), *(job.result() for job in jobs)], axis=1)

    def _lengths(self, maps: np.ndarray) -> np.ndarray:
        size = self.order.size
        cells = quantize(maps.reshape(len(maps), self.channels, size), self.thresholds)
        nodes = most_nodes(2 * size, self.levels)
        blank = np.tile(
            np.arange(self.levels, dtype=np.uint16 if nodes <= 1 << 16 else np.uint32).repeat(LANES), nodes
        )
        out = np.empty((len(maps), self.channels, 3), np.int32)
        walk_channels(
            cells.reshape(len(maps), self.channels * size),
            self.order.astype(np.uint64),
            size,
            self._lanes,
            self.levels,
            blank,
            blank.copy(),
            blank.copy(),
            np.empty(size * LANES, np.uint8),
            out,
        )
        return out.transpose(2, 0, 1).copy()

    def _checked(self, maps: np.ndarray) -> np.ndarray:
        maps = np.asarray(maps, np.float32)
        self.check_shape(maps.shape)
        return maps

    def check_shape(self, shape: tuple[int, ...]) -> None:
        """Refuse maps that are not (N, C, H, W) of this layer."""
        if tuple(shape[1:]) != (self.channels, self.height, self.width):
            raise MalcomError(
                f"Expected feature maps of shape (N, {self.channels}, {self.height}, {self.width}), "
                f"not {tuple(shape)}."
            )


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """Starting threads for each batch would cost much of the gain. A forked process needs its own."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="malcom-lzw")
