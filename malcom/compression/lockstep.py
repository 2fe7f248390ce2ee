"""The compiled kernel: C(x), C(xy) and C(yx) for every channel of a batch.

A step of LZW waits for the step before it, so one string leaves a core mostly idle. Here four
neighbouring channels, the lanes, are walked side by side.

The trie is flat and its lanes are interleaved: `trie[(node * levels + symbol) * LANES + lane]`. The
nodes below `levels` are the single symbols. A slot with no child holds its own symbol, which is the
node where the next phrase starts, so the next node is always just what the slot holds.

All indices are unsigned, which spares Numba's test for negative ones.
"""

import numpy as np
from numba import njit, uint64

from malcom.compression.jit import compiled

LANES = 4

Lanes = tuple[int, int, int, int]


@njit(inline="always")
def _step(trie, levels, lane, node, nodes, symbol):
    slot = (node * levels + uint64(symbol)) * uint64(LANES) + uint64(lane)
    found = uint64(trie[slot])
    is_new = found < levels
    trie[slot] = nodes if is_new else found
    return found, nodes + uint64(is_new)


@njit(forceinline=True)
def _walk(trie, levels, string, start, node, nodes):
    a, b, c, d = node
    size_a, size_b, size_c, size_d = nodes
    for position in range(start, string.size // LANES):
        at = uint64(position * LANES)
        a, size_a = _step(trie, levels, 0, a, size_a, string[at])
        b, size_b = _step(trie, levels, 1, b, size_b, string[at + uint64(1)])
        c, size_c = _step(trie, levels, 2, c, size_c, string[at + uint64(2)])
        d, size_d = _step(trie, levels, 3, d, size_d, string[at + uint64(3)])
    return (a, b, c, d), (size_a, size_b, size_c, size_d)


@njit
def _extend(trie, levels, string, start, node, nodes):
    if levels == 4:
        return _walk(trie, uint64(4), string, start, node, nodes)
    return _walk(trie, levels, string, start, node, nodes)


@njit
def _begin(trie, levels, string):
    node = uint64(string[0]), uint64(string[1]), uint64(string[2]), uint64(string[3])
    return _extend(trie, levels, string, 1, node, (levels, levels, levels, levels))


@njit
def _copy(target, source, levels, nodes):
    for slot in range(max(nodes) * levels * uint64(LANES)):
        target[slot] = source[slot]


@compiled
def walk_channels(cells, offsets, channel_step, references, levels, blank, trie, saved, x, lengths):
    levels = uint64(levels)
    channels = lengths.shape[1]
    for group in range(len(references)):
        y = references[group]
        first = group * LANES
        y_node, y_nodes = _begin(saved, levels, y)
        for image in range(len(cells)):
            for lane in range(LANES):
                start = uint64(min(first + lane, channels - 1) * channel_step)
                for position in range(offsets.size):
                    x[uint64(position * LANES + lane)] = cells[uint64(image), start + offsets[position]]
            x_node, x_nodes = _begin(trie, levels, x)
            _, xy_nodes = _extend(trie, levels, y, 0, x_node, x_nodes)
            _copy(trie, saved, levels, xy_nodes + y_nodes)
            _, yx_nodes = _extend(trie, levels, x, 0, y_node, y_nodes)
            _copy(trie, blank, levels, yx_nodes)
            for lane in range(min(LANES, channels - first)):
                lengths[image, first + lane, 0] = x_nodes[lane] - levels + uint64(1)
                lengths[image, first + lane, 1] = xy_nodes[lane] - levels + uint64(1)
                lengths[image, first + lane, 2] = yx_nodes[lane] - levels + uint64(1)
        _copy(saved, blank, levels, y_nodes)
