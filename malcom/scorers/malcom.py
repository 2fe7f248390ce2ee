"""MALCOM, as published: Mahalanobis distance with compressive-complexity pooling.

    score(x) = min over classes k of (m(x) − μₖ)ᵀ Σ⁺ (m(x) − μₖ)

m(x) holds, for every channel of every tapped layer, the mean of its map (GAP) and the map's tNCD to
the same channel of a reference image. From "Out-of-Distribution Image Detection Using the Normalized
Compression Distance", submitted to ICLR 2020.
"""

from malcom.scorers.mahalanobis import MahalanobisScorer
from malcom.scorers.pooling import Pooling
from malcom.table import FeatureTable


class MalcomScorer(MahalanobisScorer):
    """Flags the images whose feature maps are unusual in their mean or in their layout."""

    name = "malcom"
    title = "MALCOM"
    source = "the MALCOM paper, 2020"
    summary = "means and textures of the maps"
    needs = ("gap", "lengths")

    def choose(self, table: FeatureTable) -> Pooling:
        return Pooling(("gap", "tncd"), table.layer_names)
