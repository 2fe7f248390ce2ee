"""LZ78. Unlike LZW, its dictionary starts empty, and a phrase takes in the symbol that ends it."""

import numpy as np

from malcom.compression.jit import compiled


def lz78_length(string: bytes, levels: int) -> int:
    """Return the number of phrases in `string`, from an alphabet of `levels`. An unfinished one counts."""
    return int(_count_phrases(np.frombuffer(string, np.uint8), levels))


@compiled
def _count_phrases(string: np.ndarray, levels: int) -> int:
    child = np.zeros((string.size + 1, levels), np.int32)
    node = phrases = 0
    for symbol in string:
        if child[node, symbol]:
            node = child[node, symbol]
        else:
            phrases += 1
            child[node, symbol], node = phrases, 0
    return phrases + (node != 0)
