"""The CPU kernel: C(x), C(xy) and C(yx) for every channel of a batch, at two or three cycles a step.

A step of LZW waits for the one before, so a single string leaves a core mostly idle. Four
neighbouring channels, the lanes, are therefore walked side by side, and a step is cut to one add, one
load, one compare and one store, with no branch:

- The trie is flat. A node is the place of its first slot, so a child is at `trie[node + symbol]`.
- A slot with no child holds the node of its own symbol, which is where the next phrase begins. So
  whatever the slot holds is the next node.
- Single symbols are the nodes just below `_FIRST_ENTRY`, so "no child" is a compare with a constant.
- Each lane has its own single symbols, and its own `room` for entries after `_FIRST_ENTRY`.

The reference is walked once. Its trie is then rebuilt for each image from the list of its filled slots.

Indices are unsigned, which spares Numba's test for negative ones. Nothing here checks bounds: the
only entry is `Lockstep.lengths`, and no value in a map can make a symbol outside the alphabet.
"""

import numpy as np
from numba import njit, uint32, uint64

from malcom.compression.jit import compiled
from malcom.compression.kernel import most_nodes
from malcom.compression.symbols import MAX_LEVELS

LANES = 4
_FIRST_ENTRY = LANES * MAX_LEVELS**2
_CHUNK = 32  # slots are reset in whole chunks, which keeps that loop in vector registers
_TILE = 512  # values quantized in one run of the vector loop, where the map has that many

Index = np.uint64
Lanes = tuple[Index, Index, Index, Index]


def plane_size(length: int, levels: int) -> int:
    """The slots that a lane needs for each of its `levels` symbols, for two strings of this `length`."""
    return -(-most_nodes(2 * length, levels) // _CHUNK) * _CHUNK


class Lockstep:
    """A layer's thresholds (C, levels − 1), scan order (L,) and reference (C, L), laid out for the kernel."""

    def __init__(self, thresholds: np.ndarray, order: np.ndarray, reference: np.ndarray) -> None:
        self._channels, length = reference.shape
        levels = thresholds.shape[1] + 1
        self._order = order.astype(np.uint32)
        bits = (levels - 1).bit_length()  # a node has 2 ** bits slots, of which some may be spare
        self._layout = np.uint64(bits), np.uint64(plane_size(length, levels) << bits)
        spare_lanes = -self._channels % LANES
        self._padded = self._channels + spare_lanes

        positions = 1
        while positions * self._channels < _TILE and length % (2 * positions) == 0:
            positions *= 2
        # No value is above an infinite threshold: these fill the first pass of three.
        padding = (0, 0), (0, max(0, 4 - levels))
        self._thresholds = np.tile(np.pad(thresholds, padding, constant_values=np.inf).T, positions).copy()

        lanes = np.pad(reference.astype(np.uint8), ((0, spare_lanes), (0, 0))).reshape(-1, LANES, length)
        ys = np.ascontiguousarray(lanes.transpose(0, 2, 1)).reshape(len(lanes), -1)
        self._reference = ys, *_learn(ys, self._new_trie(), *self._layout)

    def lengths(self, maps: np.ndarray) -> np.ndarray:
        """C(x), C(xy) and C(yx), int32 (3, N, C), of float32 maps (N, C, H, W), N ≥ 1."""
        values = np.require(maps.transpose(0, 2, 3, 1), requirements=["C", "A", "W"])
        tiles = values.reshape(len(maps), -1, self._thresholds.shape[1])
        lengths = np.empty((3, len(maps), self._padded), np.int32)
        _compress(
            tiles, self._thresholds, self._order, *self._reference, self._new_trie(), *self._layout, lengths
        )
        return lengths[:, :, : self._channels]

    def _new_trie(self) -> np.ndarray:
        return np.empty(_FIRST_ENTRY + LANES * int(self._layout[1]), np.uint32)


@compiled
def _learn(ys: np.ndarray, trie: np.ndarray, bits: Index, room: Index) -> tuple[np.ndarray, ...]:
    """Walk the references `ys`. Return each channel's open phrase, where its entries end, and their slots."""
    phrases, ends = np.empty((len(ys), LANES), np.uint64), np.zeros(len(ys) * LANES + 1, np.uint64)
    slots = np.empty(ys.size, np.uint32)
    empty, used = _no_entries(room), _all_entries(room)
    for group in range(len(ys)):
        _clear(trie, used, bits, room)
        nodes, used = _walk(trie, ys[group], uint64(LANES), _first_nodes(ys[group], bits), empty, bits)
        for lane in range(LANES):
            start = ends[group * LANES + lane]
            phrases[group, lane] = nodes[lane]
            ends[group * LANES + lane + 1] = start + ((used[lane] - empty[lane]) >> bits)
            for first, last in ((_root(lane, bits), _root(lane + 1, bits)), (empty[lane], used[lane])):
                for slot in range(first, last):
                    if trie[slot] >= _FIRST_ENTRY:
                        slots[start + ((trie[slot] - empty[lane]) >> bits)] = slot
    return phrases, ends, slots[: ends[-1]].copy()


@compiled
def _compress(
    tiles: np.ndarray,
    thresholds: np.ndarray,
    order: np.ndarray,
    ys: np.ndarray,
    phrases: np.ndarray,
    ends: np.ndarray,
    slots: np.ndarray,
    trie: np.ndarray,
    bits: Index,
    room: Index,
    lengths: np.ndarray,
) -> None:
    """Four steps a symbol: x, on through y, then x again from y's trie, which `_learn` described."""
    channels = uint64(tiles[0].size // order.size)
    symbols = np.zeros(tiles[0].size + LANES, np.uint8)
    x = np.empty(ys.shape[1], np.uint8)
    empty = _no_entries(room)
    yx = _all_entries(room)  # a new trie holds anything
    for image in range(len(tiles)):
        _quantize(tiles[image], thresholds, symbols)
        for group in range(len(ys)):
            _scan(symbols[group * LANES :], order, channels, x)
            _clear(trie, yx, bits, room)
            nodes, alone = _walk(trie, x, uint64(LANES), _first_nodes(x, bits), empty, bits)
            _, xy = _walk(trie, ys[group], uint64(0), nodes, alone, bits)
            _clear(trie, xy, bits, room)
            own = ends[group * LANES :]
            free = (
                _refill(trie, slots[own[0] : own[1]], empty[0], bits),
                _refill(trie, slots[own[1] : own[2]], empty[1], bits),
                _refill(trie, slots[own[2] : own[3]], empty[2], bits),
                _refill(trie, slots[own[3] : own[4]], empty[3], bits),
            )
            nodes = phrases[group, 0], phrases[group, 1], phrases[group, 2], phrases[group, 3]
            _, yx = _walk(trie, x, uint64(0), nodes, free, bits)
            for lane in range(LANES):
                # Every code but the last makes one entry.
                for which, used in enumerate((alone, xy, yx)):
                    entries = (used[lane] - empty[lane]) >> bits
                    lengths[which, image, group * LANES + lane] = entries + uint64(1)


@njit
def _quantize(tiles: np.ndarray, thresholds: np.ndarray, symbols: np.ndarray) -> None:
    """Write the symbol of each value in `tiles`, in the order of memory."""
    width = tiles.shape[1]
    for tile in range(len(tiles)):
        values, cells = tiles[tile], symbols[tile * width : (tile + 1) * width]
        for i in range(width):
            value = values[i]
            cells[i] = (value > thresholds[0, i]) + (value > thresholds[1, i]) + (value > thresholds[2, i])
        for further in range(len(thresholds) - 3):
            for i in range(width):
                cells[i] += values[i] > thresholds[further + 3, i]


@njit
def _scan(symbols: np.ndarray, order: np.ndarray, channels: Index, string: np.ndarray) -> None:
    """Read the first four channels of `symbols` in scan order. Spare lanes read the next cell's."""
    words = string.view(np.uint32)
    for position in range(order.size):
        at = uint64(order[position]) * channels
        # Written thus, the four bytes move as one.
        low = symbols[at] | uint32(symbols[at + uint64(1)]) << 8
        words[position] = low | uint32(symbols[at + uint64(2)]) << 16 | uint32(symbols[at + uint64(3)]) << 24


@njit
def _walk(
    trie: np.ndarray, string: np.ndarray, at: Index, nodes: Lanes, free: Lanes, bits: Index
) -> tuple[Lanes, Lanes]:
    """From each lane's open phrase and next free node, through `string[at:]`; returns the same two."""
    a, b, c, d = nodes
    free_a, free_b, free_c, free_d = free
    size = uint64(1) << bits
    while at < uint64(string.size):
        a, free_a = _step(trie, a, free_a, string[at], size)
        b, free_b = _step(trie, b, free_b, string[at + uint64(1)], size)
        c, free_c = _step(trie, c, free_c, string[at + uint64(2)], size)
        d, free_d = _step(trie, d, free_d, string[at + uint64(3)], size)
        at += uint64(LANES)
    return (a, b, c, d), (free_a, free_b, free_c, free_d)


@njit(forceinline=True)
def _step(trie: np.ndarray, node: Index, free: Index, symbol: int, size: Index) -> tuple[Index, Index]:
    slot = node + uint64(symbol)
    found = uint64(trie[slot])
    is_new = found < uint64(_FIRST_ENTRY)
    trie[slot] = free if is_new else found
    return found, free + size * uint64(is_new)


@njit
def _root(lane: int, bits: Index) -> Index:
    """The node of the symbol 0 in this lane. Those of the other symbols follow."""
    return uint64(_FIRST_ENTRY) - (uint64(LANES - lane) << bits << bits)


@njit
def _first_nodes(string: np.ndarray, bits: Index) -> Lanes:
    return (
        _root(0, bits) + (uint64(string[0]) << bits),
        _root(1, bits) + (uint64(string[1]) << bits),
        _root(2, bits) + (uint64(string[2]) << bits),
        _root(3, bits) + (uint64(string[3]) << bits),
    )


@njit
def _no_entries(room: Index) -> Lanes:
    first = uint64(_FIRST_ENTRY)
    return first, first + room, first + uint64(2) * room, first + uint64(3) * room


@njit
def _all_entries(room: Index) -> Lanes:
    _, a, b, c = _no_entries(room)
    return a, b, c, c + room


@njit
def _clear(trie: np.ndarray, used: Lanes, bits: Index, room: Index) -> None:
    """Take all children from the single symbols, and from each lane's nodes before `used`."""
    mask = (uint64(1) << bits) - uint64(1)
    for lane in range(LANES):
        root, start = _root(lane, bits), _no_entries(room)[lane]
        end = (used[lane] + uint64(_CHUNK - 1)) & ~uint64(_CHUNK - 1)
        for first, last in ((root, _root(lane + 1, bits)), (start, end)):
            for slot in range(first, last):
                trie[slot] = root + ((slot & mask) << bits)


@njit
def _refill(trie: np.ndarray, slots: np.ndarray, free: Index, bits: Index) -> Index:
    """Give an empty lane, whose first node is `free`, an entry in each of `slots`. Return the next node."""
    for slot in slots:
        trie[slot] = free
        free += uint64(1) << bits
    return free
