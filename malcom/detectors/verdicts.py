"""A detector's verdicts, as CSV and in words."""

import math

import pandas as pd

from malcom.support.text import csv_text

COLUMNS = ["path", "prediction", "score", "p_value", "ood"]


def verdicts_csv(verdicts: pd.DataFrame, header: bool = True) -> str:
    """Return `Detector.verdicts` as CSV, whatever columns were added to it, with or without its `header`."""
    rows = verdicts[COLUMNS].itertuples(index=False, name=None)
    text = csv_text(COLUMNS, [(*row, str(ood).lower()) for *row, ood in rows])
    return text if header else text.partition("\n")[2]


def in_words(p_value: float) -> str:
    """Return `p_value` as "more unusual than 97% of normal images", rounded down so as never to say 100%."""
    return f"more unusual than {math.floor(round(1000 * (1 - p_value), 6)) / 10:g}% of normal images"
