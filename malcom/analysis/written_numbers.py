"""A column of numbers as spreadsheets write them: decimal points or commas, and grouped thousands."""

import re
from collections.abc import Sequence

import numpy as np

from malcom.support.errors import MalcomError

_SPACES_AND_SIGNS = str.maketrans({"\u00a0": " ", "\u202f": " ", "\u2009": " ", "’": "'", "−": "-", "–": "-"})


def _pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?P<group>[{grouping} '])(?:\d{{2,3}}(?P=group))*\d{{3}}"
    digits = rf"(?:(?:\d+|{grouped})(?:[{decimal}]\d*)?|[{decimal}]\d+)"
    return re.compile(rf"(?P<number>[+-]?{digits}(?:[eE][+-]?\d+)?) ?(?P<percent>%?)", re.ASCII)


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def parse_number(text: str, decimal: str) -> float | None:
    """Return `text` as a number with the decimal mark `decimal`, or None if it is not one."""
    if not text.isascii():
        text = text.translate(_SPACES_AND_SIGNS)
    if text.startswith("(") and text.endswith(")"):  # an accountant's minus
        text = f"-{text[1:-1]}"
    if not (match := _PATTERNS[decimal].fullmatch(text.removeprefix("'"))):
        return None
    digits = match["number"].replace(match["group"], "") if match["group"] else match["number"]
    return float(digits.replace(decimal, ".")) / (100 if match["percent"] else 1)


def is_number(text: str) -> bool:
    """Whether `text` is a number with either decimal mark."""
    return any(parse_number(text, decimal) is not None for decimal in _PATTERNS)


def read_numbers(cells: Sequence[tuple[int, str]], origin: str, column: str, delimiter: str) -> np.ndarray:
    """Return the finite numbers in `cells`, each (line, text). One decimal mark must fit them all.

    The file's `delimiter` settles some doubtful cases. Errors name the file `origin` and the `column`.
    """

    def refuse(row: int, reason: str) -> MalcomError:
        line, text = cells[row]
        return MalcomError(f"{origin}, line {line}: {text[:40]!r} under {column!r} {reason}")

    points, commas = (_read_while_possible(cells, decimal) for decimal in ".,")
    values = max(points, commas, key=len)
    if len(values) < len(cells):
        if is_number(cells[len(values)][1]):
            raise refuse(len(values), "has another decimal mark than the lines above it. Use one throughout.")
        raise refuse(len(values), "is not a number. Mend it, or leave the cell empty to skip that image.")
    if len(points) == len(commas) and points != commas:
        doubtful = [row for row in range(len(cells)) if points[row] != commas[row]]
        # Semicolons part the cells because commas are the decimal marks. Points are decimal marks in a
        # comma-separated file, and when every cell has one, as "%.3f" writes.
        has_comma = "," in cells[doubtful[0]][1]
        if has_comma and delimiter == ";":
            values = commas
        elif has_comma or (delimiter != "," and len(doubtful) < len(cells)):
            low, high = sorted((points[doubtful[0]], commas[doubtful[0]]), key=abs)
            raise refuse(
                doubtful[0],
                f"could mean {low:g} or {high:g}, and no other line settles it. Save the column without "
                "thousands separators, or with four decimals.",
            )
    if not (finite := np.isfinite(values)).all():
        raise refuse(int(finite.argmin()), "is too large.")
    return np.array(values)


def _read_while_possible(cells: Sequence[tuple[int, str]], decimal: str) -> list[float]:
    values = []
    for _, text in cells:
        if (value := parse_number(text, decimal)) is None:
            break
        values.append(value)
    return values
