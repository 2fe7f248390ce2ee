"""Nearest neighbours of single places, after PatchCore (Roth et al. 2022).

A cell's distance is that to the nearest cell in a bank of normal ones (see features/bank.py), after a slight
blur, which makes hot cells that lie together outweigh lone ones. On whole pictures, at several scales s:

    z[s]     = (the largest distance at s − usual[s]) / spread[s]
    score(x) = T · ln(mean over s of exp(z[s] / T))

where usual[s] and spread[s] describe the largest distances of normal pictures. This soft maximum adds up
faint signs at several scales, as of a crack, and keeps a clear one at a single scale, as of a speck. At a
fixed input size:

    score(x) = the mean distance of the hottest 2% of its cells

A defect that covers a hundredth of the picture moves either score fully, and a mean over the map hardly.
"""

from collections.abc import Mapping
from typing import Self

import numpy as np
import scipy  # its parts are imported on first use

from malcom.scorers.base import Scorer
from malcom.table import FeatureTable

SHARE, BLUR = 0.02, 0.7
SOFTNESS = 4.0
"""T"""
PRIOR_SPREAD, PRIOR_IMAGES = 0.1, 4
"""The spread of a few pictures is unsure, so it is drawn towards this share of `usual`, with this weight."""


class PatchKnnScorer(Scorer):
    """Flags the images that have a place unlike any place in the fitting images.

    Args:
        share: at a fixed input size, how much of the image's hottest area makes its score.
        blur: at a fixed input size, the deviation of the blur, in cells.
    """

    name = "patch-knn"
    title = "Patch k-NN"
    source = "after Roth et al. 2022"
    summary = "its most unusual places"
    needs = ("patches",)
    locates_from_table = True

    def __init__(self, share: float = SHARE, blur: float = BLUR):
        self.share, self.blur = share, blur

    def fit(self, table: FeatureTable) -> Self:
        if table.patch_scales is not None:
            self.usual_, self.spread_ = _standard(_peaks(table))
        return self

    def fit_leaving_one_out(self, table: FeatureTable) -> np.ndarray:
        """Fit on the whole pictures of `table`. Return (N,): each one's score under a fit on the others.

        A picture that helped to set the spread would score too low, and so would the threshold.
        """
        self.fit(table)
        peaks = _peaks(table)
        others = (_standard(np.delete(peaks, row, axis=0)) for row in range(len(peaks)))
        return np.array(
            [_joined((own - usual) / spread, 0) for own, (usual, spread) in zip(peaks, others, strict=True)]
        )

    def ood_score(self, table: FeatureTable) -> np.ndarray:
        if table.patch_scales is not None:
            return _joined((_peaks(table) - self.usual_) / self.spread_, 1)
        return hottest_mean(self.locate(table, {}), self.share, self.blur)

    def locate(self, table: FeatureTable, maps: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return (N, h, w): the heat of whole pictures, or else each cell's distance to the bank."""
        if table.patch_scales is not None:
            return self.heat(table.patch_scales)
        return table.patches.reshape(len(table), *table.patch_grid)

    def heat(self, distances: np.ndarray) -> np.ndarray:
        """Return (..., h, w) float64 heat in the units of the score.

        `distances` are (..., scales, h, w) for whole pictures, and (h, w) at a fixed input size.
        """
        if distances.ndim == 2:
            return scipy.ndimage.gaussian_filter(distances, self.blur).astype(np.float64)
        standard = (distances - self.usual_[:, None, None]) / self.spread_[:, None, None]
        heat, scores = _joined(standard, -3), _joined(standard.max(axis=(-2, -1), keepdims=True), -3)
        # The scales may peak at different places. The hottest place is raised to the score.
        return heat + (scores - heat.max(axis=(-2, -1), keepdims=True))


def hottest_mean(heat: np.ndarray, share: float = SHARE, blur: float = BLUR) -> np.ndarray:
    """Return (N,): the mean of the hottest `share` of each of `heat` (N, h, w), after a `blur`."""
    cells = scipy.ndimage.gaussian_filter(heat, (0, blur, blur)).reshape(
        len(heat), heat.shape[1] * heat.shape[2]
    )
    count = max(1, round(share * cells.shape[1]))
    return np.sort(cells, axis=1)[:, -count:].mean(axis=1, dtype=np.float64)


def _joined(standard: np.ndarray, axis: int) -> np.ndarray:
    """The soft maximum along the `axis` of the scales."""
    return SOFTNESS * (np.logaddexp.reduce(standard / SOFTNESS, axis) - np.log(standard.shape[axis]))


def _peaks(table: FeatureTable) -> np.ndarray:
    """(N, scales): each picture's largest distances."""
    assert table.patch_peaks is not None
    return table.patch_peaks.astype(np.float64)


def _standard(peaks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The usual value and the spread, (scales,) each, of normal pictures' `peaks`."""
    usual = peaks.mean(axis=0)
    squares = np.square(peaks - usual).sum(axis=0) + PRIOR_IMAGES * np.square(PRIOR_SPREAD * usual)
    return usual, np.sqrt(squares / (len(peaks) - 1 + PRIOR_IMAGES)) + 1e-6
