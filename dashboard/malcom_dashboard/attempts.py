"""Run several detectors, and go on when one fails."""

from collections.abc import Sequence

import numpy as np

from malcom.pairs import Pair, judging
from malcom.scorers import registry
from malcom.support.errors import ScorerError
from malcom.support.memo import memoized
from malcom.support.progress import Progress, silent
from malcom.table import FeatureTable


def failures(
    pair: Pair, detectors: Sequence[str], sets: Sequence[str] = (), progress: Progress = silent
) -> dict[str, ScorerError]:
    """Fit detectors and score sets. The pair remembers each failure, so nothing is tried twice.

    Args:
        pair: the network and its images.
        detectors: their names.
        sets: the sets that each has to score.
        progress: is called before each detector.

    Returns:
        The first error of each detector that failed, by name.
    """
    found = {}
    for done, name in enumerate(detectors):
        progress(registry.title_of(name), done, len(detectors))
        for step in [None, *sets]:
            if error := _attempt(pair, name, step, registry.registered.get(name)):
                found[name] = error
                break
    return found


def scores_by_detector(
    pair: Pair, table: FeatureTable, first: str | None = None
) -> tuple[dict[str, np.ndarray], dict[str, ScorerError]]:
    """Return (N,) scores for `table` from the detector `first` and `pair`'s usual ones, and the errors."""
    names = list(dict.fromkeys([first or pair.default_detector, *judging.detector_names(pair)]))
    scores, failed = {}, failures(pair, names, [] if pair.has_threshold else ["test"])
    for name in (name for name in names if name not in failed):
        try:
            scores[name] = judging.calibrated(pair, name).score(table)
        except ScorerError as error:
            failed[name] = error
    return scores, failed


@memoized
def _attempt(pair: Pair, detector: str, name: str | None, _registered: object) -> ScorerError | None:
    """Score the set `name`, or with None only fit. A scorer that is registered anew gets a new attempt.

    The error is made anew, since a traceback holds tables.
    """
    try:
        judging.calibrated(pair, detector) if name is None else pair.scores(detector, name)
    except ScorerError as error:
        return type(error)(str(error) if name is None else f"On the set {name}, {error}")
    return None
