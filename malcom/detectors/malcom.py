"""MALCOM, as published: Mahalanobis distance with compressive-complexity pooling.

    score(x) = min over classes k of (m(x) − μₖ)ᵀ Σ⁺ (m(x) − μₖ)

m(x) holds, for every channel of every tapped layer, the mean of its map (GAP) and the map's tNCD to
the same channel of a reference image. From "Out-of-Distribution Image Detection Using the Normalized
Compression Distance", submitted to ICLR 2020.
"""

from malcom.detectors.pooled import PooledDetector, Pooling


class Malcom(PooledDetector):
    """Sees what averaging forgets: how the values of each feature map are laid out."""

    name = "malcom"
    compresses = True

    def _choose(self, layers: list[str]) -> Pooling:
        return Pooling(("gap", "tncd"), layers)
