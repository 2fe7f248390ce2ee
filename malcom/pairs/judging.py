"""Questions about a pair's detectors and its network. Each function takes the `pair` first."""

from collections.abc import Iterable, Sequence

import numpy as np

from malcom.detectors import Detector, calibration, checks
from malcom.detectors.calibrated import Calibrated
from malcom.pairs import fitting
from malcom.pairs.pair import Pair
from malcom.scorers import registry
from malcom.scorers.registry import Choice
from malcom.support.errors import NotApplicableError, ScorerError
from malcom.support.memo import memoized


def detector_names(pair: Pair, everything: bool = False, network: bool = False) -> list[str]:
    """Return the registry's `detector_names(everything, network)` that apply to `pair`, and its default."""
    names = dict.fromkeys([*registry.detector_names(everything, network), pair.default_detector])
    return [name for name in names if applies(pair, name)]


def applies(pair: Pair, detector: Choice) -> bool:
    """Return False if `detector` needs what the network of `pair` lacks. A broken detector applies."""
    try:
        check_applies(pair, detector)
    except ScorerError as error:
        return not isinstance(error, NotApplicableError)
    return True


def check_applies(pair: Pair, detector: Choice) -> None:
    """Raise NotApplicableError, with the cause, if `detector` needs what the network of `pair` lacks."""
    fitting.scorer_for(pair.tables, detector)


def uses_reference(pair: Pair, detector: Choice) -> bool:
    """Return whether the scores of `detector` depend on the reference image of `pair`."""
    return "lengths" in fitting.scorer_for(pair.tables, detector).needs


def calibrated(pair: Pair, detector: Choice) -> Calibrated:
    """Return `detector` as fitted on `pair`, for tables. Its verdicts hold only if `pair.has_threshold`."""
    return fitting.fit(pair.tables, detector).result


def fitted(pair: Pair, detector: Choice) -> Detector:
    """Return `calibrated(pair, detector)` with the pair's extractor, for images and heat maps."""
    return fitting.detector(pair.tables, detector)


def seconds(pair: Pair, detector: Choice, names: Sequence[str]) -> tuple[float, float]:
    """Return how long `detector` first took to fit on `pair`, and to score the tables of the sets `names`."""
    scoring = sum(fitting.scores(pair.tables, detector, name).seconds for name in names)
    return fitting.fit(pair.tables, detector).seconds, scoring


def extra_passes(pair: Pair, detector: Choice, names: Sequence[str]) -> float:
    """Return the passes through the network that `detector` itself made for each image of the sets `names`.

    The pass that makes the tables of `pair` is left out. A gradient counts as one pass.
    """
    scored = [fitting.scores(pair.tables, detector, name) for name in names]
    return round(sum(each.passes for each in scored) / sum(len(each.result) for each in scored), 2)


def is_stored(pair: Pair, detector: Choice, names: Iterable[str]) -> bool:
    """Return whether the fit of `detector` on `pair`, and its scores of the sets `names`, are on disk."""
    try:
        return fitting.is_stored(pair.tables, detector, names)
    except ScorerError:
        return False


def attack_note(pair: Pair, detectors: Iterable[Choice], names: Iterable[str]) -> str | None:
    """Return what to say beside figures of `detectors` on the sets `names` of `pair`, or None."""
    scorers, sets = map(registry.find, detectors), list(names)
    return " ".join(filter(None, (fitting.attack_note(pair.tables, each, sets) for each in scorers))) or None


def check_threshold(pair: Pair) -> None:
    """Raise MalcomError, which names the line to add, unless `pair.has_threshold`."""
    fitting.check_threshold(pair.tables)


def calibration_count(pair: Pair, detector: Choice | None = None) -> int:
    """Return how many images set the threshold of `detector`, or of the default one of `pair`.

    Near copies count as one. It is the same for all detectors, but for `patch-knn` on whole pictures.
    """
    return fitting.calibration_count(pair.tables, detector)


def usual_rate(pair: Pair, detector: Choice | None = None) -> float:
    """Return a false-alarm rate of 5%, or the lowest that `calibration_count(pair, detector)` allows."""
    return fitting.usual_rate(pair.tables, detector)


def p_values(pair: Pair, detector: Choice, name: str) -> np.ndarray:
    """Return (N,): for each of `pair.scores(detector, name)`, the share of calibration scores as high.

    The image itself counts as a calibration image, so a p-value is never 0.
    """
    check_threshold(pair)
    return calibration.p_values(pair.scores(detector, name), calibrated(pair, detector).held_out)


def false_alarms(
    pair: Pair, detector: Choice, rate: float = calibration.DEFAULT_FALSE_ALARM_RATE
) -> float | None:
    """Return the share of test images of `pair` that `detector` flags at `rate`.

    It is None if `rate` is too low to flag any, or if those images helped to set the threshold.
    """
    p = p_values(pair, detector, "test")
    if rate < calibration.lowest_rate(calibration_count(pair, detector)) or fitting.calibrates_on_test(
        pair.tables, detector
    ):
        return None
    return float(np.mean(p <= rate))


def predictions_matter(pair: Pair) -> bool:
    """Return whether `pair.classes` say anything about its images, as ImageNet's do not about bottles."""
    return pair.tables.predictions_matter()


@memoized
def accuracy(pair: Pair) -> float | None:
    """Return the accuracy on the test images of `pair`; None unless the network knows most of their classes.

    Without a head it is the accuracy of the nearest folder class; None with fewer than two classes.
    """
    if pair.sets.network_knows_classes() is False:
        return None
    share, warning = checks.accuracy(pair.features("test"))
    pair.sets.notes.add(warning)
    return share


def accuracy_title(pair: Pair) -> str:
    """Return what to call the `accuracy` of `pair` where it is shown."""
    return "Nearest-class accuracy" if pair.headless else "Test accuracy"
