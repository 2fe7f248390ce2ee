"""Train on every other video of each site, and judge frame by frame on the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from malcom.federated.settings import SHARING
from malcom.scorers import metrics
from malcom.support.errors import MalcomError
from malcom.support.notes import some_of, warn
from malcom.support.progress import Progress, silent
from malcom.video.footage import Footage, Recording
from malcom.video.model import SiteModel
from malcom.video.motion import flows_of
from malcom.video.network import SnippetNetwork, each
from malcom.video.rivals import score_rivals
from malcom.video.settings import Training
from malcom.video.training import Trained, train


@dataclass(frozen=True)
class Judged:
    """One detector on one site's scored videos. A share is None where there is nothing to count."""

    scores: list[np.ndarray]
    """(frames,) for each video."""
    truths: list[np.ndarray | None]
    threshold: float | None
    """None at a site with too few normal clips."""
    parts: list[dict[str, np.ndarray]] = field(default_factory=list)
    """For each video, the unsmoothed "look" and "motion" (frames,) behind its scores, if it has any."""

    @cached_property
    def auc(self) -> float | None:
        """The frame-level AUROC."""
        return metrics.evaluate(*self._by_kind()).auroc if all(map(len, self._by_kind())) else None

    @property
    def false_alarm_rate(self) -> float | None:
        """The share of the normal frames that score above the threshold."""
        return self._flagged(self._by_kind()[0])

    @property
    def recall(self) -> float | None:
        """The share of the anomalous frames that score above the threshold."""
        return self._flagged(self._by_kind()[1])

    def roc(self) -> tuple[np.ndarray, np.ndarray]:
        """The false-alarm rate and the recall at every threshold, from the highest down."""
        curve = metrics.curve(*self._by_kind())
        return 1 - curve.tpr[::-1], 1 - curve.fpr[::-1]

    def to_dict(self) -> dict[str, float | None]:
        """Return the three metrics and the threshold, by name."""
        return {name: getattr(self, name) for name in ("auc", "false_alarm_rate", "recall", "threshold")}

    def _by_kind(self) -> tuple[np.ndarray, np.ndarray]:
        """The scores of the normal frames, and of the anomalous ones."""
        known = [(s, truth) for s, truth in zip(self.scores, self.truths, strict=True) if truth is not None]
        normal = np.concatenate([np.zeros(0), *(scores[~truth] for scores, truth in known)])
        return normal, np.concatenate([np.zeros(0), *(scores[truth] for scores, truth in known)])

    def _flagged(self, scores: np.ndarray) -> float | None:
        return float(np.mean(scores > self.threshold)) if len(scores) and self.threshold is not None else None


@dataclass(frozen=True)
class Maps:
    """Where something is odd in each snippet of one video."""

    warmth: np.ndarray
    """(T, h, w): 0 is the usual look, and normal snippets seldom pass 1."""
    arrows: np.ndarray
    """(T, h', w', 3), as `Motion.arrows` gives them."""
    speed_limit: float
    owners: np.ndarray
    """(frames,): each frame's snippet."""


@dataclass(frozen=True)
class Evaluation:
    """The trained sites, and each detector's results on their held-out videos."""

    trained: Trained
    judged: dict[str, dict[str, Judged]]
    """By site, then by detector."""
    maps: dict[str, list[Maps]]
    """For each scored video of each site that has pictures."""

    def verdicts(self, detector: str | None = None) -> dict[str, Judged]:
        """Return one `detector`'s results by site: by default those of each site's own default."""
        return pick(self.judged, detector)


def pick(judged: Mapping[str, Mapping[str, Judged]], detector: str | None) -> dict[str, Judged]:
    """Return each site's results in `judged` for `detector`, or for the last that it has if that is None.

    A site with no anomaly to learn from lacks the paper's detectors, and gives its last for those too.
    """
    return {site: found.get(detector or "") or [*found.values()][-1] for site, found in judged.items()}


def evaluate(footage: Footage, training: Training, progress: Progress = silent) -> Evaluation:
    """Train on the odd videos of `footage` with the settings `training`, and judge on the even ones."""
    known, scored = footage.halves()
    trained = train(known, training, progress)
    judged, maps = {}, {}
    for site, model in trained.models.items():
        videos = scored.sites[site]
        found = each(partial(_score, model, footage.network), videos, "Scoring videos", progress)
        judged[site] = {
            name: _judged(
                [it.scores[name] for it in found], threshold, videos, [it.parts[name] for it in found]
            )
            for name, threshold in model.thresholds.items()
        }
        if model.places:
            maps[site] = [it.maps for it in found if it.maps]
        _warn_of_gaps(site, videos, judged[site][model.detector])
    return Evaluation(trained, judged, maps)


def evaluate_sharing(
    footage: Footage, training: Training, progress: Progress = silent
) -> dict[str, Evaluation]:
    """Run `evaluate` on `footage` with `training` under each kind of sharing. Return them by kind."""
    evaluations: dict[str, Evaluation] = {}

    def report(what: str, done: int, total: int) -> None:
        progress(what, len(evaluations) * total + done, len(SHARING) * total)

    for sharing in SHARING:
        evaluations[sharing] = evaluate(footage, replace(training, sharing=sharing), report)
    return evaluations


def evaluate_rivals(
    footage: Footage, training: Training, progress: Progress = silent
) -> dict[str, dict[str, Judged]]:
    """Judge the rivals on the halves of `footage` that `evaluate` uses, at the rate in `training`.

    Returns their results by rival, then by site. If they fail at some site, it warns and returns none.
    """
    known, scored = footage.halves()
    results: dict[str, dict[str, Judged]] = {}
    for site, videos in scored.sites.items():
        try:
            by_rival = score_rivals(site, known, videos, training, progress)
        except MalcomError as error:
            warn(f"The rivals are left out, as they cannot be fitted at the site {site}. {error}")
            return {}
        for rival, scores in by_rival.items():
            results.setdefault(rival, {})[site] = _judged(*scores, videos)
    return results


class _Scored(NamedTuple):
    scores: dict[str, np.ndarray]
    parts: dict[str, dict[str, np.ndarray]]
    maps: Maps | None


def _score(model: SiteModel, network: SnippetNetwork | None, video: Recording) -> _Scored:
    features, heat, speeds, maps = video.features, None, None, None
    if model.places and model.motion and network:
        heat = model.places.heat(video.path, features, network)
        speeds = model.motion.scores(flows := flows_of(video.path, features, model.places.size))
        warmth = model.places.scale.warmth(heat)
        maps = Maps(warmth, model.motion.arrows(flows), model.speed_limit, features.cut.owners)
    raw = model.unsmoothed(features.rows, heat, speeds)
    parts = {name: model.parts(name, raw) for name in raw}
    return _Scored(model.finished(raw), parts, maps)


def _judged(
    by_video: Sequence[np.ndarray],
    threshold: float | None,
    videos: Sequence[Recording],
    parts: Sequence[Mapping[str, np.ndarray]] = (),
) -> Judged:
    scores = [video.features.per_frame(own) for own, video in zip(by_video, videos, strict=True)]
    by_frame = [
        {name: video.features.per_frame(part) for name, part in own.items()}
        for own, video in zip(parts, videos, strict=False)
    ]
    return Judged(scores, [video.truth for video in videos], threshold, by_frame)


def _warn_of_gaps(site: str, videos: Sequence[Recording], judged: Judged) -> None:
    if vague := [video.path.name for video in videos if video.truth is None]:
        warn(f"At the site {site}, videos without frame numbers count in no figure: {some_of(vague)}.")
    if not videos:
        warn(f"The site {site} has no AUC: it learns from its only video, and needs a second to judge by.")
    elif judged.auc is None:
        lacking = "normal" if any(t is not None and t.any() for t in judged.truths) else "anomalous"
        warn(f"The site {site} has no AUC: its 2nd, 4th, ... videos have no {lacking} frames to judge by.")
