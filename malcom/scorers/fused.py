"""MALCOM joined with detectors of meaning and of strength, so that each covers the others' blind spots.

Each part's score becomes a surprise t, the −log of its p-value. These are joined as a vector's length:

    score(x) = √(Σ weight · max(t − floor, 0)²)

One alarmed part is enough, where a sum would let the calm ones outvote it. The two parts that read the
embedding count half each. `energy` is `class-energy`, and counts only if the network's outputs stand for
the user's classes. `mahalanobis` sees the strength of the last features, which the others scale away or take
for confidence. It hardly notices meaning, so a floor keeps its ordinary spread out of the score. MALCOM
counts in full on the user's own classifier, whose embedding has learned to forget all but the class. On any
other network it counts less, and reads only the first taps. The high scores of rare classes are then lowered
(see rare_classes.py).
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np

from malcom.scorers.base import JoinedScorer, Scorer
from malcom.scorers.class_energy import ClassEnergyScorer
from malcom.scorers.energy import EnergyScorer
from malcom.scorers.explanation import Explanation
from malcom.scorers.kernel_probe import KernelProbeScorer
from malcom.scorers.knn import KnnScorer
from malcom.scorers.mahalanobis import MahalanobisScorer
from malcom.scorers.malcom_scaled import EarlyMalcomScorer, MalcomScaledScorer
from malcom.scorers.own_classes import groups_of, is_own_classifier, own_classes, own_outputs
from malcom.scorers.rare_classes import RareClasses, class_means, find_rare, rows_to_measure, too_few_note
from malcom.scorers.state import State, nest, pack_parts, restore_parts, unnest
from malcom.splitting import hold_out, one_of_each, with_groups
from malcom.support.errors import MalcomError
from malcom.table import FeatureTable, draw_order

WEIGHTS = {"malcom-scaled": 1.0, "knn": 0.5, "kernel-probe": 0.5, "energy": 1.0, "mahalanobis": 1.0}
CNN_TEXTURE_WEIGHT, TRANSFORMER_TEXTURE_WEIGHT = 0.6, 0.25
"""MALCOM's weight on a network that is not the user's own classifier."""
FLOORS = {"mahalanobis": float(-np.log(0.05))}
"""This part counts only beyond the 95th percentile of normal images."""
NEIGHBOUR = 1
"""Any higher rank would reach into other classes from a small one."""
POWER = 2
FOLDS = 4

TAIL_SHARE, MIN_TAIL_IMAGES = 0.02, 10
KEPT_OUT_SHARE, KEPT_OUT_RANGE = 0.1, (50, 1000)
"""Of the fitting images, which set the parts' scales until there are enough calibration images."""
MIN_SHARED_IMAGES = 200
"""Fewer held-out images cannot give both the scales and the p-values: too many others would be flagged."""


class UnusedEnergy(Scorer):
    """Takes the place of the `energy` part where the logits say nothing about the user's classes."""

    name = "energy"
    title = "Class energy"
    summary = "not used: no logits for your classes"

    def ood_score(self, table: FeatureTable) -> np.ndarray:
        return np.zeros(len(table))


class FusedScorer(JoinedScorer):
    """Flags an image that is unusual in texture, in meaning or in strength, or somewhat in all.

    Until it is calibrated, fitting images that were kept out of the fit set the parts' scales, so
    calibrating on 200 images or more changes the scores.

    Args:
        seed: draws the fitting images that are kept out. None takes the detector's or the pair's.
    """

    name = "malcom-fused"
    title = "MALCOM fused"
    source = "this project"
    summary = "texture and meaning, joined"
    needs: tuple[str, ...] = ("gap", "lengths", "embedding")

    power_: float
    part_weights_: dict[str, float]
    """What each part's squared surprise is multiplied by."""
    part_floors_: dict[str, float]
    """What is first taken from some parts' surprise."""
    scales_: dict[str, np.ndarray]
    """For each part, the sorted scores against which its surprise is measured."""
    fitted_scales_: dict[str, np.ndarray]
    """The scales as `fit` left them."""
    rare_: RareClasses | None = None

    def __init__(self, seed: int | None = None):
        self.seed = seed

    def fit(self, table: FeatureTable) -> Self:
        table = with_groups(table)
        groups = groups_of(table)
        if (different := len(np.unique(groups))) < 4:
            raise MalcomError(f"It needs at least 4 fitting images that differ, and got {different}.")
        count = max(2, min(int(np.clip(KEPT_OUT_SHARE * different, *KEPT_OUT_RANGE)), different // 5))
        order = draw_order(len(table), self.seed or 0)
        order = order[groups[order] != groups[order[0]]]  # the first is the reference, which stays in the fit
        held = hold_out(groups, count, order[::-1])
        return self._fit_parts(table.take(~held), table.take(held).take(one_of_each(groups[held])))

    def fit_beside(self, table: FeatureTable, held_out: FeatureTable) -> Self:
        if len(held_out) < MIN_SHARED_IMAGES:
            return self.fit(table)
        return self._fit_parts(with_groups(table), held_out)

    def calibrate(self, held_out: FeatureTable) -> None:
        part_scores = _score_parts(self.parts_, held_out) if len(held_out) >= MIN_SHARED_IMAGES else None
        self.scales_ = _sorted(part_scores) if part_scores else self.fitted_scales_
        if self.rare_:
            self.rare_ = self.rare_.calibrated(self.join(part_scores) if part_scores else None)

    @property
    def compressed_taps(self) -> int:
        return len(cast(MalcomScaledScorer, self.parts_["malcom-scaled"]).pooling_.layers)

    def join(self, part_scores: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the joined scores (N,), from each part's own by its name. No class is evened out."""
        return self._length(self._surprises(part_scores, self.scales_))

    def ood_score(self, table: FeatureTable) -> np.ndarray:
        return self._even_out(self.join(_score_parts(self.parts_, table)), table)

    def shares(self, table: FeatureTable) -> dict[str, np.ndarray]:
        surprises = self._surprises(_score_parts(self.parts_, table), self.scales_)
        joined = self._length(surprises)
        scores = self._even_out(joined, table)
        return {name: scores * (values / joined) ** self.power_ for name, values in surprises.items()}

    def explain(self, row: FeatureTable) -> Explanation:
        explanation = super().explain(row)
        if explanation.parts["malcom-scaled"].nearest_class is not None:
            return explanation
        # The Gaussian parts have the same classes, and those are not the network's.
        parts = {name: replace(part, nearest_class=None) for name, part in explanation.parts.items()}
        return replace(explanation, parts=parts)

    def state(self) -> State:
        arrays, recipes = pack_parts(self.parts_)
        recipe = {
            "power": self.power_,
            "parts": recipes,
            "weights": self.part_weights_,
            "floors": self.part_floors_,
        }
        if probe := self.parts_.get("kernel-probe"):
            del arrays["kernel-probe/bank"]  # it is that of knn
            recipe["probe"] = probe.settings()
        scales = nest("scales", self.scales_) | nest("stand_in_scales", self.fitted_scales_)
        rare = nest("rare", self.rare_.to_arrays()) if self.rare_ else {}
        return nest("parts", arrays) | scales | rare, recipe

    def restore(self, arrays: Mapping[str, np.ndarray], recipe: Mapping[str, Any]) -> None:
        """Take back a state with the parts, layers and weights that it was saved with, not those of `fit`."""
        self.power_, self.part_weights_, saved = recipe["power"], recipe["weights"], unnest("parts", arrays)
        self.part_floors_ = recipe.get("floors", {})
        energy = EnergyScorer() if self.part_weights_["energy"] else UnusedEnergy()
        known = {
            "malcom-scaled": MalcomScaledScorer(),
            "knn": KnnScorer(),
            "kernel-probe": KernelProbeScorer(**recipe.get("probe", {})),
            "energy": ClassEnergyScorer() if "energy/own" in saved else energy,
            "mahalanobis": MahalanobisScorer(),
        }
        self.parts_ = {name: part for name, part in known.items() if name in recipe["parts"]}
        restore_parts(self.parts_, saved | {"kernel-probe/bank": saved["knn/bank"]}, recipe["parts"])
        self.scales_, self.fitted_scales_ = unnest("scales", arrays), unnest("stand_in_scales", arrays)
        self.rare_ = RareClasses.from_arrays(rare) if (rare := unnest("rare", arrays)) else None

    def _measure_rare_classes(self, table: FeatureTable) -> RareClasses | None:
        """Score a sample of `table` with parts that were fitted on neither the image nor its near copies."""
        classes, groups = own_classes(table), groups_of(table)
        if not len(rare := find_rare(classes, groups)):
            return None
        rows = rows_to_measure(classes, groups, rare, self.seed or 0)
        part_scores = {name: np.empty(len(rows)) for name in self.parts_}
        for fold in (slice(start, None, FOLDS) for start in range(FOLDS)):  # each class is spread over them
            parts = self.parts_ | _distance_parts(table.take(~np.isin(groups, groups[rows[fold]])))
            for name, scores in _score_parts(parts, table.take(rows[fold])).items():
                part_scores[name][fold] = scores
        common = ~np.isin(classes[rows], rare)
        scales = {name: np.sort(scores[common]) for name, scores in part_scores.items()}
        scores = self._length(self._surprises(part_scores, scales))
        means = None if is_own_classifier(table) else class_means(table, classes)
        return RareClasses.fit(scores, classes[rows], rare, means)

    def _fit_parts(self, table: FeatureTable, held_out: FeatureTable) -> Self:
        uses_logits = len(own_outputs(table)) > 0
        energy = ClassEnergyScorer().fit(table) if uses_logits else UnusedEnergy()
        parts = _distance_parts(table) | {"energy": energy}
        self.parts_ = {name: parts[name] for name in WEIGHTS}
        self.power_, self.part_weights_, self.part_floors_ = POWER, dict(WEIGHTS), dict(FLOORS)
        if not is_own_classifier(table):
            texture = TRANSFORMER_TEXTURE_WEIGHT if table.has_tokens else CNN_TEXTURE_WEIGHT
            self.part_weights_["malcom-scaled"] = texture
        if not uses_logits:
            self.part_weights_["energy"] = 0.0
        self.rare_ = self._measure_rare_classes(table)
        self.notes_ = tuple(dict.fromkeys(note for part in self.parts_.values() for note in part.notes_))
        if note := too_few_note(table.folder_labels, groups_of(table)):
            self.note(note)
        self.scales_ = self.fitted_scales_ = _sorted(_score_parts(self.parts_, held_out))
        return self

    def _even_out(self, scores: np.ndarray, table: FeatureTable) -> np.ndarray:
        return self.rare_.even_out(scores, table) if self.rare_ else scores

    def _length(self, surprises: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.linalg.norm(list(surprises.values()), ord=self.power_, axis=0)

    def _surprises(
        self, part_scores: Mapping[str, np.ndarray], scales: Mapping[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """Return each part's surprise above its floor, scaled so that its square carries the weight."""
        return {
            name: self.part_weights_[name] ** (1 / self.power_)
            * np.maximum(surprise(part_scores[name], scales[name]) - self.part_floors_.get(name, 0), 0)
            for name in self.parts_
        }


def surprise(scores: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """Return −log of the share of the sorted `held_out` scores that are at least as high as each of `scores`.

    Between held-out scores the value is interpolated. Past their 98th percentile it goes on along an
    exponential tail fitted to those beyond, so that extreme images do not tie.
    """
    count = len(held_out)
    first = np.flatnonzero(np.concatenate([[True], held_out[1:] > held_out[:-1]]))
    levels = -np.log((count - first) / (count + 1))
    in_tail = min(max(round(TAIL_SHARE * count), MIN_TAIL_IMAGES), count - 1)
    start = held_out[-in_tail - 1]
    excess = held_out[held_out > start] - start
    scale = excess.mean() if len(excess) else max(np.ptp(held_out), abs(start), 1.0)
    return (
        np.interp(np.minimum(scores, start), held_out[first], levels) + np.maximum(scores - start, 0) / scale
    )


def _sorted(part_scores: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: np.sort(scores) for name, scores in part_scores.items()}


def _score_parts(parts: Mapping[str, Scorer], table: FeatureTable) -> dict[str, np.ndarray]:
    """Return the scores (N,) that each of `parts` gives `table`."""
    probe, pieces = parts.get("kernel-probe"), {name: [np.zeros(0)] for name in parts}
    for chunk in table.chunks():
        known = {}
        if isinstance(probe, KernelProbeScorer):  # its search finds the neighbour of knn too
            shares = probe.measures(chunk)["shares"]
            known = {"knn": np.sqrt(shares[:, 0] * probe.width_), "kernel-probe": shares.sum(axis=1)}
        for name, part in parts.items():
            pieces[name].append(known[name] if name in known else part.ood_score(chunk))
    return {name: np.concatenate(scores) for name, scores in pieces.items()}


def _distance_parts(table: FeatureTable) -> dict[str, Scorer]:
    """Return the parts that measure an image against the fitting images, fitted on `table`."""
    probe, knn = KernelProbeScorer().fit(table), KnnScorer(NEIGHBOUR)
    # One bank serves both, in memory and on disk.
    knn.restore({"bank": probe.bank_}, {"neighbour": NEIGHBOUR, "on_embedding": True})
    texture = MalcomScaledScorer() if is_own_classifier(table) else EarlyMalcomScorer()
    return {
        "malcom-scaled": texture.fit(table),
        "knn": knn,
        "kernel-probe": probe,
        "mahalanobis": MahalanobisScorer().fit(table.with_labels(own_classes(table))),
    }
