"""How hot the places of normal images get: the yardstick for a heat map's colours."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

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
