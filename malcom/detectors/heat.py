"""The colour scale of heat maps: how hot the places of normal images get."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from malcom.detectors import regions
from malcom.detectors.calibrated import Calibrated
from malcom.features import Extractor
from malcom.features.inputs import SetSource
from malcom.table import FeatureTable, draw_order

SCALE_IMAGES = 64
LIMIT_PERCENTILE = 90


class HeatScale(NamedTuple):
    """Two levels of heat, from held-out normal images."""

    usual: float
    """That of a typical place."""
    limit: float
    """The hottest place of nine normal images in ten stays below this."""

    @classmethod
    def of(cls, batches: Iterable[np.ndarray]) -> "HeatScale":
        """Return the scale of normal images' heat maps, which come (n, H, W) at a time."""
        medians, peaks = np.concatenate([np.percentile(maps, [50, 100], axis=(1, 2)) for maps in batches], 1)
        return cls(float(np.median(medians)), float(np.percentile(peaks, LIMIT_PERCENTILE)))

    def warmth(self, heat: np.ndarray) -> np.ndarray:
        """Return `heat` in units that are 0 at `usual` and 1 at `limit`."""
        return (heat - self.usual) / max(self.limit - self.usual, 1e-6 * abs(self.limit), 1e-12)


def measure_heat_scale(
    extractor: Extractor, calibrated: Calibrated, normal: FeatureTable | SetSource, seed: int
) -> HeatScale:
    """Return the scale of a seeded sample of held-out `normal` images.

    Their table serves if the scorer `locates_from_table`. Otherwise the network must run on the images.
    """
    locate = partial(calibrated.locate, size=extractor.image_size)
    if isinstance(normal, FeatureTable):
        rows = draw_order(len(normal), seed)[:SCALE_IMAGES]
        scale = HeatScale.of(locate(normal.take([row]), {}) for row in rows)
        if (
            regions.has_regions(calibrated) and extractor.judges_whole
        ):  # a table's coarse maps blunt the peaks
            return scale._replace(limit=float(np.percentile(calibrated.held_out, LIMIT_PERCENTILE)))
        return scale
    return HeatScale.of(extractor.each_batch(normal.draw(SCALE_IMAGES, seed), locate))
