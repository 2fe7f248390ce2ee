"""A fitted scorer with the scores of held-out normal images: from a feature table to verdicts.

fitting table ─► fit_scorer ─► Calibrated ─► score ─► rank among the held-out scores ─► p-value ─► verdict
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from malcom.detectors import calibration, checks
from malcom.detectors.calibration import DEFAULT_FALSE_ALARM_RATE, ClassCalibration, check_rate
from malcom.detectors.drift import Drift
from malcom.detectors.fitting_images import FittingImages
from malcom.scorers.base import Scorer
from malcom.scorers.explanation import Explanation
from malcom.scorers.places import heat_maps
from malcom.support.errors import CannotLocateError, MalcomError, NotFittedError, ScorerError
from malcom.support.notes import warn
from malcom.table import NO_LABEL, UNLINKED, FeatureTable

SAMPLE_ROWS = 8


def fit_scorer(
    scorer: Scorer,
    table: FeatureTable,
    held_out: FeatureTable | None = None,
    false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE,
    *,
    seed: int = 0,
) -> "Calibrated":
    """Fit a copy of `scorer` on `table`. Detectors, pairs and video all fit here.

    Args:
        held_out: normal images that set the threshold for `false_alarm_rate`. Without them, the result
            gives scores, and verdicts only after its `calibrate`.
        seed: fills a scorer's `seed=None`.
    """
    constant_gap = checks.constant_means(table)
    scorer = fitted_copy(scorer, table, held_out, seed)
    fitted = Calibrated(scorer, scorer.notes_, constant_gap, FittingImages.of(table))
    return fitted if held_out is None else fitted.calibrate(held_out, false_alarm_rate)


def fitted_copy(scorer: Scorer, table: FeatureTable, held_out: FeatureTable | None, seed: int) -> Scorer:
    """Return a copy of `scorer` that is fitted on `table`. `held_out` and `seed` are as in `fit_scorer`."""
    scorer = copy.deepcopy(scorer)
    if getattr(scorer, "seed", 0) is None:
        scorer.set_params(seed=int(seed))
    scorer.check_applies(table)
    scorer.notes_ = ()
    with scorer.working_on(table, "fitting") as fitting:
        if held_out is None:
            scorer.fit(fitting)
        else:
            scorer.fit_beside(fitting, held_out.read_only())
    return scorer


@dataclass(frozen=True, eq=False)
class Calibrated:
    """What was learned from normal images. It never changes, so pairs and threads share it."""

    scorer: Scorer
    notes: tuple[str, ...]
    """What a user should know of the fit."""
    constant_gap: np.ndarray
    """(D,): a channel's mean if that was the same on all fitting images, else NaN."""
    fitting_images: FittingImages | None
    """None in files of formats 1 and 2."""
    held_out_scores: np.ndarray | None = None
    """Sorted. None before `calibrate`."""
    held_out_predictions: np.ndarray | None = None
    """In the order of `held_out_scores`. None in most files of formats 1 and 2."""
    held_out_sample: FeatureTable | None = None
    """A few rows, by which a saved file checks that a user's scorer still gives the same scores.

    None for a scorer that runs the network: a file holds no images.
    """
    false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE
    per_class: bool = False
    """Whether each predicted class has its own threshold."""

    def calibrate(
        self, held_out: FeatureTable, false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE
    ) -> "Calibrated":
        """Return a copy whose threshold flags `false_alarm_rate` of images like those of `held_out`."""
        check_rate(false_alarm_rate, len(held_out))
        scorer = copy.copy(self.scorer)
        with scorer.working_on(held_out, "calibrating") as given:
            scorer.calibrate(given)
        order = np.argsort(scores := scorer.score_table(held_out))
        sample = held_out.take(order[np.linspace(0, len(order) - 1, SAMPLE_ROWS).round().astype(int)])
        sample = replace(sample.with_labels(np.full(SAMPLE_ROWS, NO_LABEL)), **UNLINKED)
        return replace(
            self,
            scorer=scorer,
            held_out_scores=scores[order],
            held_out_predictions=held_out.predictions[order],
            held_out_sample=None if scorer.runs_network else sample,
        ).at_rate(false_alarm_rate)

    def at_rate(
        self, false_alarm_rate: float, per_class: bool = False, classes: Sequence[str] | None = None
    ) -> "Calibrated":
        """Return a copy with the threshold for another `false_alarm_rate`. Nothing is scored again.

        Args:
            per_class: hold the rate within each predicted class.
            classes: their names, for the warning about classes that have too few images.
        """
        check_rate(false_alarm_rate, len(self.held_out))
        moved = replace(self, false_alarm_rate=float(false_alarm_rate), per_class=per_class)
        warn(moved.by_class.note(classes) if moved.by_class else None)
        return moved

    @property
    def name(self) -> str:
        """The scorer's name."""
        return self.scorer.name

    @property
    def held_out(self) -> np.ndarray:
        """The held-out images' scores, sorted. Raises NotFittedError before `calibrate`."""
        if self.held_out_scores is None:
            raise NotFittedError("This detector has no threshold yet. Call calibrate(held_out_images) first.")
        return self.held_out_scores

    @cached_property
    def by_class(self) -> ClassCalibration | None:
        """The held-out scores by predicted class; None unless `per_class`."""
        if not self.per_class or self.held_out_predictions is None:
            return None
        return ClassCalibration(self.held_out, self.held_out_predictions, self.false_alarm_rate)

    @property
    def threshold(self) -> float:
        """An image is OOD when its score is above this."""
        if self.by_class:
            raise MalcomError(
                "Each class has its own threshold. Use predict, p_value or assess for verdicts."
            )
        return calibration.threshold(self.held_out, self.false_alarm_rate)

    def summary(self) -> list[tuple[str, str]]:
        """Return the threshold and how sure its rate is, as titles and texts."""
        if self.held_out_scores is None:
            return [("Threshold", "none yet: call calibrate")]
        limit = "one for each class" if self.by_class else f"{self.threshold:.4g}"
        return [
            ("Threshold", f"{limit}; a higher score is OOD"),
            ("False-alarm rate", calibration.rate_in_words(self.false_alarm_rate, len(self.held_out))),
            ("Calibrated on", f"{len(self.held_out):,} images"),
        ]

    def score(self, table: FeatureTable) -> np.ndarray:
        """Return (N,) float64 scores for the rows of `table`; higher means more OOD."""
        return self.scorer.score_table(table)

    def judge(self, table: FeatureTable, scores: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """Return the "score", the "p_value" and the verdict "ood" of each row of `table`, (N,) each.

        The rows' `scores` are computed unless they are given.
        """
        held_out, scores = self.held_out, self.score(table) if scores is None else scores
        if self.by_class:
            p = self.by_class.p_values(scores, table.predictions)
        else:
            p = calibration.p_values(scores, held_out)
        return {"score": scores, "p_value": p, "ood": p <= self.false_alarm_rate}

    def was_fitted_on(self, table: FeatureTable) -> np.ndarray:
        """Return (N,) bools, True for the rows of `table` that are known to be of fitting images."""
        return self.fitting_images.include(table) if self.fitting_images else np.zeros(len(table), bool)

    def drift(
        self,
        scores: Any,
        flagged: Any,
        predictions: Any,
        fitted_on: Any,
        class_names: Callable[[np.ndarray], list[str]],
    ) -> Drift:
        """Test whether some images differ as a whole from the held-out ones.

        Args:
            scores: (N,), with `flagged`, as `judge` gives them.
            predictions: (N,) names of the predicted classes.
            fitted_on: (N,) as `was_fitted_on` gives it. Those images are left out.
            class_names: names the held-out images' predictions likewise, as `Extractor.shown_classes` does.
        """
        chance = calibration.chance_share(self.false_alarm_rate, len(self.held_out))
        chance = self.by_class.chance_share() if self.by_class else chance
        is_new, known = ~np.asarray(fitted_on, bool), self.held_out_predictions
        flags = int(np.asarray(flagged, bool)[is_new].sum())
        classes = None if known is None else [*compress(predictions, is_new), *class_names(known)]
        return Drift.of(
            np.asarray(scores)[is_new], self.held_out, flags, chance, classes, int((~is_new).sum())
        )

    def explain(self, row: FeatureTable) -> Explanation:
        """Return the score of a table of one `row`, split into contributions."""
        columns = np.flatnonzero(~np.isnan(self.constant_gap))
        firing = columns[~np.isclose(row.gap[0, columns], self.constant_gap[columns])]
        channels = row.channels() if len(firing) else []
        with self.scorer.working_on(row, "explaining") as given:
            return replace(self.scorer.explain(given), woken_channels=[channels[i] for i in firing])

    def check_locates(self) -> None:
        """Raise CannotLocateError, which says what to use, unless the scorer gives heat maps."""
        if not self.scorer.locates():
            raise CannotLocateError(
                f"{self.name} cannot locate: on this network it judges an image only as a whole. For heat "
                "maps, use patch-knn, malcom or malcom-fused."
            )

    def locate(self, table: FeatureTable, maps: Mapping[str, np.ndarray], size: Sequence[int]) -> np.ndarray:
        """Return (N, H, W) float32 heat maps of `size` (H, W) for the rows of `table`.

        `maps` are those that `Extractor.table_and_maps` gives. A scorer that `locates_from_table` needs none.
        """
        self.check_locates()
        self.scorer.check_applies(table)
        with self.scorer.working_on(table, "locating") as given:
            grids = np.asarray(self.scorer.locate(given, maps), np.float64)
        if grids.ndim != 3 or len(grids) != len(table) or not np.isfinite(grids).all():
            raise ScorerError(
                f"{self.name} must locate with finite values of the shape (N, h, w), and gave {grids.shape}."
            )
        return heat_maps(grids, size)
