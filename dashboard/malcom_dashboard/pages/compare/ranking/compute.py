"""The results of the detectors being compared: the pair's, and any columns of an uploaded file."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from malcom.analysis.comparison import Contender, Standing, judge
from malcom.analysis.leaderboard import Leaderboard, leaderboard
from malcom.pairs import Pair
from malcom.scorers.metrics import Metrics, evaluate
from malcom.support.memo import Memo
from malcom.support.progress import Progress
from malcom_dashboard import look
from malcom_dashboard.look import LineStyle
from malcom_dashboard.pages.compare.outside_scores import ANY_OOD_SET, OutsideScores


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
    reversed: dict[str, bool] = field(default_factory=dict)
    results: Memo = field(default_factory=Memo)


@dataclass(frozen=True)
class OwnDetector:
    """One column of an uploaded file, shown as a detector."""

    upload: Upload
    scores: OutsideScores
    style: LineStyle
    higher_is_in: bool

    @property
    def key(self) -> Hashable:
        """Identifies these scores, as they are compared."""
        return self.upload.id, self.upload.ood, self.scores.name, self.higher_is_in

    def as_compared(self) -> OutsideScores:
        """Return the scores as the page uses them: under its title, higher for more OOD, by set's name."""
        scores = {name: -each if self.higher_is_in else each for name, each in self.scores.scores.items()}
        if ANY_OOD_SET in scores:
            scores.setdefault(self.upload.ood, scores.pop(ANY_OOD_SET))
        return replace(self.scores, name=self.style.title, scores=scores)

    def contender(self, pair: Pair, ood: str) -> Contender | None:
        """Return the scores of the test images and the set `ood`; None if the file has none for it."""
        return self.upload.results.get((self.key, ood), lambda: self.as_compared().against(pair, ood))

    def contenders(self, pair: Pair, sets: Iterable[str]) -> dict[str, Contender]:
        """Return the `contender` on each of the OOD `sets` that the file has scores for."""
        return {ood: found for ood in sets if (found := self.contender(pair, ood))}

    def metrics(self, contender: Contender) -> Metrics:
        """Return the metrics of `contender`, which is this detector on one OOD set."""
        work = partial(evaluate, contender.in_scores, contender.out_scores)
        return self.upload.results.get(contender, work)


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
        return (*self.detectors, *(each.key for each in self.own))

    def standings(self, ood: str) -> list[Standing]:
        """Return the metrics and the bootstrap of each detector that has scores for the set `ood`."""
        scores = self.pair.scores
        ours = [Contender(name, scores(name, "test"), scores(name, ood)) for name in self.detectors]
        theirs = [found for each in self.own if (found := each.contender(self.pair, ood))]
        return judge(ours + theirs, self.pair.settings.seed)

    def leaderboard(self, sets: Sequence[str], progress: Progress) -> Leaderboard:
        """Rank the detectors over the OOD `sets`."""
        outside = [each.contenders(self.pair, self.pair.ood_sets) for each in self.own]
        return leaderboard(self.pair, self.detectors, sets, outside, progress)

    def metrics(self, sets: Sequence[str], progress: Progress) -> dict[str, dict[str, Metrics]]:
        """Return the metrics by detector, then by each of the OOD `sets` that it has scores for."""
        found: dict[str, dict[str, Metrics]] = {}
        for name in self.detectors:
            progress("Detectors", len(found), len(self.detectors))
            found[name] = {ood: self.pair.metrics(name, ood) for ood in sets}
        for own in self.own:
            contenders = own.contenders(self.pair, sets)
            found[own.style.title] = {ood: own.metrics(each) for ood, each in contenders.items()}
        return found
