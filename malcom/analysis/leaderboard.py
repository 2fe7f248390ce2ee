"""Detectors ranked by their mean AUROC over several OOD sets, with the noise of that ranking."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from malcom.analysis.bootstrap import Interval
from malcom.analysis.comparison import Contender, judge
from malcom.pairs import Pair, judging
from malcom.scorers import registry
from malcom.scorers.registry import Choice
from malcom.support.errors import MalcomError, ScorerError
from malcom.support.progress import Progress, listening, silent

PASSES_NOTE = (
    "Extra passes: forward passes for each image, beyond the one that all detectors share. A gradient counts "
    "as one."
)


@dataclass(frozen=True)
class Placing:
    """One detector's row. AUROCs are in 0..1, each set counts the same, and intervals are 95%.

    Attributes:
        name: the detector's.
        rank: by `overall`, from 1. Equal means share a rank.
        overall, near, far: the mean AUROC on all sets, the near ones and the far ones; None without any.
            Beside a set that joins others, such as "all defects", those others are left out of the means.
        aurocs: the AUROC on each set.
        behind: the leader's overall mean less this one's.
        ties: the others that lie within its noise, best first: the interval of the difference includes 0.
        rank_range: its best and worst rank, if each of its ties went for it or against it.
        paired: False for outside scores of other images. Their differences have wider intervals.
        fit_seconds, score_seconds: see `judging.seconds`. None for outside scores.
        extra_passes: see `judging.extra_passes`. None likewise.
    """

    name: str
    rank: int
    overall: Interval
    near: Interval | None
    far: Interval | None
    aurocs: dict[str, float]
    behind: Interval
    ties: tuple[str, ...]
    rank_range: tuple[int, int]
    paired: bool
    fit_seconds: float | None
    score_seconds: float | None
    extra_passes: float | None = None

    @property
    def ties_leader(self) -> bool:
        """Whether it is the leader or lies within the leader's noise."""
        return not self.behind.excludes_zero

    @property
    def ranks_in_words(self) -> str:
        """`rank_range` as "2 to 5", or as "2" if no other detector lies within its noise."""
        return " to ".join(map(str, dict.fromkeys(self.rank_range)))

    def to_dict(self) -> dict[str, Any]:
        """Return the row as JSON holds it, with its name under "detector"."""
        fields = asdict(self)
        return {"detector": fields.pop("name"), **fields, "ties_leader": self.ties_leader}


@dataclass(frozen=True)
class Leaderboard:
    """A ranking.

    Attributes:
        sets: each OOD set's name, and whether it is "near" or "far".
        placings: best first.
        failures: for each detector that has no place, a sentence that names it and the cause.
        uncounted: the sets that are left out of the means, since another holds their images too.
    """

    sets: dict[str, str]
    placings: list[Placing]
    failures: dict[str, str]
    uncounted: Collection[str] = ()


def leaderboard(
    pair: Pair,
    detectors: Sequence[Choice],
    ood_sets: Sequence[str] | None = None,
    outside: Sequence[Mapping[str, Contender]] = (),
    progress: Progress = silent,
) -> Leaderboard:
    """Fit, score and rank detectors. One that fails is listed with its cause, and the others still run.

    Args:
        pair: the network and its images.
        detectors: names or scorers.
        ood_sets: by default all the pair's.
        outside: for each outside detector, its scores by OOD set. It needs all of `ood_sets` to be ranked.
        progress: is called before each detector.
    """
    names = list(pair.ood_sets if ood_sets is None else ood_sets)
    if not names or not set(names) <= set(pair.ood_sets):
        raise MalcomError(f"A leaderboard needs one or more of the OOD sets {', '.join(pair.ood_sets)}.")
    entrants, costs, failures = [], {}, {}
    for number, choice in enumerate(detectors):
        progress("Fitting and scoring", number, len(detectors))
        name = choice if isinstance(choice, str) else getattr(choice, "name", repr(choice))
        try:
            name = registry.find(choice).name
            with listening(progress):
                seconds = judging.seconds(pair, choice, ["test", *names])
            costs[name] = (*seconds, judging.extra_passes(pair, choice, ["test", *names]))
            inside = pair.scores(choice, "test")
            entrants.append({ood: Contender(name, inside, pair.scores(choice, ood)) for ood in names})
        except ScorerError as error:
            failures[name] = str(error)
    for by_set in filter(None, outside):
        name = next(iter(by_set.values())).name
        if missing := [ood for ood in names if ood not in by_set]:
            failures[name] = f"{name} has no scores for {', '.join(missing)}."
        else:
            entrants.append({ood: by_set[ood] for ood in names})
    sets = {ood: pair.ood_sets[ood] for ood in names}
    parts = _parts(pair, names)
    return Leaderboard(sets, rank(entrants, sets, pair.settings.seed, costs, parts), failures, parts)


def _parts(pair: Pair, names: Collection[str]) -> set[str]:
    """Those of the sets `names` whose images another of them holds too."""
    listed = {*pair.definition.file.near, *pair.definition.file.far}
    found = {name.removesuffix(" (class)"): name for name in names if name not in listed}
    joined = (parts for whole, parts in pair.roles.parts().items() if whole in found)
    return {found[part] for parts in joined for part in parts if part in found}


def rank(
    entrants: Sequence[Mapping[str, Contender]],
    sets: Mapping[str, str],
    seed: int = 0,
    costs: Mapping[str, tuple[float, float, float]] | None = None,
    uncounted: Collection[str] = (),
) -> list[Placing]:
    """Return the placings of detectors whose scores are at hand, best first.

    Args:
        entrants: for each detector, its scores by OOD set.
        sets: whether each set is "near" or "far".
        seed: of the bootstrap.
        costs: the seconds to fit and to score, and the extra passes, by name.
        uncounted: sets that are left out of the means.
    """
    fields = [[entrant[ood] for ood in sets] for entrant in entrants]
    names = [field[0].name for field in fields]
    if twice := [name for name in names if names.count(name) > 1]:
        raise MalcomError(f"Two detectors are named {twice[0]}. Give one of them another name.")
    if not fields:
        return []
    by_set = [judge(group, seed) for group in zip(*fields, strict=True)]
    aurocs = np.array([[each.metrics.auroc for each in group] for group in by_set]).T
    resampled = np.array([[each.resampled for each in group] for group in by_set]).transpose(1, 0, 2)
    counted = np.array([ood not in uncounted for ood in sets])
    means, resampled_means = aurocs[:, counted].mean(axis=1), resampled[:, counted].mean(axis=1)
    order = np.argsort(-means, kind="stable").tolist()

    def mean_on(row: int, kind: str) -> Interval | None:
        if not any(chosen := counted & [each == kind for each in sets.values()]):
            return None
        return Interval.around(float(aurocs[row, chosen].mean()), resampled[row, chosen].mean(axis=0))

    def lead(row: int, other: int) -> Interval:
        value = float(means[row] - means[other])
        return Interval.around(value, resampled_means[row] - resampled_means[other])

    def placing(row: int) -> Placing:
        leads = {other: lead(row, other) for other in order if other != row}
        better, worse = sum(d.high < 0 for d in leads.values()), sum(d.low > 0 for d in leads.values())
        fitting, scoring, passes = (costs or {}).get(names[row], (None, None, None))
        return Placing(
            name=names[row],
            rank=1 + int(np.sum(means > means[row])),
            overall=Interval.around(float(means[row]), resampled_means[row]),
            near=mean_on(row, "near"),
            far=mean_on(row, "far"),
            aurocs=dict(zip(sets, aurocs[row].tolist(), strict=True)),
            behind=lead(order[0], row),
            ties=tuple(names[other] for other, each in leads.items() if not each.excludes_zero),
            rank_range=(1 + better, len(names) - worse),
            paired=all(each.paired for each in fields[row]),
            fit_seconds=fitting,
            score_seconds=scoring,
            extra_passes=passes,
        )

    return [placing(row) for row in order]
