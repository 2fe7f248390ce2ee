"""The largest softmax probability p (Hendrycks and Gimpel 2017), as the log odds against it.

    score(x) = log((1 − p) / p) = logsumexp(the other logits) − the largest logit

This ranks images as −p does, and still tells them apart where p has rounded to 1.
"""

import numpy as np

from malcom.detectors.base import Detector
from malcom.features import FeatureTable


class Baseline(Detector):
    """Flags the images about which the network is least sure."""

    name = "baseline"
    has_gaussian = False

    def _score(self, table: FeatureTable) -> np.ndarray:
        logits = np.sort(table.logits.astype(np.float64), axis=1)
        return np.logaddexp.reduce(logits[:, :-1], axis=1) - logits[:, -1]
