"""A detector joins a network, a scorer and a calibration. This package also names, saves and loads them."""

from malcom.detectors.base import Detector
from malcom.detectors.named import (
    DEFAULT_DETECTOR,
    DETECTORS,
    PAPER_DETECTORS,
    Baseline,
    Energy,
    Knn,
    Mahalanobis,
    Malcom,
    MalcomFused,
    RelativeMahalanobis,
    detector_names,
    make_detector,
)

__all__ = [
    "DEFAULT_DETECTOR",
    "DETECTORS",
    "PAPER_DETECTORS",
    "Baseline",
    "Detector",
    "Energy",
    "Knn",
    "Mahalanobis",
    "Malcom",
    "MalcomFused",
    "RelativeMahalanobis",
    "detector_names",
    "make_detector",
]
