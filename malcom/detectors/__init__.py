"""The detectors, by name."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from malcom.detectors.base import Detector
from malcom.detectors.baseline import Baseline
from malcom.detectors.energy import Energy
from malcom.detectors.fused import MalcomFused
from malcom.detectors.knn import Knn
from malcom.detectors.mahalanobis import Mahalanobis
from malcom.detectors.malcom import Malcom
from malcom.detectors.relative_mahalanobis import RelativeMahalanobis
from malcom.errors import MalcomError

DETECTORS: dict[str, Callable[..., Detector]] = {
    "baseline": Baseline,
    "mahalanobis": Mahalanobis,
    "mahalanobis-assemble": partial(Mahalanobis, assemble=True),
    "malcom": Malcom,
    "energy": Energy,
    "knn": Knn,
    "relative-mahalanobis": RelativeMahalanobis,
    "malcom-fused": MalcomFused,
}
PAPER_DETECTORS = ("baseline", "mahalanobis", "malcom")
DEFAULT_DETECTOR = "malcom-fused"


def check_detector_name(name: str) -> None:
    if name not in DETECTORS:
        raise MalcomError(f"There is no detector {name!r}. Choose from: {', '.join(DETECTORS)}.")


def make_detector(name: str, model: torch.nn.Module | None, **settings: Any) -> Detector:
    check_detector_name(name)
    return DETECTORS[name](model, **settings)
