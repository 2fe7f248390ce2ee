"""A detector's verdicts: as a DataFrame, as CSV and in words."""

import math

import numpy as np
import pandas as pd

from malcom.data.sets import ImageSet
from malcom.detectors.calibrated import Calibrated
from malcom.detectors.regions import has_regions
from malcom.features import Extractor
from malcom.features.sweep import numpy_on_one_core
from malcom.support.text import csv_line
from malcom.table import FeatureTable

COLUMNS = ["path", "prediction", "score", "p_value", "ood", "confidence"]


def image_verdicts(extractor: Extractor, calibrated: Calibrated, table: FeatureTable) -> pd.DataFrame:
    """Return what `Detector.assess` does, for a `table` that `extractor` made."""
    with numpy_on_one_core():
        numbers, judged = table.predictions, calibrated.judge(table)
    named = extractor.class_names(numbers) if extractor.classes or (numbers < 0).any() else numbers
    return pd.DataFrame({"prediction": named, "confidence": confidence(table)} | judged, copy=False)


def confidence(table: FeatureTable, is_shown: bool = True) -> np.ndarray:
    """Return (N,): the softmax of each prediction of `table`. NaN without a head, or unless `is_shown`."""
    return table.probabilities.max(axis=1) if is_shown and not table.headless else np.full(len(table), np.nan)


def file_verdicts(
    extractor: Extractor, calibrated: Calibrated, images: ImageSet, table: FeatureTable
) -> pd.DataFrame:
    """Return what `Detector.score_files` does, for a `table` that `extractor` made from `images`."""
    paths = [images.name(index) for index in table.indices.tolist()]
    named = {"path": paths, "prediction": extractor.shown_classes(table.predictions)}
    sure = {"confidence": confidence(table, extractor.predictions_matter)}
    frame = pd.DataFrame(named | calibrated.judge(table) | sure)
    frame.attrs = {"skipped": list(table.skipped), "fitted_on": calibrated.was_fitted_on(table).tolist()}
    return frame


def verdicts_csv(verdicts: pd.DataFrame, header: bool = True) -> str:
    """Return `verdicts` as CSV, whatever columns were added to it, with or without its `header`."""
    return "".join([csv_line(COLUMNS) * header, *csv_rows(verdicts)])


def csv_rows(verdicts: pd.DataFrame) -> list[str]:
    """Return each row of `verdicts_csv`, with its line feed."""
    rows = verdicts[COLUMNS].itertuples(index=False, name=None)
    return [csv_line([*row, str(ood).lower(), "" if math.isnan(sure) else sure]) for *row, ood, sure in rows]


def in_words(p_value: float, normal: str = "normal") -> str:
    """Return `p_value` as "more unusual than 97% of `normal` images", rounded down, so never 100%."""
    return f"more unusual than {math.floor(round(1000 * (1 - p_value), 6)) / 10:g}% of {normal} images"


def finds_defects(extractor: Extractor, calibrated: Calibrated) -> bool:
    """Return whether the verdicts of `calibrated` on `extractor`'s tables are "good" and "defect"."""
    return has_regions(calibrated) and not extractor.predictions_matter
