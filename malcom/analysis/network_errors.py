"""Which predictions to distrust: how well each detector's score finds the network's own errors."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from malcom.analysis import tables
from malcom.analysis.comparison import Contender, Standing, best_first, difference, judge
from malcom.pairs import Pair, judging
from malcom.scorers import registry
from malcom.scorers.metrics import curve
from malcom.scorers.registry import Choice
from malcom.table import NO_LABEL

SOFTMAX = "baseline"
KEPT = {"accuracy_at_90": 0.9, "accuracy_at_80": 0.8, "accuracy_at_50": 0.5}
"""The shares of images kept at which a table gives the accuracy, by column."""


@dataclass(frozen=True)
class NetworkErrors:
    """Detectors judged on the labelled test images, with the wrongly predicted ones in the place of OOD.

    Attributes:
        standings: by detector. The softmax is always among them.
    """

    standings: dict[str, Standing]

    @property
    def counts(self) -> tuple[int, int]:
        """How many predictions are wrong, and how many there are."""
        scores = self.standings[SOFTMAX].contender
        return len(scores.out_scores), len(scores.in_scores) + len(scores.out_scores)

    def accuracy(self, detector: str, shares: np.ndarray) -> np.ndarray:
        """Return the accuracy on each of the `shares` (n,) of images that `detector` scores lowest.

        Images that tie are kept in equal parts.
        """
        scores = self.standings[detector].contender
        accepted = curve(scores.in_scores, scores.out_scores)
        kept = shares * self.counts[1]
        return np.interp(kept, accepted.accepted_in + accepted.accepted_out, accepted.accepted_in) / kept

    def table(self) -> pd.DataFrame:
        """Return a row for each detector, best first: `error_auroc`, its interval, and those of `KEPT`."""
        return pd.DataFrame(
            {"detector": each.name, **tables.interval_columns("error_auroc", each.auroc)}
            | dict(zip(KEPT, self.accuracy(each.name, np.array([*KEPT.values()])).tolist(), strict=True))
            for each in best_first(list(self.standings.values()))
        )

    def finding(self, titles: Mapping[str, str] | None = None) -> str:
        """Say whether the softmax or another detector finds the errors best. `titles` name the detectors."""
        softmax = self.standings[SOFTMAX]
        own = f"{100 * softmax.metrics.auroc:.1f}"
        if not (others := best_first([each for each in self.standings.values() if each is not softmax])):
            return f"The softmax finds the network's errors with an AUROC of {own}."
        title, theirs = (
            (titles or {}).get(others[0].name, others[0].name),
            f"{100 * others[0].metrics.auroc:.1f}",
        )
        lead = difference(softmax, others[0]).auroc
        if lead.value < 0 and lead.excludes_zero:
            return f"{title} beats the softmax at finding the network's errors: AUROC {theirs} to {own}."
        if lead.excludes_zero:
            return (
                f"The softmax wins: it finds the network's errors with an AUROC of {own}, against {theirs} "
                f"for {title}, the next best. To choose which predictions to distrust, use the confidence."
            )
        if lead.value > 0:
            return (
                f"The softmax wins, with an AUROC of {own} for the network's errors, though {title} "
                f"({theirs}) is too close to tell apart."
            )
        return (
            f"No detector clearly beats the softmax at finding the network's errors: {title} has an AUROC of "
            f"{theirs}, too close to the softmax's {own} to tell apart."
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the counts, the table and the finding, as JSON holds them."""
        wrong, images = self.counts
        rows = self.table().to_dict("records")
        return {"wrong": wrong, "images": images, "detectors": rows, "finding": self.finding()}


def why_no_errors(pair: Pair) -> str | None:
    """Return why the errors of the network of `pair` cannot be ranked; None if they can."""
    if pair.headless:
        return "The network has no head, so it makes no predictions to distrust."
    if judging.accuracy(pair) is None:
        return "The test images have no labels among the network's classes, so its errors are unknown."
    right, wrong = map(np.count_nonzero, _outcomes(pair))
    if not (right and wrong):
        return (
            f"The network is {'right' if right else 'wrong'} on all {right + wrong:,} labelled test images, "
            "so there is nothing to tell apart."
        )
    return None


def network_errors(pair: Pair, detectors: Iterable[Choice]) -> NetworkErrors:
    """Judge `detectors` and the softmax on the test images of `pair`. Ask `why_no_errors` first."""
    right, wrong = _outcomes(pair)
    scores = {registry.find(each).name: pair.scores(each, "test") for each in (SOFTMAX, *detectors)}
    contenders = [Contender(name, each[right], each[wrong]) for name, each in scores.items()]
    return NetworkErrors({each.name: each for each in judge(contenders, pair.settings.seed)})


def _outcomes(pair: Pair) -> tuple[np.ndarray, np.ndarray]:
    """(N,) bools for the test table: which predictions are right, and which are wrong."""
    test = pair.features("test")
    is_labelled, agrees = test.labels != NO_LABEL, test.labels == test.predictions
    return is_labelled & agrees, is_labelled & ~agrees
