"""Relative Mahalanobis distance (Ren et al. 2021).

    score(x) = mahalanobis(x) − the squared distance under one Gaussian for all classes

Directions in which all classes look alike count in both terms, and cancel.
"""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from malcom.scorers.base import JoinedScorer
from malcom.scorers.mahalanobis import MahalanobisScorer
from malcom.scorers.state import State, pack_parts, restore_parts
from malcom.splitting import with_groups
from malcom.support.notes import Detail
from malcom.table import FeatureTable


class BackgroundScorer(MahalanobisScorer):
    """The Mahalanobis distance under one Gaussian for all classes."""

    name = "background"
    title = "Background"
    summary = "distance to all images, taken off"

    def fit(self, table: FeatureTable) -> Self:
        return super().fit(table.with_labels(np.zeros(len(table), np.int64)))


class RelativeMahalanobisScorer(JoinedScorer):
    """Flags the images that fit no class, though they may fit the data as a whole."""

    name = "relative-mahalanobis"
    title = "Relative Mahalanobis"
    source = "Ren et al. 2021"
    summary = "fits no class in particular"
    needs = ("gap", "embedding")

    def fit(self, table: FeatureTable) -> Self:
        table = with_groups(table)
        by_class = MahalanobisScorer().fit(table)
        self.parts_ = {"mahalanobis": by_class, "background": BackgroundScorer().fit(table)}
        self.notes_ = by_class.notes_
        if len(by_class.gaussian_.classes) == 1:
            self.note(
                Detail(f"{self.name} needs at least 2 classes with 2 images each; all its scores are 0.")
            )
        return self

    def shares(self, table: FeatureTable) -> dict[str, np.ndarray]:
        by_class, background = (part.ood_score(table) for part in self.parts_.values())
        return {"mahalanobis": by_class, "background": -background}

    def state(self) -> State:
        return pack_parts(self.parts_)

    def restore(self, arrays: Mapping[str, np.ndarray], recipe: Mapping[str, Any]) -> None:
        self.parts_ = {"mahalanobis": MahalanobisScorer(), "background": BackgroundScorer()}
        restore_parts(self.parts_, arrays, recipe)
