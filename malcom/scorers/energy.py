"""The energy score (Liu et al. 2020).

score(x) = −logsumexp(logits)
"""

import numpy as np

from malcom.scorers.base import Scorer
from malcom.table import FeatureTable


class EnergyScorer(Scorer):
    """Flags the images for which no class has much evidence."""

    name = "energy"
    title = "Energy"
    source = "Liu et al. 2020"
    summary = "little evidence for any class"
    needs = ("logits",)

    def ood_score(self, table: FeatureTable) -> np.ndarray:
        return -np.logaddexp.reduce(np.asarray(table.logits, np.float64), axis=1)
