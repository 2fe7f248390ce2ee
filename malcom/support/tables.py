"""A DataFrame as text for a terminal, or as CSV."""

import pandas as pd

from malcom.support.text import csv_text, one_line


def as_text(frame: pd.DataFrame, left: int = 1) -> str:
    """Return `frame` as indented lines under its headings. The first `left` columns are flush left."""
    cells = pd.DataFrame([list(frame), *frame.to_numpy(object)]).map(lambda cell: f" {one_line(str(cell))}")
    for column in cells.columns[:left]:
        cells[column] = cells[column].str.ljust(cells[column].str.len().max())
    return "\n".join(f" {line}".rstrip() for line in cells.to_string(index=False, header=False).split("\n"))


def as_csv(frame: pd.DataFrame) -> str:
    """Return `frame` as CSV, with missing values left empty."""
    # `to_csv` would let a spreadsheet take a name for a formula, and on Python 3.11 leaves \r unquoted.
    cells = frame.astype(object).where(frame.notna(), None)
    return csv_text(list(frame.columns), cells.to_numpy().tolist())
