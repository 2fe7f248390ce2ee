"""MALCOM with two nuisances scaled away: the part of `malcom-fused` that sees texture.

    score(x) = d(x) / s(k)

d is MALCOM's distance with each layer's GAP scaled to unit length. Images of other classes excite a
network weakly, and unscaled they fall close to every class mean. k is the nearest class and s(k) the
usual distance of its fitting images, since some classes vary far more in texture than others.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from malcom.scorers.explanation import Explanation
from malcom.scorers.malcom import MalcomScorer
from malcom.scorers.own_classes import groups_of, own_classes
from malcom.scorers.pooling import Pooling
from malcom.scorers.state import State
from malcom.splitting import one_of_each, with_groups
from malcom.table import FeatureTable

EARLY_TAPS = 3
SPREAD_SAMPLE = 10_000
PRIOR_IMAGES = 20
"""Each class counts this many average images beside its own, so that a small one gets the common spread."""


class MalcomScaledScorer(MalcomScorer):
    """Flags unusual texture, whatever the strength of the response and whichever the class."""

    name = "malcom-scaled"
    title = "MALCOM scaled"
    source = "this project"
    summary = "textures, and means at unit length"

    spreads_: np.ndarray
    """s for each class mean, relative to that of all classes together."""
    foreign_classes_ = False
    """Whether its classes are not the network's, so that explanations name none."""

    def choose(self, table: FeatureTable) -> Pooling:
        return Pooling(("gap", "tncd"), table.layer_names, unit_gap=True)

    def fit(self, table: FeatureTable) -> Self:
        table = with_groups(table)
        classes = own_classes(table)
        self.foreign_classes_ = not np.array_equal(classes, table.fitting_labels)
        super().fit(table.with_labels(classes))
        sample = np.random.default_rng(0).permutation(one_of_each(groups_of(table)))[:SPREAD_SAMPLE]
        measured = [self._nearest(chunk) for chunk in table.chunks(sample)]
        distances, nearest = map(np.concatenate, zip(*measured, strict=True))
        count = len(self.gaussian_.means)
        sums = np.bincount(nearest, distances / distances.mean(), count)
        self.spreads_ = (sums + PRIOR_IMAGES) / (np.bincount(nearest, minlength=count) + PRIOR_IMAGES)
        return self

    def ood_score(self, table: FeatureTable) -> np.ndarray:
        distances, nearest = self._nearest(table)
        return distances / self.spreads_[nearest]

    def contributions(self, table: FeatureTable) -> np.ndarray:
        return super().contributions(table) / self.spreads_[self._nearest(table)[1], None]

    def explain(self, row: FeatureTable) -> Explanation:
        explanation = super().explain(row)
        return replace(explanation, nearest_class=None) if self.foreign_classes_ else explanation

    def state(self) -> State:
        arrays, recipe = super().state()
        foreign = {"foreign_classes": True} if self.foreign_classes_ else {}
        return arrays | {"spreads": self.spreads_}, recipe | foreign

    def restore(self, arrays: Mapping[str, np.ndarray], recipe: Mapping[str, Any]) -> None:
        pooling = dict(recipe)
        self.foreign_classes_ = pooling.pop("foreign_classes", False)
        super().restore(arrays, pooling)
        self.spreads_ = arrays["spreads"]

    def _nearest(self, table: FeatureTable) -> tuple[np.ndarray, np.ndarray]:
        return self.gaussian_.nearest(self.pooling_.features(table))


class EarlyMalcomScorer(MalcomScaledScorer):
    """The same on the first taps alone. A backbone's many later channels would drown their texture."""

    name, title = MalcomScaledScorer.name, MalcomScaledScorer.title

    def choose(self, table: FeatureTable) -> Pooling:
        return replace(super().choose(table), layers=table.layer_names[:EARLY_TAPS])
