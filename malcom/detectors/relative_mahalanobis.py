"""Relative Mahalanobis distance (Ren et al. 2021).

    score(x) = mahalanobis(x) − the squared distance under one Gaussian for all classes

Directions in which all classes look alike count in both terms, and cancel.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from malcom.detectors.base import Detector, pack_parts, restore_parts
from malcom.detectors.explanation import Explanation, explain_parts
from malcom.detectors.mahalanobis import Mahalanobis
from malcom.features import FeatureTable
from malcom.notes import Detail


class RelativeMahalanobis(Detector):
    """Flags the images that fit no class, though they may fit the data as a whole."""

    name = "relative-mahalanobis"
    parts_: dict[str, Mahalanobis]

    def _fit(self, table: FeatureTable, rows: np.ndarray) -> None:
        by_class, background = Mahalanobis(None), Mahalanobis(None)
        by_class.fit_table(table, rows)
        background.fit_table(table.with_labels(np.zeros(len(table), np.int64)), rows)
        self.parts_ = {"mahalanobis": by_class, "background": background}
        self.notes_ = by_class.notes_
        if len(by_class.gaussian_.classes) == 1:
            text = "relative-mahalanobis needs at least 2 classes with 2 images each; all its scores are 0."
            self._note(Detail(text))

    def _score(self, table: FeatureTable) -> np.ndarray:
        return self.parts_["mahalanobis"].score_table(table) - self.parts_["background"].score_table(table)

    def _explain(self, row: FeatureTable) -> Explanation:
        parts = {name: part.explain_table(row) for name, part in self.parts_.items()}
        return explain_parts(
            {"mahalanobis": parts["mahalanobis"].score, "background": -parts["background"].score}, parts
        )

    def state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        return pack_parts(self.parts_)

    def restore(self, arrays: Mapping[str, np.ndarray], recipe: Mapping[str, Any]) -> None:
        self.parts_ = {name: Mahalanobis(None) for name in ("mahalanobis", "background")}
        restore_parts(self, self.parts_, arrays, recipe)
