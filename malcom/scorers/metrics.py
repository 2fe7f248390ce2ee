"""The five metrics and their curves. In-distribution is the positive class; higher scores are more OOD."""

from dataclasses import asdict, dataclass

import numpy as np
from numpy.typing import ArrayLike

from malcom.support.display import table_html
from malcom.support.errors import MalcomError

METRIC_TITLES = {
    "auroc": "AUROC",
    "tnr_at_tpr95": "TNR at TPR 95%",
    "detection_accuracy": "Detection accuracy",
    "aupr_in": "AUPR-in",
    "aupr_out": "AUPR-out",
}


@dataclass(frozen=True)
class Metrics:
    """The five metrics of OOD detection. Each is in 0..1, and the higher the better.

    Attributes:
        auroc: the chance that an OOD image scores above an in-distribution one. Ties count half.
        tnr_at_tpr95: the share of OOD images flagged by the tightest threshold that accepts at least 95% of
            the in-distribution ones.
        detection_accuracy: the mean of those two shares, flagged and accepted, at the best threshold.
        aupr_in: the average precision with in-distribution images as the positive class.
        aupr_out: the same with OOD images as the positive class.
    """

    auroc: float
    tnr_at_tpr95: float
    detection_accuracy: float
    aupr_in: float
    aupr_out: float

    def to_dict(self) -> dict[str, float]:
        """Return the five metrics by name."""
        return asdict(self)

    def _repr_html_(self) -> str:
        rows = [(METRIC_TITLES[name], f"{value:.1%}") for name, value in self.to_dict().items()]
        return table_html("Metrics", rows, "In-distribution is the positive class, except in AUPR-out.")


@dataclass(frozen=True)
class Curve:
    """How many images each threshold accepts (score ≤ threshold), from none of them to all."""

    thresholds: np.ndarray
    accepted_in: np.ndarray
    accepted_out: np.ndarray

    @property
    def tpr(self) -> np.ndarray:
        """The share of in-distribution images accepted."""
        return self.accepted_in / self.accepted_in[-1]

    @property
    def fpr(self) -> np.ndarray:
        """The share of OOD images accepted."""
        return self.accepted_out / self.accepted_out[-1]

    @property
    def point_95(self) -> int:
        """The tightest threshold that accepts at least 95% of in-distribution images, as an index."""
        return int(np.searchsorted(100 * self.accepted_in, 95 * self.accepted_in[-1]))

    def precision_recall_in(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the precision and recall at each threshold, with in-distribution as positive."""
        return _precision(self.accepted_in, self.accepted_out), self.tpr

    def precision_recall_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the precision and recall at each threshold, with OOD as positive; recall falls."""
        rejected_in = self.accepted_in[-1] - self.accepted_in
        rejected_out = self.accepted_out[-1] - self.accepted_out
        return _precision(rejected_out, rejected_in), rejected_out / rejected_out[0]


def curve(in_scores: ArrayLike, out_scores: ArrayLike) -> Curve:
    """Count how many of `in_scores` (N,) and `out_scores` (M,) each distinct score accepts as a threshold."""
    inside, outside = np.sort(as_scores(in_scores, "in_scores")), np.sort(as_scores(out_scores, "out_scores"))
    thresholds = np.concatenate([[-np.inf], np.union1d(inside, outside)])
    return Curve(thresholds, *(np.searchsorted(side, thresholds, side="right") for side in (inside, outside)))


def evaluate(in_scores: ArrayLike, out_scores: ArrayLike) -> Metrics:
    """Measure how well scores tell OOD images from in-distribution ones. Only their ranks count.

    Args:
        in_scores: (N,) finite scores of in-distribution images, as a list, an array or a tensor.
        out_scores: (M,) scores of OOD images. Higher means more OOD.

    Returns:
        The five metrics, each in 0..1.

    Example:
        >>> metrics = evaluate([0.1, 0.2, 0.3, 0.6], [0.5, 0.9])
        >>> metrics.auroc  # 7 of the 8 pairs are in the right order
        0.875
        >>> metrics.tnr_at_tpr95
        0.5
    """
    counts = curve(in_scores, out_scores)
    tpr, fpr = counts.tpr, counts.fpr
    precision_in, recall_in = counts.precision_recall_in()
    precision_out, recall_out = counts.precision_recall_out()
    doubled_area = np.diff(counts.accepted_out) @ (counts.accepted_in[1:] + counts.accepted_in[:-1])
    return Metrics(
        auroc=float(doubled_area / (2 * counts.accepted_in[-1] * counts.accepted_out[-1])),
        tnr_at_tpr95=float(recall_out[counts.point_95]),
        detection_accuracy=float(np.max(tpr + 1 - fpr) / 2),
        aupr_in=min(1.0, float(np.diff(recall_in) @ precision_in[1:])),
        aupr_out=min(1.0, float(-np.diff(recall_out) @ precision_out[:-1])),
    )


def as_scores(scores: ArrayLike, name: str) -> np.ndarray:
    """Return `scores` as float64 (N,). Refuse other shapes, NaN and infinity, calling them `name`."""
    if hasattr(scores, "detach"):  # a tensor, of any device and precision
        scores = scores.detach().cpu().double()
    try:
        values = np.asarray(scores, dtype=np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise MalcomError(f"{name} must be numbers ({error}).") from error
    if values.ndim != 1 or not len(values):
        raise MalcomError(f"{name} must hold one score for each image, but has the shape {values.shape}.")
    if not np.isfinite(values).all():
        raise MalcomError(f"{name} holds NaN or infinity, first at position {np.isfinite(values).argmin()}.")
    return values


def _precision(right: np.ndarray, wrong: np.ndarray) -> np.ndarray:
    """1 where nothing is picked yet."""
    return np.divide(right, right + wrong, out=np.ones(len(right)), where=right + wrong > 0)
