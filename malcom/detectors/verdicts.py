"""A detector's verdicts, as CSV and in words."""

import math

import pandas as pd

from malcom.support.text import csv_line

COLUMNS = ["path", "prediction", "score", "p_value", "ood"]


def verdicts_csv(verdicts: pd.DataFrame, header: bool = True) -> str:
    """Return `Detector.verdicts` as CSV, whatever columns were added to it, with or without its `header`."""
    return "".join([csv_line(COLUMNS) * header, *csv_rows(verdicts)])


def csv_rows(verdicts: pd.DataFrame) -> list[str]:
    """Return each row of `verdicts_csv`, with its line feed."""
    rows = verdicts[COLUMNS].itertuples(index=False, name=None)
    return [csv_line([*row, str(ood).lower()]) for *row, ood in rows]


def in_words(p_value: float) -> str:
    """Return `p_value` as "more unusual than 97% of normal images", rounded down so as never to say 100%."""
    return f"more unusual than {math.floor(round(1000 * (1 - p_value), 6)) / 10:g}% of normal images"
