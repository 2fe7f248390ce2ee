"""Train on every other video of each site, and judge frame by frame on the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from malcom.federated.settings import SHARING
from malcom.scorers import metrics
from malcom.support.errors import MalcomError
from malcom.support.notes import some_of, warn
from malcom.support.progress import Progress, silent
from malcom.video.footage import Footage, Recording
from malcom.video.network import SnippetNetwork, each
from malcom.video.places import Places
from malcom.video.rivals import score_rivals
from malcom.video.settings import Training
from malcom.video.snippets import per_frame
from malcom.video.training import Trained, train


@dataclass(frozen=True)
class Judged:
    """One detector on one site's scored videos. A share is None where there is nothing to count."""

    scores: list[np.ndarray]
    """(frames,) for each video."""
    truths: list[np.ndarray | None]
    threshold: float | None
    """None at a site with too few normal clips."""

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
class Evaluation:
    """The trained sites, and each detector's results on their held-out videos."""

    trained: Trained
    judged: dict[str, dict[str, Judged]]
    """By site, then by detector."""
    heat: dict[str, list[np.ndarray]]
    """(T, h, w) for each scored video of each site that has pictures."""

    def verdicts(self, detector: str | None = None) -> dict[str, Judged]:
        """Return one `detector`'s results by site: by default those of each site's own default."""
        return pick(self.judged, detector)


def pick(judged: Mapping[str, Mapping[str, Judged]], detector: str | None) -> dict[str, Judged]:
    """Return each site's results in `judged` for `detector`, or for the last that it has if that is None.

    A site with no anomaly to learn from has only patch-knn, which is then used instead.
    """
    return {
        site: found[detector if detector and [*found] != ["patch-knn"] else [*found][-1]]
        for site, found in judged.items()
    }


def evaluate(footage: Footage, training: Training, progress: Progress = silent) -> Evaluation:
    """Train on the odd videos of `footage` with the settings `training`, and judge on the even ones."""
    known, scored = footage.halves()
    trained = train(known, training, progress)
    judged, heat = {}, {}
    for site, model in trained.models.items():
        videos = scored.sites[site]
        if model.places and footage.network:
            heat[site] = each(
                partial(_heat, model.places, footage.network), videos, "Scoring videos", progress
            )
        heats: Sequence[np.ndarray | None] = heat[site] if site in heat else [None] * len(videos)
        by_video = [model.scores(video.features.rows, own) for video, own in zip(videos, heats, strict=True)]
        judged[site] = {
            detector: _judged([scores[detector] for scores in by_video], threshold, videos, footage)
            for detector, threshold in model.thresholds.items()
        }
        _warn_of_gaps(site, videos, judged[site][model.detector])
    return Evaluation(trained, judged, heat)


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
            results.setdefault(rival, {})[site] = _judged(*scores, videos, footage)
    return results


def _heat(places: Places, network: SnippetNetwork, video: Recording) -> np.ndarray:
    return places.heat(video.path, video.features, network)


def _judged(
    by_video: Sequence[np.ndarray], threshold: float | None, videos: Sequence[Recording], footage: Footage
) -> Judged:
    scores = [
        per_frame(snippets, video.features.frames, footage.reading.snippet_frames)
        for snippets, video in zip(by_video, videos, strict=True)
    ]
    return Judged(scores, [video.truth for video in videos], threshold)


def _warn_of_gaps(site: str, videos: Sequence[Recording], judged: Judged) -> None:
    if vague := [video.path.name for video in videos if video.truth is None]:
        warn(f"At the site {site}, videos without frame numbers count in no figure: {some_of(vague)}.")
    if judged.auc is None:
        lacking = "normal" if any(t is not None and t.any() for t in judged.truths) else "anomalous"
        warn(f"The site {site} has no AUC: its 2nd, 4th, ... videos have no {lacking} frames to judge by.")
