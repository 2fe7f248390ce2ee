"""Decode text files, and write CSV whose cells a spreadsheet cannot take for formulas."""

import csv
import io
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from malcom.support.errors import MalcomError

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp1252"]


def decode_text(content: bytes, origin: str) -> str:
    """Return `content` as text, with every line ending as `\\n`. `origin` names it in errors."""
    # With no sample to judge, the first encoding that fits wins. Judging misreads lists of file names.
    match = from_bytes(
        content, steps=1, chunk_size=0, cp_isolation=ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None or "\0" in str(match):
        raise MalcomError(
            f"{origin} is not text in UTF-8, Windows-1252, or UTF-16 with a byte order mark. "
            "Save it as UTF-8."
        )
    return str(match).replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, max_bytes: int) -> str:
    """Return the text of the file `path`, as `decode_text` reads it. Refuse more than `max_bytes`."""
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise MalcomError(f"{path} cannot be read: {error.strerror}.") from error
    if len(content) > max_bytes:
        raise MalcomError(f"{path} is larger than the limit of {max_bytes:,} bytes for such a file.")
    return decode_text(content, str(path))


def csv_text(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Return `header` and `rows` as CSV text in which no text cell can be taken for a formula."""
    return "".join(map(csv_line, chain([header], rows)))


def csv_line(cells: Sequence[Any]) -> str:
    """Return one row of `csv_text`, with its line feed."""
    buffer = io.StringIO()
    csv.writer(buffer).writerow(map(_defused, cells))  # only with its own line ending does it quote a lone \r
    return buffer.getvalue().removesuffix("\r\n") + "\n"


def csv_cells(line: str) -> list[str]:
    """Return the cells that `csv_line` made `line` of, as text; none if it is not one row of CSV."""
    try:
        cells = next(csv.reader([line]))
    except csv.Error:
        return []
    return list(map(undefused, cells))


def undefused(cell: str) -> str:
    """Return `cell` without the apostrophe that `csv_line` puts before what looks like a formula."""
    return cell.removeprefix("'") if cell[1:].startswith(FORMULA_STARTS) else cell


def _defused(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell


def one_line(text: str) -> str:
    """Return `text` with line breaks and other control characters written as escapes."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
