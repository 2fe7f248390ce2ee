"""A detector's verdicts, as CSV and in words."""

import math

import pandas as pd

from malcom.support.text import csv_text


def verdicts_csv(verdicts: pd.DataFrame) -> str:
    """Return `Detector.verdicts` as CSV, whatever columns were added to it."""
    columns = ["path", "prediction", "score", "p_value", "ood"]
    rows = verdicts[columns].itertuples(index=False, name=None)
    return csv_text(columns, [(*row, str(ood).lower()) for *row, ood in rows])


def in_words(p_value: float) -> str:
    """Return `p_value` as "more unusual than 97% of normal images", rounded down so as never to say 100%."""
    return f"more unusual than {math.floor(round(1000 * (1 - p_value), 6)) / 10:g}% of normal images"
