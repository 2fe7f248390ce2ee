"""The results of the detectors being compared: the pair's, and any columns of an uploaded file."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

import numpy as np

from malcom.analysis.comparison import Contender, Standing, judge
from malcom.analysis.leaderboard import Leaderboard, leaderboard
from malcom.pairs import Pair
from malcom.scorers.metrics import Metrics, evaluate
from malcom.support.memo import Memo
from malcom.support.progress import Progress
from malcom_dashboard import look
from malcom_dashboard.look import LineStyle
from malcom_dashboard.pages.compare.outside_scores import ANY_OOD_SET, OutsideScores

T = TypeVar("T")


@dataclass
class Upload:
    """An uploaded file of scores, with the visitor's choices about it."""

    id: str
    name: str
    content: bytes
    ood: str
    """The OOD set that scores belong to if the file names none."""
    # Widgets forget their values on another page, so the choices are kept here.
    columns: list[str] | None = None
    turned: dict[str, bool] = field(default_factory=dict)
    results: Memo = field(default_factory=Memo)


@dataclass(frozen=True)
class OwnDetector:
    """One column of an uploaded file, shown as a detector."""

    upload: Upload
    scores: OutsideScores
    style: LineStyle
    higher_is_in: bool

    def contender(self, pair: Pair, ood: str) -> Contender | None:
        """Return the scores of the test images and the set `ood`; None if the file has none for it."""
        if ood != self.upload.ood and ood not in self.scores.scores:
            return None

        def match() -> Contender | None:
            found = self.scores.against(pair, ood, self.higher_is_in)
            return found and replace(found, name=self.style.title)

        return self.once("contender", ood, match)

    def metrics(self, contender: Contender, ood: str) -> Metrics:
        """Return the metrics of `contender`, which is this detector on the set `ood`."""
        return self.once("metrics", ood, partial(evaluate, contender.in_scores, contender.out_scores))

    def as_compared(self) -> OutsideScores:
        """Return the scores as the page uses them: under its title, higher for more OOD, by set's name."""

        def named(by_set: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
            return {self.upload.ood if name == ANY_OOD_SET else name: each for name, each in by_set.items()}

        sign, given = -1 if self.higher_is_in else 1, self.scores
        scores = {name: sign * each for name, each in named(given.scores).items()}
        return replace(
            given, name=self.style.title, scores=scores, indices=given.indices and named(given.indices)
        )

    def once(self, what: str, ood: str, compute: Callable[[], T]) -> T:
        """Return `compute()`, kept with the upload for this column and direction, `what` and `ood`."""
        return self.upload.results.get((what, self.scores.name, self.higher_is_in, ood), compute)


@dataclass(frozen=True)
class Comparison:
    """The detectors being compared on a pair: some by name, and the visitor's own."""

    pair: Pair
    detectors: Sequence[str]
    own: Sequence[OwnDetector]

    @property
    def styles(self) -> dict[str, LineStyle]:
        """The line style of each detector, by name. An uploaded one is named by its title."""
        theirs = {each.style.title: each.style for each in self.own}
        return {name: look.line(name) for name in self.detectors} | theirs

    @property
    def key(self) -> tuple[Hashable, ...]:
        """Identifies these detectors, as part of a job's key."""
        theirs = [(each.upload.id, each.upload.ood, each.scores.name, each.higher_is_in) for each in self.own]
        return (*self.detectors, *theirs)

    def standings(self, ood: str) -> list[Standing]:
        """Return the metrics and the bootstrap of each detector that has scores for the set `ood`."""
        scores = self.pair.scores
        ours = [Contender(name, scores(name, "test"), scores(name, ood)) for name in self.detectors]
        theirs = [found for each in self.own if (found := each.contender(self.pair, ood))]
        return judge(ours + theirs, self.pair.settings.seed)

    def leaderboard(self, sets: Sequence[str], progress: Progress) -> Leaderboard:
        """Rank the detectors over the OOD `sets`."""
        outside = [self._contenders(each, list(self.pair.ood_sets)) for each in self.own]
        return leaderboard(self.pair, self.detectors, sets, outside, progress)

    def metrics(self, sets: Sequence[str], progress: Progress) -> dict[str, dict[str, Metrics]]:
        """Return the metrics by detector, then by each of the OOD `sets` that it has scores for."""
        found: dict[str, dict[str, Metrics]] = {}
        for name in self.detectors:
            progress("Detectors", len(found), len(self.detectors))
            found[name] = {ood: self.pair.metrics(name, ood) for ood in sets}
        return found | {
            each.style.title: {ood: each.metrics(it, ood) for ood, it in self._contenders(each, sets).items()}
            for each in self.own
        }

    def _contenders(self, own: OwnDetector, sets: Sequence[str]) -> dict[str, Contender]:
        return {ood: found for ood in sets if (found := own.contender(self.pair, ood))}
