"""An image's explanation, set against what is usual for normal images.

Every value is that of `detector.explain`. This module groups them, and adds the yardsticks.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch

from malcom.analysis.mistakes import calibrated
from malcom.analysis.samples import sample_rows
from malcom.detectors import Baseline, Detector, Energy, Knn, MalcomFused, RelativeMahalanobis
from malcom.detectors.explanation import Explanation
from malcom.detectors.pooled import PooledDetector
from malcom.features import FeatureTable
from malcom.inspection import Inspection
from malcom.pairs import Pair

USUAL_IMAGES = 500
USUAL_PERCENTILES = (5, 50, 95)
TOP_CHANNELS = 8
TOP_CLASSES = 5
NEIGHBOUR_RANKS = (1, 2, 5, 10)


class Measure(NamedTuple):
    """A number of this image, and its `USUAL_PERCENTILES` among calibration images."""

    value: float
    low: float
    median: float
    high: float


@dataclass(frozen=True)
class Suspect:
    """One feature of one channel."""

    layer: str
    channel: int
    kind: str
    contribution: Measure
    feature: Measure
    """The GAP or tNCD, as the Gaussian model sees it."""
    is_scaled: bool = False
    """Whether that is after its layer's GAP was scaled to unit length."""


@dataclass(frozen=True)
class Reasons:
    """A score, split in whichever way its detector allows. The other fields stay empty."""

    explanation: Explanation
    score: Measure
    parts: dict[str, Measure] = field(default_factory=dict)
    inside: dict[str, "Reasons"] = field(default_factory=dict)
    """Each part's own reasons."""
    blocks: dict[tuple[str, str], Measure] = field(default_factory=dict)
    """The contributions, summed by layer and kind."""
    suspects: list[Suspect] = field(default_factory=list)
    """The largest contributions, largest first."""
    nearest_class: int | None = None
    """The class to whose mean the distance is taken; None where one Gaussian serves for all."""
    logits: dict[int, Measure] = field(default_factory=dict)
    """The highest logits by class, each against those of the same rank."""
    distances: dict[int, Measure] = field(default_factory=dict)
    """To the nearest fitting image, the second nearest and so on, by rank."""

    @property
    def has_channels(self) -> bool:
        return bool(self.suspects) or any(part.has_channels for part in self.inside.values())


def give_reasons(pair: Pair, detector: str, row: FeatureTable) -> Reasons:
    """Explain a table of one row, such as `inspect_image(pair, pixels).row`."""
    fitted = calibrated(pair, detector)
    return _reasons(pair, (detector,), fitted, fitted.explain_table(row), row)


def nearest_fitting_images(pair: Pair, row: FeatureTable, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows of the fitting table that are closest as `knn` measures it, and their distances."""
    knn = calibrated(pair, "knn")
    assert isinstance(knn, Knn)
    rows, distances = knn.neighbours(row, count)
    return rows[0], distances[0]


def response_map(image: Inspection, suspects: list[Suspect]) -> np.ndarray:
    """(H, W) in 0..1: the suspects' maps, each stretched to 0..1, weighted by contribution and enlarged.

    It shows where they respond. It does not show which pixels made the score.
    """
    size = image.pixels.shape[:2]
    total = np.zeros(size)
    for suspect in suspects:
        values = torch.from_numpy(_stretched(image.maps[suspect.layer][suspect.channel]))
        enlarged = torch.nn.functional.interpolate(values[None, None], size, mode="bilinear")
        total += suspect.contribution.value * enlarged[0, 0].numpy()
    return _stretched(total)


def _stretched(values: np.ndarray) -> np.ndarray:
    return (values - values.min()) / (np.ptp(values) or 1)


def _reasons(
    pair: Pair, path: tuple[str, ...], detector: Detector, explanation: Explanation, row: FeatureTable
) -> Reasons:
    usual = pair.memo.get(("usual", *path), lambda: _usual(pair, detector))

    def measure(what: str, column: int, value: float) -> Measure:
        return Measure(float(value), *usual[what][:, column].tolist())

    frame = explanation.contributions
    reasons = Reasons(explanation, measure("score", 0, explanation.score))
    if isinstance(detector, PooledDetector):
        names, values = detector.pooling_.names(row), frame["value"].to_numpy()
        features = detector.pooling_.features(row)[0]
        blocks = {
            block: measure("blocks", place, values[columns].sum())
            for place, (block, columns) in enumerate(_blocks(names).items())
        }
        suspects = []
        for i in np.argsort(-values, kind="stable")[:TOP_CHANNELS].tolist():
            layer, channel, kind = names[i]
            share, feature = measure("contributions", i, values[i]), measure("features", i, features[i])
            is_scaled = kind == "gap" and detector.pooling_.unit_gap
            suspects.append(Suspect(layer, channel, kind, share, feature, is_scaled))
        nearest = explanation.nearest_class if len(detector.gaussian_.classes) > 1 else None
        return replace(reasons, blocks=blocks, suspects=suspects, nearest_class=nearest)
    if isinstance(detector, MalcomFused | RelativeMahalanobis):
        shares = dict(zip(frame["layer"], frame["value"], strict=True))
        parts = {name: measure(f"part {name}", 0, value) for name, value in shares.items()}
        inside = {
            name: _reasons(pair, (*path, name), detector.parts_[name], part, row)
            for name, part in explanation.parts.items()
        }
        return replace(reasons, parts=parts, inside=inside)
    if isinstance(detector, Knn):
        ranks = [rank for rank in NEIGHBOUR_RANKS if rank < detector.neighbour_] + [detector.neighbour_]
        found = detector.neighbours(row, detector.neighbour_)[1][0]
        return replace(reasons, distances={k: measure("distances", k - 1, found[k - 1]) for k in ranks})
    if isinstance(detector, Baseline | Energy):
        best = np.argsort(-row.logits[0], kind="stable")[:TOP_CLASSES].tolist()
        return replace(
            reasons, logits={k: measure("logits", i, row.logits[0, k]) for i, k in enumerate(best)}
        )
    return reasons


def _usual(pair: Pair, detector: Detector) -> dict[str, np.ndarray]:
    """The percentiles, (3, columns), of all that `_reasons` measures."""
    table = sample_rows(pair, "calibration", USUAL_IMAGES)
    values = {"score": detector.score_table(table)[:, None]}
    if isinstance(detector, PooledDetector):
        contributions = values["contributions"] = detector.contributions(table)
        blocks = _blocks(detector.pooling_.names(table)).values()
        values["blocks"] = np.column_stack([contributions[:, columns].sum(axis=1) for columns in blocks])
        values["features"] = detector.pooling_.features(table)
    elif isinstance(detector, MalcomFused):
        values |= {f"part {name}": share[:, None] for name, share in detector.shares(table).items()}
    elif isinstance(detector, RelativeMahalanobis):
        for name, sign in (("mahalanobis", 1), ("background", -1)):
            values[f"part {name}"] = sign * detector.parts_[name].score_table(table)[:, None]
    elif isinstance(detector, Knn):
        values["distances"] = detector.neighbours(table, detector.neighbour_)[1]
    else:
        values["logits"] = -np.sort(-table.logits, axis=1)[:, :TOP_CLASSES]
    return {what: np.percentile(columns, USUAL_PERCENTILES, axis=0) for what, columns in values.items()}


def _blocks(names: list[tuple[str, int, str]]) -> dict[tuple[str, str], list[int]]:
    columns: dict[tuple[str, str], list[int]] = {}
    for column, (layer, _, kind) in enumerate(names):
        columns.setdefault((layer, kind), []).append(column)
    return columns
