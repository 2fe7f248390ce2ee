"""CSV tables as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import islice

from malcom.support.errors import MalcomError

DELIMITERS = ",;\t|"
MAX_TITLE_ROWS = 20


@dataclass(frozen=True)
class Sheet:
    """A table's cells, stripped, with empty rows left out. Every row is as long as the header."""

    header: list[str]
    """The columns' names as written, but for those that have a standard name."""
    rows: list[tuple[int, list[str]]]
    """Each row with the line on which it ends."""
    delimiter: str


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
                    sheet = Sheet(header, list(filled), delimiter)
                    _check_quotes(sheet, text, origin)
                    return _checked(sheet, origin)
        except csv.Error as error:
            problem = f" (line {reader.line_num}: {error})"
    raise MalcomError(f"{origin} needs a header row with {needed}{problem}.")


def _check_quotes(sheet: Sheet, text: str, origin: str) -> None:
    """A quote left open makes one cell of the rows below it."""
    if not any("\n" in cell for _, cells in sheet.rows for cell in cells):
        return
    reader = csv.reader(io.StringIO(text), delimiter=sheet.delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for _ in reader:
            line = reader.line_num + 1
    except csv.Error as error:
        raise MalcomError(f"{origin}, line {line}: a quote is not closed where its cell ends.") from error


def _checked(sheet: Sheet, origin: str) -> Sheet:
    header = list(sheet.header)
    while not header[-1]:
        header.pop()
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise MalcomError(f"{origin} has two columns named {repeated[0]!r}.")
    width = len(header)
    for line, cells in sheet.rows:
        if any(cells[width:]):
            raise MalcomError(
                f"{origin}, line {line}, has more cells than the header has columns. "
                f"Put quotes around any cell that holds {sheet.delimiter!r}."
            )
    rows = [(line, (cells + [""] * width)[:width]) for line, cells in sheet.rows]
    return Sheet(header, rows, sheet.delimiter)
