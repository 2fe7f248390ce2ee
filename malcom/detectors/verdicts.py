"""Verdicts on image files, as a table."""

import math
import os
import warnings
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from malcom.data.sets import ImageSet
from malcom.data.sources import open_files
from malcom.detectors.base import Detector
from malcom.detectors.calibration import p_values
from malcom.errors import MalcomError, MalcomWarning
from malcom.features import FeatureTable
from malcom.features.inputs import SetSource
from malcom.notes import warn_of
from malcom.progress import Progress
from malcom.text import csv_text

NO_PREPROCESSING = (
    "was fitted on tensors, so it does not know how to prepare image files. Make one that does with "
    "`malcom fit PAIR --out FILE`, or with malcom.open_pair(PAIR).detector(NAME)."
)


def score_files(detector: Detector, paths: Sequence[str | Path], progress: Progress) -> pd.DataFrame:
    if detector.preprocessing_ is None:
        raise MalcomError(f"This detector {NO_PREPROCESSING}")
    detector.calibration()
    if others := [path for path in paths if not isinstance(path, str | os.PathLike)]:
        raise MalcomError(f"score_files takes paths, not a {type(others[0]).__name__}. Tensors go to score.")
    images = open_files(paths)
    table = detector.table_of(SetSource(images, detector.preprocessing_), progress)
    for message in table.skipped:
        warnings.warn(f"Skipped: {message}", MalcomWarning, stacklevel=3)
    warn_of(images.warnings(detector.preprocessing_), stacklevel=3)
    detector.warn_of_woken_channels(table)
    return verdict_table(detector, images, table)


def verdict_table(detector: Detector, images: ImageSet, table: FeatureTable) -> pd.DataFrame:
    """One row for each row of `table`, which was made from `images`."""
    scores = detector.score_table(table)
    p_value = p_values(scores, detector.calibration())
    classes = detector.classes_
    frame = pd.DataFrame(
        {
            "path": [images.name(index) for index in table.indices.tolist()],
            "prediction": [classes[label] if classes else str(label) for label in table.predictions],
            "score": scores,
            "p_value": p_value,
            "ood": p_value <= detector.false_alarm_rate_,
        }
    )
    frame.attrs["skipped"] = list(table.skipped)
    return frame


def verdicts_csv(verdicts: pd.DataFrame) -> str:
    """Of a `verdict_table`, whatever columns were added to it."""
    columns = ["path", "prediction", "score", "p_value", "ood"]
    rows = verdicts[columns].itertuples(index=False, name=None)
    return csv_text(columns, [(*row, str(ood).lower()) for *row, ood in rows])


def in_words(p_value: float) -> str:
    """Rounded down, so that it never claims 100%."""
    return f"more unusual than {math.floor(round(1000 * (1 - p_value), 6)) / 10:g}% of normal images"
