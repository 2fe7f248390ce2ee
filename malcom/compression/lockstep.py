"""The CPU kernel: C(x), C(xy) and C(yx) for every channel of a batch, at about two cycles a step.

A step of LZW waits for the one before, so a single string leaves a core mostly idle. Four
neighbouring channels, the lanes, are therefore walked side by side, and a step is cut to one add, one
load, one compare and one store, with no branch:

- The trie is flat, with a plane for each lane and symbol: a child is at `trie[plane's start + node]`.
- A string holds its symbols as those starts, so nothing is multiplied. A 0 ends it.
- A slot with no child holds the node of its own symbol, which is where the next phrase begins. So
  whatever the slot holds is the next node.
- Single symbols are the nodes just below `_FIRST_ENTRY`, so "no child" is a compare with a constant.

Indices are unsigned, which spares Numba's test for negative ones. Nothing here checks bounds: the
only entry is `Lockstep.lengths`, and no value in a map can make a symbol outside the alphabet.
"""

import numpy as np
from numba import njit, uint64

from malcom.compression.jit import compiled
from malcom.compression.kernel import most_nodes
from malcom.compression.symbols import MAX_LEVELS

LANES = 4
_FIRST_ENTRY = MAX_LEVELS
_CHUNK = 32  # planes are reset in whole chunks of slots, which keeps that loop in vector registers
_TILE = 512  # cells quantized in one run of the vector loop, where the map has that many

Index = np.uint64
Lanes = tuple[Index, Index, Index, Index]


def plane_size(length: int, levels: int) -> int:
    """The slots in one plane of a trie for two strings of `length` symbols from `levels` values."""
    return -(-most_nodes(2 * length, levels) // _CHUNK) * _CHUNK


class Lockstep:
    """A layer's thresholds (C, levels − 1), scan order (L,) and reference (C, L), laid out for the kernel."""

    def __init__(self, thresholds: np.ndarray, order: np.ndarray, reference: np.ndarray) -> None:
        self._channels, length = reference.shape
        self._levels = thresholds.shape[1] + 1
        self._order = order.astype(np.uint32)
        spare_lanes = -self._channels % LANES
        self._padded = self._channels + spare_lanes

        plane = plane_size(length, self._levels)
        self._slots = LANES * self._levels * plane
        start_type = np.uint16 if self._slots <= 1 << 16 else np.uint32
        self._plane = start_type(plane)
        lane_starts = 1 + np.arange(self._padded) % LANES * self._levels * plane

        positions = 1
        while positions * self._padded < _TILE and length % (2 * positions) == 0:
            positions *= 2
        self._lane_starts = np.tile(lane_starts, positions).astype(start_type)
        # No value is above an infinite threshold: these fill the spare lanes and the first pass of three.
        padding = (0, spare_lanes), (0, max(0, 4 - self._levels))
        self._thresholds = np.tile(np.pad(thresholds, padding, constant_values=np.inf).T, positions).copy()

        # The array is widened, not the factor: numpy 1 keeps uint8 when a scalar's value fits in it.
        starts = np.pad(reference.astype(np.int64), ((0, spare_lanes), (0, 0))) * plane + lane_starts[:, None]
        self._references = np.zeros((self._padded // LANES, length + 1, LANES), start_type)
        self._references[:, :-1] = starts.reshape(-1, LANES, length).transpose(0, 2, 1)

    def lengths(self, maps: np.ndarray) -> np.ndarray:
        """C(x), C(xy) and C(yx), int32 (3, N, C), of float32 maps (N, C, H, W), N ≥ 1."""
        count, groups, length = len(maps), len(self._references), self._order.size
        values = np.require(maps.transpose(0, 2, 3, 1), requirements=["C", "A", "W"])
        values = values.reshape(count, length, -1)
        padded = np.zeros((length, self._padded), np.float32)
        cells = np.empty(padded.size, self._references.dtype).reshape(-1, self._lane_starts.size)
        strings = np.empty((groups, count, length + 1, LANES), cells.dtype)
        strings[:, :, -1] = 0
        # Seen as 64-bit words, the four lanes of a cell move together.
        cell_words = cells.reshape(length, groups, LANES).view(np.uint64)
        quantizer = self._thresholds, self._lane_starts, self._plane
        _scan(values, padded, *quantizer, self._order, cells, cell_words, strings.view(np.uint64))

        trie, saved = np.empty((2, _FIRST_ENTRY + 1 + self._slots), np.uint32)
        lengths = np.empty((3, count, self._padded), np.int32)
        xs, ys = strings.reshape(groups, count, -1), self._references.reshape(groups, -1)
        _compress(xs, ys, self._levels, int(self._plane), trie, saved, lengths)
        return lengths[:, :, : self._channels]


@compiled
def _scan(
    values: np.ndarray,
    padded: np.ndarray,
    thresholds: np.ndarray,
    lane_starts: np.ndarray,
    plane: int,
    order: np.ndarray,
    cells: np.ndarray,
    cell_words: np.ndarray,
    string_words: np.ndarray,
) -> None:
    """Quantize each image in memory order into `cells`, then deal them out to strings in scan order."""
    for image in range(values.shape[0]):
        source = values[image]
        if source.shape[1] < padded.shape[1]:
            for cell in range(source.shape[0]):
                for channel in range(source.shape[1]):
                    padded[cell, channel] = source[cell, channel]
            source = padded
        tiles = source.reshape(cells.shape)
        for tile in range(tiles.shape[0]):
            for i in range(tiles.shape[1]):
                value = tiles[tile, i]
                symbol = (value > thresholds[0, i]) + (value > thresholds[1, i]) + (value > thresholds[2, i])
                cells[tile, i] = lane_starts[i] + symbol * plane
            for further in range(thresholds.shape[0] - 3):
                for i in range(tiles.shape[1]):
                    cells[tile, i] += (tiles[tile, i] > thresholds[further + 3, i]) * plane
        for group in range(cell_words.shape[1]):
            for word in range(cell_words.shape[2]):
                for position in range(order.size):
                    string_words[group, image, position, word] = cell_words[order[position], group, word]


@compiled
def _compress(
    xs: np.ndarray,
    ys: np.ndarray,
    levels: int,
    plane: int,
    trie: np.ndarray,
    saved: np.ndarray,
    lengths: np.ndarray,
) -> None:
    """Four steps a symbol: x, on through y, then x again from a copy of y's trie, which `saved` keeps."""
    no_entries = (uint64(_FIRST_ENTRY), uint64(_FIRST_ENTRY), uint64(_FIRST_ENTRY), uint64(_FIRST_ENTRY))
    _clear(trie, levels, plane, plane)
    _clear(saved, levels, plane, plane)
    for group in range(xs.shape[0]):
        y = ys[group]
        y_end, y_free = _walk(saved, y, uint64(LANES), _first_nodes(y, levels, plane), no_entries)
        y_used = _used(y_free, levels)
        for image in range(xs.shape[1]):
            x = xs[group, image]
            x_end, x_free = _walk(trie, x, uint64(LANES), _first_nodes(x, levels, plane), no_entries)
            _, xy_free = _walk(trie, y, uint64(0), x_end, x_free)
            _restore(trie, saved, levels, plane, max(y_used, _used(xy_free, levels)))
            _, yx_free = _walk(trie, x, uint64(0), y_end, y_free)
            _clear(trie, levels, plane, _used(yx_free, levels))
            for lane in range(LANES):
                # Every code but the last makes one entry.
                for which, free in enumerate((x_free, xy_free, yx_free)):
                    lengths[which, image, group * LANES + lane] = free[lane] - uint64(_FIRST_ENTRY - 1)
        _clear(saved, levels, plane, y_used)


@njit
def _walk(trie: np.ndarray, string: np.ndarray, at: Index, nodes: Lanes, free: Lanes) -> tuple[Lanes, Lanes]:
    """From each lane's open phrase and next free node, through `string[at:]`; returns the same two."""
    a, b, c, d = nodes
    free_a, free_b, free_c, free_d = free
    # A counted loop would be unrolled, and then its eight variables no longer stay in registers.
    while string[at]:
        a, free_a = _step(trie, a, free_a, string[at])
        b, free_b = _step(trie, b, free_b, string[at + uint64(1)])
        c, free_c = _step(trie, c, free_c, string[at + uint64(2)])
        d, free_d = _step(trie, d, free_d, string[at + uint64(3)])
        at += uint64(LANES)
    return (a, b, c, d), (free_a, free_b, free_c, free_d)


@njit(forceinline=True)
def _step(trie: np.ndarray, node: Index, free: Index, start: int) -> tuple[Index, Index]:
    slot = node + uint64(start)
    found = uint64(trie[slot])
    is_new = found < uint64(_FIRST_ENTRY)
    trie[slot] = free if is_new else found
    return found, free + uint64(is_new)


@njit
def _first_nodes(string: np.ndarray, levels: int, plane: int) -> Lanes:
    """The node of each lane's first symbol. Lane k's planes are numbered from k * levels."""
    return (
        uint64(_FIRST_ENTRY - levels + string[0] // plane),
        uint64(_FIRST_ENTRY - 2 * levels + string[1] // plane),
        uint64(_FIRST_ENTRY - 3 * levels + string[2] // plane),
        uint64(_FIRST_ENTRY - 4 * levels + string[3] // plane),
    )


@njit
def _used(free: Lanes, levels: int) -> int:
    """How many slots of each plane the fullest lane has used."""
    return (int(np.int64(max(free))) - _FIRST_ENTRY + levels + _CHUNK - 1) // _CHUNK * _CHUNK


@njit
def _clear(trie: np.ndarray, levels: int, plane: int, used: int) -> None:
    lowest = _FIRST_ENTRY - levels
    for lane in range(LANES):
        for symbol in range(levels):
            first = uint64(1 + (lane * levels + symbol) * plane + lowest)
            for slot in range(first, first + uint64(used)):
                trie[slot] = lowest + symbol


@njit
def _restore(trie: np.ndarray, saved: np.ndarray, levels: int, plane: int, used: int) -> None:
    for index in range(LANES * levels):
        first = uint64(1 + index * plane + _FIRST_ENTRY - levels)
        for slot in range(first, first + uint64(used)):
            trie[slot] = saved[slot]
