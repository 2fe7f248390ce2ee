"""MALCOM joined with detectors of meaning, so that it has no blind spot on other classes.

Each part's score becomes a surprise t (see tails.py). Parts that say much the same form a group and
share one vote, their mean. The groups are joined as a vector's length:

    score(x) = √(Σ over groups of mean(t)²)
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from malcom.detectors.base import Detector, nest, pack_parts, restore_parts, unnest
from malcom.detectors.energy import Energy
from malcom.detectors.explanation import Explanation, explain_parts
from malcom.detectors.knn import Knn
from malcom.detectors.malcom_scaled import MalcomScaled
from malcom.detectors.relative_mahalanobis import RelativeMahalanobis
from malcom.detectors.tails import surprise
from malcom.errors import MalcomError
from malcom.features import FeatureTable
from malcom.features.inputs import draw_order

PARTS: dict[str, type[Detector]] = {
    part.name: part for part in (MalcomScaled, Knn, Energy, RelativeMahalanobis)
}
GROUPS = [["malcom-scaled"], ["knn", "relative-mahalanobis"], ["energy"]]
POWER = 2

STAND_IN_SHARE = 0.1
STAND_IN_RANGE = (50, 1000)
MIN_SHARED_IMAGES = 200


class MalcomFused(Detector):
    """Flags an image that is unusual in texture, in meaning, or somewhat in both.

    Until `calibrate` is called, fitting images that were kept out of the fit set the parts' scales,
    so calibrating on 200 images or more changes the scores.
    """

    name = "malcom-fused"
    compresses = True

    parts_: dict[str, Detector]
    groups_: list[list[str]]
    power_: float
    scales_: dict[str, np.ndarray]
    """For each part, the sorted scores against which its surprise is measured."""
    stand_in_scales_: dict[str, np.ndarray]

    def surprises(self, table: FeatureTable) -> dict[str, np.ndarray]:
        """Each part's −log tail share, (N,)."""
        return {
            name: surprise(part.score_table(table), self.scales_[name]) for name, part in self.parts_.items()
        }

    def shares(self, table: FeatureTable) -> dict[str, np.ndarray]:
        """The score split exactly among the parts, (N,) each."""
        surprises = self.surprises(table)
        votes = [np.mean([surprises[name] for name in group], axis=0) for group in self.groups_]
        total = np.linalg.norm(votes, ord=self.power_, axis=0)
        return {
            name: surprises[name] / len(group) * (vote / total) ** (self.power_ - 1)
            for group, vote in zip(self.groups_, votes, strict=True)
            for name in group
        }

    def _fit(self, table: FeatureTable, rows: np.ndarray) -> None:
        if len(rows) < 4:
            raise MalcomError(f"{self.name} needs at least 4 fitting images, and got {len(rows)}.")
        count = max(2, min(int(np.clip(STAND_IN_SHARE * len(rows), *STAND_IN_RANGE)), len(rows) // 5))
        order = rows[draw_order(len(rows), self.seed)]  # the reference comes first, so it stays in the fit
        fitted, stand_in = np.sort(order[:-count]), table.take(order[-count:])
        self.groups_, self.power_ = GROUPS, POWER
        self.parts_ = {name: PARTS[name](None).fit_table(table, fitted) for group in GROUPS for name in group}
        for part in self.parts_.values():
            for note in part.notes_:
                self._note(note)
        self.scales_ = self.stand_in_scales_ = self._sorted_scores(stand_in)

    def _learn_from_held_out(self, table: FeatureTable) -> None:
        # A few images cannot give both the scales and the p-values: too many others would be flagged.
        enough = len(table) >= MIN_SHARED_IMAGES
        self.scales_ = self._sorted_scores(table) if enough else self.stand_in_scales_

    def _sorted_scores(self, table: FeatureTable) -> dict[str, np.ndarray]:
        return {name: np.sort(part.score_table(table)) for name, part in self.parts_.items()}

    def _score(self, table: FeatureTable) -> np.ndarray:
        return np.sum(list(self.shares(table).values()), axis=0)

    def _explain(self, row: FeatureTable) -> Explanation:
        shares = {name: float(share[0]) for name, share in self.shares(row).items()}
        return explain_parts(shares, {name: part.explain_table(row) for name, part in self.parts_.items()})

    def state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        arrays, recipes = pack_parts(self.parts_)
        scales = nest("scales", self.scales_) | nest("stand_in_scales", self.stand_in_scales_)
        return nest("parts", arrays) | scales, {
            "groups": self.groups_,
            "power": self.power_,
            "parts": recipes,
        }

    def restore(self, arrays: Mapping[str, np.ndarray], recipe: Mapping[str, Any]) -> None:
        self.groups_, self.power_ = recipe["groups"], recipe["power"]
        self.parts_ = {name: PARTS[name](None) for group in self.groups_ for name in group}
        restore_parts(self, self.parts_, unnest("parts", arrays), recipe["parts"])
        self.scales_, self.stand_in_scales_ = unnest("scales", arrays), unnest("stand_in_scales", arrays)
