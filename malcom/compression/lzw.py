"""LZW in plain Python: the definition that the compiled kernels are tested against.

The dictionary starts with the alphabet and has no limit. It maps (phrase, next symbol), packed into
one integer, to the code of the longer phrase.
"""

from typing import NamedTuple

from malcom.compression.symbols import Symbols, as_symbols


class Phrase(NamedTuple):
    """One emitted code, which stands for `symbols[start : start + length]`.

    `new_code` is the entry made of this phrase and the symbol after it; the last phrase makes none.
    """

    start: int
    length: int
    code: int
    new_code: int | None


def plain_length(symbols: Symbols, levels: int = 4) -> int:
    """Return the number of codes that LZW emits for `symbols`, from an alphabet of `levels`."""
    string = as_symbols(symbols, levels).tolist()
    if not string:
        return 0
    dictionary: dict[int, int] = {}
    extend(dictionary, string[0], string[1:], int(levels))
    return len(dictionary) + 1


def extend(dictionary: dict[int, int], phrase: int, string: list[int], levels: int) -> int:
    """Run LZW from the open `phrase` through `string`, in an alphabet of `levels`. Return the open phrase.

    Each emitted code adds one entry to `dictionary`.
    """
    for symbol in string:
        key = phrase * levels + symbol
        if key in dictionary:
            phrase = dictionary[key]
        else:
            dictionary[key] = levels + len(dictionary)
            phrase = symbol
    return phrase


def trace(symbols: Symbols, levels: int = 4) -> list[Phrase]:
    """Return the phrases into which LZW cuts `symbols`, from an alphabet of `levels`, in order."""
    string = as_symbols(symbols, levels).tolist()
    if not string:
        return []
    dictionary: dict[tuple[int, int], int] = {}
    phrases = []
    start, code = 0, string[0]
    for position, symbol in enumerate(string[1:], 1):
        if (code, symbol) in dictionary:
            code = dictionary[code, symbol]
            continue
        new_code = dictionary[code, symbol] = int(levels) + len(dictionary)
        phrases.append(Phrase(start, position - start, code, new_code))
        start, code = position, symbol
    return [*phrases, Phrase(start, len(string) - start, code, None)]
