"""The compiled LZW length of one string. `lockstep` does the same for whole batches of maps."""

import numpy as np

from malcom.compression.jit import compiled
from malcom.compression.lzw import plain_length
from malcom.compression.symbols import Symbols, as_symbols

# With a wide alphabet nearly all of a flat trie stays empty; past this size a dict is far smaller.
_WIDE_ALPHABET = 16
_MAX_WIDE_SLOTS = 1 << 24


def lzw_length(symbols: Symbols, levels: int = 4) -> int:
    """Measure how far LZW compresses a string.

    Args:
        symbols: a list, an array (L,), bytes or digits such as "0123", each from 0 to `levels` − 1.
        levels: the size of the alphabet, from 2 to 256.

    Returns:
        The number of codes that LZW emits, the last included; 0 for an empty string.

    Example:
        >>> lzw_length("0000000000")  # 0, 00, 000, 0000
        4
        >>> lzw_length([0, 1, 2, 3, 3, 2, 1, 0])  # no pair comes twice
        8
    """
    string = as_symbols(symbols, levels)
    if not string.size:
        return 0
    levels = int(levels)
    slots = most_nodes(string.size, levels) * levels
    if levels > _WIDE_ALPHABET and slots > _MAX_WIDE_SLOTS:
        return plain_length(string, levels)
    return int(_count_codes(string, levels, np.zeros(slots, np.uint32)))


def most_nodes(length: int, levels: int) -> int:
    """An upper bound on the dictionary's size, alphabet included, after `length` symbols.

    An entry of k + 1 symbols uses up k of the string, and there are only levels^(k + 1) such entries:
    no string does better than to take all the short ones first.
    """
    nodes, cost = levels, 1
    while length >= cost:
        entries = min(levels ** (cost + 1), length // cost)
        nodes += entries
        length -= entries * cost
        cost += 1
    return nodes


@compiled
def _count_codes(string: np.ndarray, levels: int, child: np.ndarray) -> int:
    """`child[node * levels + symbol]` is the trie. It comes zeroed: node 0 is no one's child."""
    node, nodes = np.int64(string[0]), levels
    for position in range(1, string.size):
        symbol = np.int64(string[position])
        slot = np.uint64(node * levels + symbol)
        found = np.int64(child[slot])
        child[slot] = found if found else nodes
        node = found if found else symbol
        nodes += found == 0
    return nodes - levels + 1
