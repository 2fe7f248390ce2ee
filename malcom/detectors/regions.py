"""Outlined defects. A flagged picture has at least one region, and one that passes has none.

A region is a connected area whose heat lies above a level from the normal images' scores, and which holds a
place above the threshold. Another false-alarm rate moves the level with the threshold. A strong defect also
warms its surroundings, so its outline is drawn in to half its own height. Each local peak has its own
height, so that a faint crack keeps its outline where it meets a strong spot.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy  # its parts are imported on first use
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from malcom.data.originals import Original
from malcom.detectors import calibration
from malcom.detectors.calibrated import Calibrated
from malcom.features import Extractor
from malcom.features.inputs import Source
from malcom.features.pictures import WithOriginals
from malcom.features.pyramid import Places
from malcom.scorers.patch_knn import PatchKnnScorer
from malcom.support.errors import CannotLocateError
from malcom.table import FeatureTable

COLUMNS = {"image": int, "top": int, "left": int, "bottom": int, "right": int, "area": int, "heat": float}
OUTLINE_SHARE = 0.5
"""An outline lies this far on the way from the typical normal image's score to the heat of its local peak."""


class Region(NamedTuple):
    """A defect, in the pixels of the upright original. It lies in `picture[top:bottom, left:right]`."""

    top: int
    left: int
    bottom: int
    right: int
    area: int
    heat: float
    """That of its hottest place, in the units of the score."""
    mask: np.ndarray
    """(bottom − top, right − left) bools."""


@dataclass(frozen=True, eq=False)
class Finding:
    """All that `patch-knn` says of one picture."""

    index: int
    """The picture's place among those given."""
    size: tuple[int, int]
    """The upright original's height and width."""
    score: float
    p_value: float
    ood: bool
    heat: np.ndarray
    """(h, w) float64, a value for each cell, in the units of the score."""
    frame: tuple[float, float, float, float]
    """Where `heat` lies: (top, left, bottom, right), with the original from 0 to 1 on both axes."""
    threshold: float
    level: float
    """The heat at which a region that just passes the threshold is outlined. A hotter one lies higher."""

    def heat_at(self, size: tuple[int, int] | None = None) -> np.ndarray:
        """Return the heat over the original, as float32 of `size`, by default its own. NaN is not judged."""
        height, width = size or self.size
        top, left, bottom, right = np.multiply(self.frame, [height, width] * 2)
        rows, columns = self.heat.shape
        # Each pixel's place among the cells. With a border of one cell, all that is judged lies inside.
        down, across = rows / (bottom - top), columns / (right - left)
        matrix = (across, 0, 1 - left * across, 0, down, 1 - top * down)
        cells = Image.fromarray(np.pad(self.heat.astype(np.float32), 1, "edge"))
        heat = np.array(
            cells.transform((width, height), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
        )
        ys, xs = np.arange(height) + 0.5, np.arange(width) + 0.5
        heat[(ys < top) | (ys > bottom)] = heat[:, (xs < left) | (xs > right)] = np.nan
        return heat

    @cached_property
    def regions(self) -> list[Region]:
        """The defects, hottest first."""
        if not self.ood:
            return []
        summits = _summits(self.heat)
        levels = self.level + OUTLINE_SHARE * np.maximum(summits - self.threshold, 0)
        inside = replace(self, heat=self.heat - levels).heat_at() >= 0
        hot = np.argwhere((self.heat == summits) & (summits >= min(self.threshold, summits.max())))
        start, end = np.reshape(self.frame, (2, 2))
        centres = (start + (hot + 0.5) / self.heat.shape * (end - start)) * self.size
        ys, xs = centres.clip(0, np.subtract(self.size, 1)).astype(int).T
        inside[ys, xs] = True  # between the cells' centres the heat is lower
        labels, count = scipy.ndimage.label(inside, np.ones((3, 3)))
        peaks = np.full(count + 1, -np.inf)
        np.maximum.at(peaks, labels[ys, xs], self.heat[tuple(hot.T)])
        found = []
        for label, (rows, columns) in enumerate(scipy.ndimage.find_objects(labels), 1):
            if peaks[label] > -np.inf:
                mask, box = (
                    labels[rows, columns] == label,
                    (rows.start, columns.start, rows.stop, columns.stop),
                )
                found.append(Region(*box, int(mask.sum()), float(peaks[label]), mask))
        return sorted(found, key=lambda region: -region.heat)


def _summits(heat: np.ndarray) -> np.ndarray:
    """For each cell, the heat of the local peak that it reaches by always going to its hottest neighbour."""
    around = sliding_window_view(np.pad(heat, 1, constant_values=-np.inf), (3, 3))
    down, across = np.divmod(around.reshape(heat.size, 9).argmax(axis=1), 3)
    goal = np.arange(heat.size) + (down - 1) * heat.shape[1] + across - 1
    while (goal != (further := goal[goal])).any():
        goal = further
    return heat.ravel()[goal].reshape(heat.shape)


def has_regions(calibrated: Calibrated) -> bool:
    """Return whether `calibrated` judges each place by itself, so that its defects can be outlined."""
    return isinstance(calibrated.scorer, PatchKnnScorer)


def check_regions(calibrated: Calibrated) -> None:
    """Raise CannotLocateError, which says what to use, unless `has_regions(calibrated)`."""
    if not has_regions(calibrated):
        raise CannotLocateError(
            f"{calibrated.name} judges an image as a whole, so it has no regions to outline. Use patch-knn: "
            "malcom fit FOLDER --out FILE"
        )


def find(
    extractor: Extractor, calibrated: Calibrated, source: Source
) -> Iterator[tuple[FeatureTable, list[Finding]]]:
    """Yield, a batch at a time, the table of `source` by `extractor`, and `calibrated`'s finding on each row.

    The network runs once. A table's `skipped` names the images that could not be read.
    """
    check_regions(calibrated)
    _ = calibrated.held_out  # raises before the network runs
    for table, places in extractor.with_places(source):
        yield table, findings(calibrated, table, places)
    extractor.check_weights()


def find_in(extractor: Extractor, calibrated: Calibrated, original: Original) -> Finding:
    """Return the finding of `calibrated` on one `original`, as `extractor` measures it."""
    preprocessing, pixels = extractor.preprocessing, original.read()
    assert preprocessing is not None
    image = preprocessing.normalize(preprocessing.fit_image(pixels)[None])
    ((_, (found,)),) = find(
        extractor, calibrated, WithOriginals(image, [original._replace(read=lambda: pixels)])
    )
    return found


def findings(calibrated: Calibrated, table: FeatureTable, places: Iterable[Places]) -> list[Finding]:
    """Return the finding of `calibrated` on each row of `table`, whose cells are `places`."""
    scorer, judged, found = calibrated.scorer, calibrated.judge(table), []
    assert isinstance(scorer, PatchKnnScorer)
    for row, (size, frame, distances) in enumerate(places):
        by_class = calibrated.by_class
        normal = by_class.group(int(table.predictions[row])) if by_class else calibrated.held_out
        threshold = calibration.threshold(normal, calibrated.false_alarm_rate)
        level = threshold - (1 - OUTLINE_SHARE) * max(threshold - float(np.median(normal)), 0)
        score, p_value, ood = (judged[name][row].item() for name in ("score", "p_value", "ood"))
        found.append(
            Finding(
                int(table.indices[row]),
                size,
                score,
                p_value,
                ood,
                scorer.heat(distances),
                frame,
                threshold,
                level,
            )
        )
    return found


def regions_frame(found: Iterable[Finding]) -> pd.DataFrame:
    """Return what `Detector.regions` does, for the pictures of `found`."""
    rows = [(finding.index, *region[:-1]) for finding in found for region in finding.regions]
    return pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS)
