"""CSV tables as spreadsheets save them, and the numbers in their cells.

pandas is not used: it cannot name a row's line, and with `thousands=","` it reads `1,5` as 15.
"""

import csv
import io
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile

import numpy as np

from malcom.support.errors import MalcomError

DELIMITERS = ",;\t|"
MAX_TITLE_ROWS = 20
PLAIN_SIGNS = str.maketrans("\u00a0\u202f\u2009’−–", "   '--")
NUMBERS = {
    decimal: re.compile(
        rf"""'? (?P<number> [+-]? (?=[{decimal}]?\d)
            (?: \d* | [1-9]\d{{0,2}} (?P<group>[{grouping} ']) (?:\d{{2,3}}(?P=group))* \d{{3}} (?![eE]) )
            (?:[{decimal}]\d*)? (?:[eE][+-]?\d+)?
        ) [ ]? (?P<percent>%?)""",
        re.ASCII | re.VERBOSE,
    )
    for decimal, grouping in (".,", ",.")
}


@dataclass(frozen=True)
class Sheet:
    """A table's cells, stripped, with empty rows left out. Every row is as long as the header."""

    header: list[str]
    """The columns' names as written, but for those that have a standard name."""
    rows: list[tuple[int, list[str]]]
    """Each row with the line on which it ends."""
    delimiter: str

    def column(self, name: str) -> list[tuple[int, str]]:
        """Return the cells under the heading `name`, each with its line."""
        place = self.header.index(name)
        return [(line, cells[place]) for line, cells in self.rows]


def column_key(name: str) -> str:
    """Return a column's `name` in a form in which `First Frame` and `first_frame` are equal."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def parse_sheet(
    text: str, origin: str, is_header: Callable[[list[str]], bool], names: Mapping[str, str], needed: str
) -> Sheet:
    """Find a CSV table's header under any title rows, and return it with the rows below.

    Args:
        text: the file's content.
        origin: what messages call the file.
        is_header: tells the header from a title, given a row's cells.
        names: the standard name for each `column_key` that has one.
        needed: what the header must hold, in words.
    """
    problem = ""
    for delimiter in DELIMITERS:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
        filled = ((line, cells) for line, cells in rows if any(cells))
        try:
            for _, cells in islice(filled, MAX_TITLE_ROWS + 1):
                if is_header(header := [names.get(column_key(cell), cell) for cell in cells]):
                    return _checked(Sheet(header, list(filled), delimiter), text, origin)
        except csv.Error as error:
            problem = f" (line {reader.line_num}: {error})"
    raise MalcomError(f"{origin} needs a header row with {needed}{problem}.")


def _checked(sheet: Sheet, text: str, origin: str) -> Sheet:
    if any("\n" in cell for _, cells in sheet.rows for cell in cells):  # an open quote swallows rows
        reader = csv.reader(io.StringIO(text), delimiter=sheet.delimiter, skipinitialspace=True, strict=True)
        line = 1
        try:
            for _ in reader:
                line = reader.line_num + 1
        except csv.Error as error:
            raise MalcomError(f"{origin}, line {line}: a quote is not closed where its cell ends.") from error
    width = 1 + max(place for place, name in enumerate(sheet.header) if name)
    if repeated := [name for name in sheet.header if name and sheet.header.count(name) > 1]:
        raise MalcomError(f"{origin} has two columns named {repeated[0]!r}.")
    if overlong := [line for line, cells in sheet.rows if any(cells[width:])]:
        raise MalcomError(
            f"{origin}, line {overlong[0]}, has more cells than the header has columns. "
            f"Put quotes around any cell that holds {sheet.delimiter!r}."
        )
    rows = [(line, (cells + [""] * width)[:width]) for line, cells in sheet.rows]
    return Sheet(sheet.header[:width], rows, sheet.delimiter)


def parse_number(text: str, decimal: str) -> float | None:
    """Return `text` as a number with the decimal mark `decimal`, or None if it is not one."""
    if not text.isascii():
        text = text.translate(PLAIN_SIGNS)
    if text.startswith("(") and text.endswith(")"):  # an accountant's minus
        text = f"-{text[1:-1]}"
    if not (match := NUMBERS[decimal].fullmatch(text)):
        return None
    digits = match["number"].replace(match["group"] or "", "").replace(decimal, ".")
    return float(digits) / (100 if match["percent"] else 1)


def is_number(text: str) -> bool:
    """Whether `text` is a number with either decimal mark."""
    return any(parse_number(text, decimal) is not None for decimal in NUMBERS)


def whole_numbers(text: str) -> list[int]:
    """Return the whole numbers that `text` could mean, rising: 1200 for `1,200`, 2 and 2000 for `2.000`."""
    readings = {parse_number(text, decimal) for decimal in NUMBERS}
    return sorted(int(n) for n in readings if n is not None and n.is_integer() and abs(n) < 1e15)


def read_numbers(cells: Sequence[tuple[int, str]], origin: str, column: str, delimiter: str) -> np.ndarray:
    """Return the finite numbers in `cells`, each (line, text). One decimal mark must fit them all.

    The file's `delimiter` settles some ambiguous cases. Errors name the file `origin` and the `column`.
    """

    def refuse(row: int, reason: str) -> MalcomError:
        line, text = cells[row]
        return MalcomError(f"{origin}, line {line}: {text[:40]!r} under {column!r} {reason}")

    points, commas = (
        np.array([*takewhile(lambda n: n is not None, (parse_number(text, decimal) for _, text in cells))])
        for decimal in ".,"
    )
    values = max(points, commas, key=len)
    if len(values) < len(cells):
        if is_number(cells[len(values)][1]):
            raise refuse(len(values), "has another decimal mark than the lines above it. Use one throughout.")
        raise refuse(len(values), "is not a number. Correct it, or leave the cell empty to skip that image.")
    if len(points) == len(commas) and len(ambiguous := np.flatnonzero(points != commas)):
        # Semicolons separate the cells because commas are the decimal marks. Points are decimal marks in a
        # comma-separated file, and when every cell has one, as "%.3f" writes.
        first = int(ambiguous[0])
        has_comma = "," in cells[first][1]
        if has_comma and delimiter == ";":
            values = commas
        elif has_comma or (delimiter != "," and len(ambiguous) < len(cells)):
            low, high = sorted((points[first], commas[first]), key=abs)
            raise refuse(
                first,
                f"could mean {low:g} or {high:g}, and no other line settles it. Save the column without "
                "thousands separators, or with four decimals.",
            )
    if not (finite := np.isfinite(values)).all():
        raise refuse(int(finite.argmin()), "is too large.")
    return values
