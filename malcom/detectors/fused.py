"""MALCOM joined with two detectors of meaning, so that it has no blind spot on other classes.

Each part's score becomes a surprise t (see tails.py), and the three are joined as a vector's length:

    score(x) = √(t(malcom-scaled)² + t(knn)² + t(energy)²)

One alarmed part is enough, where a sum would let two calm ones outvote it.
"""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from malcom.detectors.base import Detector, nest, pack_parts, restore_parts, unnest
from malcom.detectors.energy import Energy
from malcom.detectors.explanation import Explanation, explain_parts
from malcom.detectors.knn import Knn
from malcom.detectors.malcom_scaled import MalcomScaled
from malcom.detectors.tails import surprise
from malcom.errors import MalcomError
from malcom.features import FeatureTable
from malcom.features.inputs import draw_order

PARTS: dict[str, type[Detector]] = {part.name: part for part in (MalcomScaled, Knn, Energy)}
POWER = 2

STAND_IN_SHARE = 0.1
STAND_IN_RANGE = (50, 1000)
MIN_SHARED_IMAGES = 200
"""Fewer held-out images cannot give both the scales and the p-values: too many others would be flagged."""


class MalcomFused(Detector):
    """Flags an image that is unusual in texture, in meaning, or somewhat in both.

    Until `calibrate` is called, fitting images that were kept out of the fit set the parts' scales,
    so calibrating on 200 images or more changes the scores.
    """

    name = "malcom-fused"
    compresses = True

    parts_: dict[str, Detector]
    power_: float
    scales_: dict[str, np.ndarray]
    """For each part, the sorted scores against which its surprise is measured."""
    stand_in_scales_: dict[str, np.ndarray]

    def fit_beside(self, table: FeatureTable, held_out: FeatureTable, fitted: Mapping[str, Detector]) -> Self:
        """Fit on all of `table`, with `held_out` for the scales, reusing parts that are `fitted` already."""
        self._fit_parts(table, np.arange(len(table)), held_out, fitted)
        self.constant_gap_, self.held_out_scores_ = self.parts_[MalcomScaled.name].constant_gap_, None
        return self

    def join(self, part_scores: Mapping[str, np.ndarray]) -> np.ndarray:
        """The fused scores, from each part's own."""
        return np.linalg.norm(list(self._surprises(part_scores).values()), ord=self.power_, axis=0)

    def shares(self, table: FeatureTable) -> dict[str, np.ndarray]:
        """The score split exactly among the parts, (N,) each."""
        part_scores = self._part_scores(table)
        rest = self.join(part_scores) ** (self.power_ - 1)
        return {name: values**self.power_ / rest for name, values in self._surprises(part_scores).items()}

    def _fit(self, table: FeatureTable, rows: np.ndarray) -> None:
        if len(rows) < 4:
            raise MalcomError(f"{self.name} needs at least 4 fitting images, and got {len(rows)}.")
        count = max(2, min(int(np.clip(STAND_IN_SHARE * len(rows), *STAND_IN_RANGE)), len(rows) // 5))
        order = rows[draw_order(len(rows), self.seed)]  # the reference comes first, so it stays in the fit
        self._fit_parts(table, np.sort(order[:-count]), table.take(order[-count:]), {})

    def _fit_parts(
        self, table: FeatureTable, rows: np.ndarray, stand_in: FeatureTable, fitted: Mapping[str, Detector]
    ) -> None:
        self.parts_ = {
            name: fitted.get(name) or part(None).fit_table(table, rows) for name, part in PARTS.items()
        }
        self.notes_ = tuple(note for part in self.parts_.values() for note in part.notes_)
        self.power_ = POWER
        self.scales_ = self.stand_in_scales_ = self._sorted_scores(stand_in)

    def _learn_from_held_out(self, table: FeatureTable) -> None:
        enough = len(table) >= MIN_SHARED_IMAGES
        self.scales_ = self._sorted_scores(table) if enough else self.stand_in_scales_

    def _part_scores(self, table: FeatureTable) -> dict[str, np.ndarray]:
        return {name: part.score_table(table) for name, part in self.parts_.items()}

    def _sorted_scores(self, table: FeatureTable) -> dict[str, np.ndarray]:
        return {name: np.sort(scores) for name, scores in self._part_scores(table).items()}

    def _surprises(self, part_scores: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: surprise(part_scores[name], self.scales_[name]) for name in self.parts_}

    def _score(self, table: FeatureTable) -> np.ndarray:
        return self.join(self._part_scores(table))

    def _explain(self, row: FeatureTable) -> Explanation:
        shares = {name: float(share[0]) for name, share in self.shares(row).items()}
        return explain_parts(shares, {name: part.explain_table(row) for name, part in self.parts_.items()})

    def state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        arrays, recipes = pack_parts(self.parts_)
        scales = nest("scales", self.scales_) | nest("stand_in_scales", self.stand_in_scales_)
        return nest("parts", arrays) | scales, {"power": self.power_, "parts": recipes}

    def restore(self, arrays: Mapping[str, np.ndarray], recipe: Mapping[str, Any]) -> None:
        self.power_ = recipe["power"]
        self.parts_ = {name: PARTS[name](None) for name in recipe["parts"]}
        restore_parts(self, self.parts_, unnest("parts", arrays), recipe["parts"])
        self.scales_, self.stand_in_scales_ = unnest("scales", arrays), unnest("stand_in_scales", arrays)
