"""A small record of the fitting images, to keep them and their near copies out of thresholds and drift."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import scipy  # its parts are imported on first use

from malcom.detectors.calibration import check_rate
from malcom.splitting import identical_pairs, independent_rows
from malcom.support.errors import MalcomError
from malcom.support.notes import warn
from malcom.table import NO_LABEL, SAME_IMAGE, FeatureTable, Layer

EXACT_WIDTH, COARSE_WIDTH = 8, 128
STEPS = 24
"""Of a coarse value, in one standard deviation."""
NOTED_SHARE = 0.05
"""Of calibration images that are dropped. Real data sets hold a few duplicates."""

_records: WeakKeyDictionary[FeatureTable, "FittingImages"] = WeakKeyDictionary()
"""A pair fits many detectors on one table."""


@dataclass(frozen=True, eq=False)
class FittingImages:
    """Random projections of each image's maps' means, which are the same under any name and in any batch."""

    exact: np.ndarray
    """(N, 8) float32: enough to know the very image again."""
    coarse: np.ndarray
    """(N, 128) int8, of the standardised means: enough to find near copies."""
    classes: np.ndarray
    """(N,): the predictions; all -1 unless the images are of most of the network's classes."""
    centre: np.ndarray
    """(D,): with `scale`, it standardises the means."""
    scale: np.ndarray

    @classmethod
    def of(cls, table: FeatureTable) -> "FittingImages":
        """Return the record of the images in `table`."""
        if table not in _records:
            centre = table.gap.mean(axis=0, dtype=np.float64)
            spread = np.sqrt(sum(((it.gap - centre) ** 2).sum(axis=0) for it in table.chunks()) / len(table))
            scale = spread + 0.1 * spread.mean() + 1e-30
            classes = table.predictions.astype(np.int32)
            if 2 * len(np.unique(classes)) <= table.class_count:
                classes[:] = NO_LABEL
            coarse = _coarse(table, centre, scale).round().clip(-127, 127).astype(np.int8)
            _records[table] = cls(_exact(table).astype(np.float32), coarse, classes, centre, scale)
        return _records[table]

    def include(self, table: FeatureTable) -> np.ndarray:
        """Return (N,) bools: whether each row of `table` is of a fitting image, up to float noise."""
        noise = SAME_IMAGE * np.maximum(table.gap.max(axis=1), -table.gap.min(axis=1))
        reach = float(noise.max(initial=0)) + 1e-30
        return self._tree.query(_exact(table), p=np.inf, distance_upper_bound=reach)[0] <= noise

    def independent_rows(self, held_out: FeatureTable) -> np.ndarray:
        """Return the rows of `held_out` that are near copies neither of each other nor of these images."""
        is_known = self.include(held_out)
        is_known[identical_pairs(held_out.gap)[1]] = True
        if not len(rows := np.flatnonzero(~is_known)):
            return rows
        has_classes = (self.classes != NO_LABEL).any()
        classes = held_out.predictions[rows] if has_classes else np.full(len(rows), NO_LABEL)
        coarse = _coarse(held_out, self.centre, self.scale)[rows]
        return rows[independent_rows(_as_table(coarse, classes), _as_table(self.coarse, self.classes))]

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the fields by name."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _tree(self) -> "scipy.spatial.KDTree":
        return scipy.spatial.KDTree(self.exact)


def independent_images(held_out: FeatureTable, fitting: FittingImages | None, rate: float) -> FeatureTable:
    """Return `held_out` without `fitting` images and near copies. Refuse if too few are left for `rate`."""
    check_rate(rate, len(held_out))
    rows = fitting.independent_rows(held_out) if fitting else independent_rows(held_out)
    fitted = int(fitting.include(held_out).sum()) if fitting else 0
    dropped = {
        "are fitting images": fitted,
        "are near copies of fitting images or of each other": len(held_out) - len(rows) - fitted,
    }
    causes = " and ".join(f"{count:,} {cause}" for cause, count in dropped.items() if count)
    note = f"Of the {len(held_out):,} calibration images, {causes}, which leaves {len(rows):,}."
    try:
        check_rate(rate, len(rows))
    except MalcomError as error:
        raise MalcomError(f"{note} {error}") from None
    warn(note if len(rows) < (1 - NOTED_SHARE) * len(held_out) else None)
    return held_out if len(rows) == len(held_out) else held_out.take(rows)


def _exact(table: FeatureTable) -> np.ndarray:
    directions = _directions(table.gap.shape[1], EXACT_WIDTH)
    return np.concatenate([np.zeros((0, EXACT_WIDTH)), *(chunk.gap @ directions for chunk in table.chunks())])


def _coarse(table: FeatureTable, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
    directions = STEPS * _directions(len(centre), COARSE_WIDTH) / scale[:, None]
    return np.concatenate([(chunk.gap - centre) @ directions for chunk in table.chunks()], dtype=np.float32)


def _as_table(coarse: np.ndarray, classes: np.ndarray) -> FeatureTable:
    columns: dict[str, Any] = {"logits": None, "gap": coarse.astype(np.float32), "labels": classes}
    return FeatureTable((Layer("projection", COARSE_WIDTH, 1, 1),), indices=np.arange(len(coarse)), **columns)


def _directions(dimensions: int, count: int) -> np.ndarray:
    """Saved records depend on these, and numpy keeps the stream of RandomState the same for ever."""
    directions = np.random.RandomState(0).standard_normal((dimensions, count))
    return directions / np.linalg.norm(directions, axis=0)
