"""A class with few fitting images scores high, because its images have few close neighbours.

Its scores are measured by cross-fitting, against those of the common classes. If their 90th percentile is f
times as high, an image of that class reaches the common 95th percentile only at f times that score. Scores
below the common 90th percentile stay as they are: lowering those too would cost AUROC and spare no alarm.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from malcom.splitting import one_of_each
from malcom.table import NO_LABEL, ClassMeans, FeatureTable, draw_order

RARE_SHARE = 1 / 3
"""A class is rare when it has less than this share of an average class's different images."""
LEAST_IMAGES = 3
"""Fewer cannot be cross-fitted, and are more likely strays than a class."""
ENOUGH_IMAGES = 10
"""Fewer show their class's scores only roughly."""
RARE_SAMPLE, COMMON_SAMPLE = 100, 500
KNEE, TOP = 0.9, 0.95
ARRAYS = ("classes", "factors", "levels", "fitted_levels")


@dataclass(frozen=True, eq=False)
class RareClasses:
    """Lowers the high scores of the images that are taken for a rare class."""

    classes: np.ndarray
    """(R,) the rare classes."""
    factors: np.ndarray
    """(R,) f of each, at least 1."""
    levels: np.ndarray
    """(2,) normal images' scores at `KNEE` and at `TOP`."""
    fitted_levels: np.ndarray
    """The same from cross-fitting, which serve unless there are enough calibration images."""
    means: ClassMeans | None
    """What gives an image's class; None on the user's own classifier, whose prediction does."""

    @classmethod
    def fit(
        cls, scores: np.ndarray, classes: np.ndarray, rare: np.ndarray, means: ClassMeans | None
    ) -> "RareClasses":
        """Fit to the cross-fitted `scores` (n,) of images of `classes` (n,), some of which are `rare`."""
        common = scores[~np.isin(classes, rare)]
        levels, factors = np.quantile(common, [KNEE, TOP]), []
        for own in (scores[classes == each] for each in rare):
            # A few scores seldom reach their class's 90th percentile, but their mean shows its shift.
            shift = own.mean() - common.mean() + common.std() / np.sqrt(len(own))
            factors.append(max(np.quantile(own, KNEE), levels[0] + max(shift, 0)) / levels[0])
        return cls(rare, np.array(factors), levels, levels, means)

    def calibrated(self, held_out: np.ndarray | None) -> "RareClasses":
        """Return a copy with the levels of the `held_out` scores (n,) or, for None, the fitted ones."""
        levels = self.fitted_levels if held_out is None else np.quantile(held_out, [KNEE, TOP])
        return replace(self, levels=levels)

    def even_out(self, scores: np.ndarray, table: FeatureTable) -> np.ndarray:
        """Return the `scores` (N,) of `table`, lowered where its images are taken for a rare class."""
        taken_for = self.means.nearest(table.embedding) if self.means else table.logits.argmax(axis=1)
        (knee, top), evened = self.levels, scores.copy()
        for label, factor in zip(self.classes, self.factors, strict=True):
            high = (taken_for == label) & (scores > knee)
            beyond = np.maximum(scores[high] - factor * top, 0)
            evened[high] = np.interp(scores[high], [knee, factor * top], [knee, top]) + beyond
        return evened

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return its arrays by name, for storing."""
        means = {"labels": self.means.labels, "directions": self.means.directions} if self.means else {}
        return {name: getattr(self, name) for name in ARRAYS} | means

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "RareClasses":
        """Return the object whose `to_arrays` gave `arrays`."""
        means = ClassMeans(arrays["labels"], arrays["directions"]) if "labels" in arrays else None
        return cls(means=means, **{name: arrays[name] for name in ARRAYS})


def find_rare(classes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the rare ones among `classes` (N,). The images of one of the `groups` (N,) count once."""
    labels, sizes = np.unique(classes[one_of_each(groups)], return_counts=True)
    return labels[(sizes >= LEAST_IMAGES) & (sizes < RARE_SHARE * sizes.mean())]


def too_few_note(labels: np.ndarray, groups: np.ndarray) -> str | None:
    """Return a warning if some rare classes among `labels` (N,), -1 for none, are too small to even out."""
    labels = labels[one_of_each(groups)]
    sizes = np.unique(labels[labels != NO_LABEL], return_counts=True)[1]
    if not len(sizes) or not len(small := sizes[sizes < min(ENOUGH_IMAGES, RARE_SHARE * sizes.mean())]):
        return None
    return (
        f"Rare classes with under {ENOUGH_IMAGES} different fitting images: {len(small):,}, of which the "
        f"smallest has {small.min()}. Their normal images may be flagged more often than the false-alarm "
        "rate says. Bring more images of them."
    )


def rows_to_measure(classes: np.ndarray, groups: np.ndarray, rare: np.ndarray, seed: int) -> np.ndarray:
    """Return some rows of each `rare` class in turn, then some of the others; all of different `groups`."""
    rows = one_of_each(groups)
    rows = rows[draw_order(len(rows), seed)]
    common = rows[~np.isin(classes[rows], rare)][:COMMON_SAMPLE]
    return np.concatenate([*(rows[classes[rows] == each][:RARE_SAMPLE] for each in rare), common])


def class_means(table: FeatureTable, classes: np.ndarray) -> ClassMeans | None:
    """Return the mean embeddings of the `classes` (N,) of `table`, whether or not it has logits."""
    return ClassMeans.of(replace(table.with_labels(classes), logits=None))  # type: ignore[arg-type]
