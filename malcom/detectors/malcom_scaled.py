"""MALCOM with two nuisances scaled away: the part of `malcom-fused` that sees texture.

    score(x) = d(x) / s(k)

d is MALCOM's distance with each layer's GAP scaled to unit length. Images of other classes excite a
network weakly, and unscaled they fall close to every class mean. k is the nearest class and s(k) the
usual distance of its fitting images, since some classes vary far more in texture than others.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from malcom.detectors.pooled import PooledDetector, Pooling
from malcom.features import FeatureTable

SPREAD_SAMPLE = 10_000
PRIOR_IMAGES = 20
"""Each class counts this many average images beside its own, so that a small one gets the common spread."""


class MalcomScaled(PooledDetector):
    name = "malcom-scaled"
    compresses = True
    spreads_: np.ndarray
    """s for each class mean, relative to that of all classes together."""

    def contributions(self, table: FeatureTable) -> np.ndarray:
        _, nearest = self.gaussian_.nearest(self.pooling_.features(table))
        return super().contributions(table) / self.spreads_[nearest, None]

    def _choose(self, layers: list[str]) -> Pooling:
        return Pooling(("gap", "tncd"), layers, unit_gap=True)

    def _fit(self, table: FeatureTable, rows: np.ndarray) -> None:
        super()._fit(table, rows)
        sample = np.random.default_rng(0).permutation(rows)[:SPREAD_SAMPLE]
        measured = [self.gaussian_.nearest(self.pooling_.features(chunk)) for chunk in table.chunks(sample)]
        distances, nearest = (np.concatenate(column) for column in zip(*measured, strict=True))
        count = len(self.gaussian_.means)
        sums, sizes = (
            np.bincount(nearest, distances / distances.mean(), count),
            np.bincount(nearest, minlength=count),
        )
        self.spreads_ = (sums + PRIOR_IMAGES) / (sizes + PRIOR_IMAGES)

    def _score(self, table: FeatureTable) -> np.ndarray:
        distances, nearest = self.gaussian_.nearest(self.pooling_.features(table))
        return distances / self.spreads_[nearest]

    def state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        arrays, recipe = super().state()
        return arrays | {"spreads": self.spreads_}, recipe

    def restore(self, arrays: Mapping[str, np.ndarray], recipe: Mapping[str, Any]) -> None:
        super().restore(arrays, recipe)
        self.spreads_ = arrays["spreads"]
