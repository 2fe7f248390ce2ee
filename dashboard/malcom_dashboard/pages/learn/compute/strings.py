"""LZW and tNCD on typed text: the definition that the lessons' JavaScript is tested against."""

import itertools
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from malcom.compression.lzw import Phrase, trace
from malcom.compression.tncd import Lengths, pair_lengths, tncd, tncd_from_lengths

MAX_CHARACTERS = 32
MAX_CODE_POINTS = 16 * MAX_CHARACTERS  # a family emoji takes 11

_JOINER = "\u200d"
_FLAG_LETTERS = range(0x1F1E6, 0x1F200)
_SKIN_TONES = range(0x1F3FB, 0x1F400)
_FLAG_TAGS = range(0xE0020, 0xE0080)


def characters(text: str) -> list[str]:
    """Text cut as a reader would cut it: accents, skin tones and joined emoji stay in one piece."""
    found: list[str] = []
    for point in unicodedata.normalize("NFC", text.encode(errors="replace").decode()):
        if found and _continues(found[-1], point):
            found[-1] += point
        else:
            found.append(point)
    return found


def _continues(character: str, point: str) -> bool:
    code = ord(point)
    if code in _FLAG_LETTERS:
        return len(character) == 1 and ord(character) in _FLAG_LETTERS
    attaches = unicodedata.category(point).startswith("M") or code in _SKIN_TONES or code in _FLAG_TAGS
    return attaches or _JOINER in (point, character[-1])


def clip(text: str) -> tuple[list[str], bool]:
    """Return the first `MAX_CHARACTERS` characters of `text`, and whether there were more."""
    found = characters(text[:MAX_CODE_POINTS])
    return found[:MAX_CHARACTERS], len(found) > MAX_CHARACTERS or len(text) > MAX_CODE_POINTS


def _numbered(*strings: Sequence[str]) -> tuple[list[str], list[list[int]]]:
    """The alphabet in order of appearance, and the strings as places in it."""
    alphabet = list(dict.fromkeys(itertools.chain(*strings)))
    return alphabet, [[alphabet.index(character) for character in string] for string in strings]


def _levels(alphabet: Sequence[str]) -> int:
    return max(2, len(alphabet))


@dataclass(frozen=True)
class Compression:
    """A typed string's alphabet, and the phrases into which LZW cuts it."""

    alphabet: list[str]
    """The dictionary at the start: a character's code is its place here."""
    phrases: list[Phrase]


def compress(string: Sequence[str]) -> Compression:
    """Run LZW on the characters `string`, with their own alphabet as the first dictionary."""
    alphabet, (symbols,) = _numbered(string)
    unused = _levels(alphabet) - len(alphabet)  # the coder's alphabet has two symbols at least

    def renumber(code: int) -> int:
        return code - unused if code >= len(alphabet) else code

    phrases = [
        Phrase(start, length, renumber(code), None if new_code is None else renumber(new_code))
        for start, length, code, new_code in trace(symbols, _levels(alphabet))
    ]
    return Compression(alphabet, phrases)


TRANSLATIONS: dict[str, Callable[[str], str]] = {
    "exact": lambda character: character,
    "caseless": str.lower,
    "kind": lambda character: "a" if character[0].isalpha() else "1" if character[0].isnumeric() else "·",
    "spaces": lambda character: " " if character.isspace() else "•",
}


@dataclass(frozen=True)
class Comparison:
    """The LZW lengths and the tNCD of two translated strings."""

    lengths: Lengths
    tncd: float


def compare(x: Sequence[str], y: Sequence[str], translation: str) -> Comparison:
    """Return the tNCD of `x` and `y`, neither empty, after `translation`: a key of `TRANSLATIONS`."""
    translated = [[TRANSLATIONS[translation](character) for character in string] for string in (x, y)]
    alphabet, (first, second) = _numbered(*translated)
    lengths = pair_lengths(first, second, _levels(alphabet))
    return Comparison(lengths, float(tncd_from_lengths(*lengths)))


@cache
def beyond_one() -> tuple[str, str, float]:
    """The first two strings of a and b, as short as can be and equally long, whose tNCD passes 1."""
    pairs = (
        pair
        for length in itertools.count(1)
        for pair in itertools.combinations(itertools.product((0, 1), repeat=length), 2)
    )
    x, y = next(pair for pair in pairs if tncd(*pair, 2) > 1)
    return "".join("ab"[symbol] for symbol in x), "".join("ab"[symbol] for symbol in y), tncd(x, y, 2)
