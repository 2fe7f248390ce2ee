"""Nearest neighbours of single places, after PatchCore (Roth et al. 2022).

    heat(cell) = the distance to the nearest cell in a bank of normal ones (see features/bank.py)
    score(x)   = the mean heat of the hottest 2% of its cells, after a slight blur

A defect warms the cells around it too, so one that covers a hundredth of the picture moves this score fully,
and a mean over the map hardly at all. The blur makes hot cells that lie together outweigh lone ones.
"""

from collections.abc import Mapping

import numpy as np
import scipy  # its parts are imported on first use

from malcom.scorers.base import Scorer
from malcom.table import FeatureTable

SHARE, BLUR = 0.02, 0.7


class PatchKnnScorer(Scorer):
    """Flags the images that have a place unlike any place in the fitting images.

    The bank is made from the fitting images, so their own scores are too low to mean anything.

    Args:
        share: how much of the image's hottest area makes its score.
        blur: the deviation of the blur, in cells.
    """

    name = "patch-knn"
    title = "Patch k-NN"
    source = "after Roth et al. 2022"
    summary = "its most unusual places"
    needs = ("patches",)
    locates_from_table = True

    def __init__(self, share: float = SHARE, blur: float = BLUR):
        self.share, self.blur = share, blur

    def ood_score(self, table: FeatureTable) -> np.ndarray:
        return hottest_mean(self.locate(table, {}), self.share, self.blur)

    def locate(self, table: FeatureTable, maps: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return (N, h, w): each cell's distance to the bank."""
        return table.patches.reshape(len(table), *table.patch_grid)


def hottest_mean(heat: np.ndarray, share: float = SHARE, blur: float = BLUR) -> np.ndarray:
    """Return (N,): the mean of the hottest `share` of each of `heat` (N, h, w), after a `blur`."""
    cells = scipy.ndimage.gaussian_filter(heat, (0, blur, blur)).reshape(
        len(heat), heat.shape[1] * heat.shape[2]
    )
    count = max(1, round(share * cells.shape[1]))
    return np.sort(cells, axis=1)[:, -count:].mean(axis=1, dtype=np.float64)
