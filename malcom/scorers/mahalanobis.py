"""Mahalanobis distance on pooled feature maps (Lee et al. 2018, without input perturbation).

    score(x) = min over classes k of (m(x) − μₖ)ᵀ Σ⁺ (m(x) − μₖ)

m(x) is the mean of each map (GAP) of the last tapped layer. On a transformer or a network without a head
it is the embedding. Subclasses choose other features.
"""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import pandas as pd

from malcom.scorers.base import Scorer
from malcom.scorers.explanation import Explanation
from malcom.scorers.gaussian import Gaussian
from malcom.scorers.own_classes import groups_of
from malcom.scorers.places import add_up, rescale
from malcom.scorers.pooling import Pooling, last_features
from malcom.scorers.state import State
from malcom.table import NO_LABEL, FeatureTable


class MahalanobisScorer(Scorer):
    """Flags the images whose features lie far from those of every class."""

    name = "mahalanobis"
    title = "Mahalanobis"
    source = "Lee et al. 2018"
    summary = "distance to the nearest class"
    needs: tuple[str, ...] = ("gap", "embedding")

    pooling_: Pooling
    gaussian_: Gaussian

    def choose(self, table: FeatureTable) -> Pooling:
        """Return this method's features, among those of `table`."""
        return last_features(table)

    def fit(self, table: FeatureTable) -> Self:
        self.pooling_ = pooling = self.choose(table)
        self.gaussian_ = Gaussian.fit(
            lambda: map(pooling.features, table.chunks()),
            table.fitting_labels,
            self.note,
            pooling.blocks(table),
            distinct=len(np.unique(groups_of(table))),
            predicted=not table.headless and bool((table.labels == NO_LABEL).any()),
        )
        return self

    def ood_score(self, table: FeatureTable) -> np.ndarray:
        return self.gaussian_.distances(self.pooling_.features(table))

    def contributions(self, table: FeatureTable) -> np.ndarray:
        """Return (N, d): the score of each row of `table`, split over the features of `pooling_.names`."""
        return self.gaussian_.contributions(self.pooling_.features(table))

    def explain(self, row: FeatureTable) -> Explanation:
        frame = pd.DataFrame(self.pooling_.names(row), columns=["layer", "channel", "kind"])
        frame["value"] = self.contributions(row)[0]
        nearest = int(self.gaussian_.nearest_classes(self.pooling_.features(row))[0])
        return Explanation(float(self.score_table(row)[0]), frame, nearest_class=nearest)

    def measures(self, table: FeatureTable) -> dict[str, np.ndarray]:
        """Return the "features" and their "contributions", (N, d) each."""
        return {"features": self.pooling_.features(table), "contributions": self.contributions(table)}

    def locate(self, table: FeatureTable, maps: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return heat whose mean is the score. The distance is Σ⁺δ · δ, and δ a mean over the cells."""
        pooling, features = self.pooling_, self.pooling_.features(table)
        slopes = self.gaussian_.slopes(features)
        blocks = np.array([(layer, kind) for layer, _, kind in pooling.names(table)])
        grids = []
        for layer in pooling.layers:
            weights = slopes[:, (blocks == (layer, "gap")).all(axis=1)]
            if pooling.unit_gap:
                lengths = np.linalg.norm(table.values("gap", table.columns(layer)), axis=1, keepdims=True)
                weights = weights / np.maximum(lengths, 1e-30)
            grids.append(np.einsum("nc,nchw->nhw", weights, maps[layer]))
        distances = self.gaussian_.distances(features)
        return rescale(add_up(grids, distances), distances, self.ood_score(table))

    def locates(self) -> bool:
        """Return whether it reads the maps' means: an embedding has no places."""
        return "gap" in self.pooling_.kinds

    def state(self) -> State:
        return self.gaussian_.to_arrays(), asdict(self.pooling_)

    def restore(self, arrays: Mapping[str, np.ndarray], recipe: Mapping[str, Any]) -> None:
        self.gaussian_, self.pooling_ = Gaussian.from_arrays(arrays), Pooling(**recipe)


class AssembledMahalanobisScorer(MahalanobisScorer):
    """The same on the GAP of all tapped layers at once."""

    name = "mahalanobis-assemble"
    title = "Mahalanobis, all layers"
    source = "the MALCOM paper, 2020"
    needs = ("gap",)

    def choose(self, table: FeatureTable) -> Pooling:
        return Pooling(("gap",), table.layer_names)


class PoolingScorer(MahalanobisScorer):
    """The same on any choice of features, as in an ablation."""

    def __init__(self, pooling: Pooling):
        self.pooling = pooling

    def choose(self, table: FeatureTable) -> Pooling:
        return self.pooling
