"""An image's explanation, set against what is usual for normal images.

Every value is that of `detector.explain`. This module groups them, and adds their usual ranges.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from malcom.pairs import Pair, judging
from malcom.scorers.base import Scorer
from malcom.scorers.explanation import Explanation
from malcom.support.memo import memoized
from malcom.table import FeatureTable
from malcom_dashboard.components.cells import Measure
from malcom_dashboard.shared.inspection import normal_scores
from malcom_dashboard.shared.samples import sample_rows

USUAL_IMAGES = 500
RERUN_IMAGES = 16
"""For a scorer that runs the network on each image anew."""
USUAL_PERCENTILES = (5, 50, 95)
TOP_CHANNELS = 8
TOP_CLASSES = 5
NEIGHBOUR_RANKS = (1, 2, 5, 10)


@dataclass(frozen=True)
class Suspect:
    """One feature of one channel, with its contribution to the score."""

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
    scorer: Scorer
    share: float | None = None
    """For a part, what its raw `score` becomes in the whole score."""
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

    def total(self, kind: str) -> float:
        """Return the sum of the contributions of `kind`, such as "gap"."""
        return sum(measure.value for (_, each), measure in self.blocks.items() if each == kind)

    @property
    def has_channels(self) -> bool:
        """Whether the score, or any of its parts, is traced to channels."""
        return bool(self.suspects) or any(part.has_channels for part in self.inside.values())


def give_reasons(pair: Pair, detector: str, row: FeatureTable) -> Reasons:
    """Explain the score that `pair`'s `detector` gives `row`, such as `inspect_image(pair, pixels).row`."""
    fitted = judging.calibrated(pair, detector)
    reasons = _reasons(pair, fitted.scorer, fitted.explain(row), row)
    if fitted.scorer.runs_network:  # the stored scores give a truer range than a few rerun images
        usual = np.percentile(normal_scores(pair, detector), USUAL_PERCENTILES).tolist()
        return replace(reasons, score=Measure(reasons.score.value, *usual))
    return reasons


@memoized
def _usual(pair: Pair, scorer: Scorer) -> dict[str, np.ndarray]:
    count = RERUN_IMAGES if scorer.runs_network else USUAL_IMAGES
    normal = _measures(scorer, sample_rows(pair, "calibration", count))
    return {what: np.percentile(columns, USUAL_PERCENTILES, axis=0) for what, columns in normal.items()}


def _reasons(pair: Pair, scorer: Any, explanation: Explanation, row: FeatureTable) -> Reasons:
    """What is shown follows from the scorer's measures, so that any scorer is explained."""
    usual, own = _usual(pair, scorer), _measures(scorer, row)

    def measure(what: str, column: int) -> Measure:
        return Measure(float(own[what][0, column]), *usual[what][:, column].tolist())

    reasons = Reasons(explanation, measure("score", 0), scorer)
    if "blocks" in own:
        pooling, model = scorer.pooling_, scorer.gaussian_
        names = pooling.names(row)
        top = np.argsort(-own["contributions"][0], kind="stable")[:TOP_CHANNELS].tolist()
        scaled = {"gap"} if pooling.unit_gap else set()
        suspects = [
            Suspect(layer, channel, kind, measure("contributions", i), measure("features", i), kind in scaled)
            for i, (layer, channel, kind) in ((i, names[i]) for i in top)
            if kind != "embedding"  # its features have no maps to show
        ]
        blocks = {block: measure("blocks", place) for place, block in enumerate(_blocks(names))}
        nearest = explanation.nearest_class if len(model.classes) > 1 else None
        return replace(reasons, blocks=blocks, suspects=suspects, nearest_class=nearest)
    if "shares" in own:
        part_names = explanation.contributions["layer"]
        parts = {name: measure("shares", place) for place, name in enumerate(part_names)}
        inside = {
            name: replace(_reasons(pair, scorer.parts_[name], part, row), share=parts[name].value)
            for name, part in explanation.parts.items()
        }
        return replace(reasons, parts=parts, inside=inside)
    if "distances" in own:
        last = own["distances"].shape[1]
        ranks = [rank for rank in NEIGHBOUR_RANKS if rank < last] + [last]
        return replace(reasons, distances={rank: measure("distances", rank - 1) for rank in ranks})
    if "logits" in own:
        best = np.argsort(-row.logits[0], kind="stable")[:TOP_CLASSES].tolist()
        return replace(reasons, logits={label: measure("logits", place) for place, label in enumerate(best)})
    return reasons


def _measures(scorer: Any, table: FeatureTable) -> dict[str, np.ndarray]:
    with scorer.naming_failures("explaining"):
        found = {"score": scorer.score_table(table)[:, None], **scorer.measures(table)}
    if "contributions" in found:
        blocks = _blocks(scorer.pooling_.names(table)).values()
        found["blocks"] = np.column_stack([found["contributions"][:, each].sum(axis=1) for each in blocks])
    if tuple(scorer.needs) == ("logits",):
        found["logits"] = -np.sort(-table.logits, axis=1)[:, :TOP_CLASSES]
    return found


def _blocks(names: list[tuple[str, int, str]]) -> dict[tuple[str, str], list[int]]:
    columns: dict[tuple[str, str], list[int]] = {}
    for column, (layer, _, kind) in enumerate(names):
        columns.setdefault((layer, kind), []).append(column)
    return columns
