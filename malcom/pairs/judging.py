"""What a pair's detectors say."""

from typing import Any

from malcom.pairs.pair import Pair


def applies(pair: Pair, detector: Any) -> Any:
    """TEMPORARY."""
    return pair.applies(detector)


def check_applies(pair: Pair, detector: Any) -> Any:
    """TEMPORARY."""
    return pair.check_applies(detector)


def detector_names(pair: Pair, everything: bool = False) -> Any:
    """TEMPORARY."""
    return pair.detector_names(everything)


def uses_reference(pair: Pair, detector: Any) -> Any:
    """TEMPORARY."""
    return pair.uses_reference(detector)


def fitted(pair: Pair, detector: Any) -> Any:
    """TEMPORARY."""
    return pair.fitted(detector)


def check_threshold(pair: Pair) -> Any:
    """TEMPORARY."""
    return pair.check_threshold()


def usual_rate(pair: Pair) -> Any:
    """TEMPORARY."""
    return pair.usual_rate()


def calibration_count(pair: Pair) -> Any:
    """TEMPORARY."""
    return pair.calibration_count()


def p_values(pair: Pair, detector: Any, name: str) -> Any:
    """TEMPORARY."""
    return pair.p_values(detector, name)


def false_alarms(pair: Pair, detector: Any, rate: float = 0.05) -> Any:
    """TEMPORARY."""
    return pair.false_alarms(detector, rate)


def seconds(pair: Pair, detector: Any, names: Any) -> Any:
    """TEMPORARY."""
    return pair.seconds(detector, names)


def accuracy(pair: Pair) -> Any:
    """TEMPORARY."""
    return pair.accuracy()


def predictions_matter(pair: Pair) -> Any:
    """TEMPORARY."""
    return pair.predictions_matter


def accuracy_title(pair: Pair) -> Any:
    """TEMPORARY."""
    return pair.accuracy_title


def calibrated(pair: Pair, detector: Any) -> Any:
    """TEMPORARY."""
    return pair._fitted(detector).calibrated_
