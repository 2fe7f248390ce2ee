"""The largest softmax probability p (Hendrycks and Gimpel 2017), as the log odds against it.

    score(x) = log((1 − p) / p) = logsumexp(the other logits) − the largest logit

This ranks images as −p does, and still tells them apart where p has rounded to 1.
"""

import numpy as np

from malcom.scorers.base import Scorer
from malcom.table import FeatureTable


class BaselineScorer(Scorer):
    """Flags the images about which the network is least sure."""

    name = "baseline"
    title = "Baseline"
    source = "Hendrycks and Gimpel 2017"
    summary = "a low top probability"
    needs = ("logits",)

    def ood_score(self, table: FeatureTable) -> np.ndarray:
        logits = np.sort(np.asarray(table.logits, np.float64), axis=1)
        return np.logaddexp.reduce(logits[:, :-1], axis=1) - logits[:, -1]
