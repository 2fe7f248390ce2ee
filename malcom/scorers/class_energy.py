"""The energy score, for a network that knows more classes than the user has.

    score(x) = log(1 + Σ exp(logit) over the other outputs) − log Σ exp(logit) over the user's outputs

These are the log odds against the user's classes. With no other outputs it is `energy`.
"""

from typing import Self

import numpy as np

from malcom.scorers.base import Scorer
from malcom.scorers.own_classes import own_outputs
from malcom.support.notes import Detail
from malcom.table import FeatureTable


class ClassEnergyScorer(Scorer):
    """Flags the images that the network takes for none of the user's classes."""

    name = "class-energy"
    title = "Class energy"
    source = "this project"
    summary = "little evidence for your classes"
    needs = ("logits",)

    own_: np.ndarray
    """(classes,) bool: whether each output stands for one of the user's classes."""

    def fit(self, table: FeatureTable) -> Self:
        self.own_ = np.isin(np.arange(table.class_count), own_outputs(table))
        if not self.own_.any():
            self.own_ = ~self.own_
            self.note(Detail("The network's outputs do not match your classes, so class-energy is energy."))
        return self

    def ood_score(self, table: FeatureTable) -> np.ndarray:
        logits = np.asarray(table.logits, np.float64)
        against = np.logaddexp.reduce(logits[:, ~self.own_], axis=1, initial=0)
        return against - np.logaddexp.reduce(logits[:, self.own_], axis=1)
