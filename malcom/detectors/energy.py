"""The energy score (Liu et al. 2020).

score(x) = −logsumexp(logits)
"""

import numpy as np

from malcom.detectors.base import Detector
from malcom.features import FeatureTable


class Energy(Detector):
    """Flags the images for which no class has much evidence."""

    name = "energy"
    has_gaussian = False

    def _score(self, table: FeatureTable) -> np.ndarray:
        return -np.logaddexp.reduce(table.logits.astype(np.float64), axis=1)
