"""A detector joins a network, a scorer and a calibration. Here are the usual ones, by class and by name."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import torch

from malcom.detectors.base import Detector
from malcom.detectors.choices import Choice, scorer_for
from malcom.scorers import registry
from malcom.table import FeatureTable


class Baseline(Detector, scorer="baseline"):
    """Flags the images about which the network is least sure. The arguments are those of `Detector`."""


class Mahalanobis(Detector, scorer="mahalanobis"):
    """Flags the images far from every class: in the last tapped layer or, with `assemble`, in all.

    `model` and `settings` are the arguments of `Detector`.
    """

    def __init__(self, model: torch.nn.Module | None, assemble: bool = False, **settings: Any):
        super().__init__(model, "mahalanobis-assemble" if assemble else None, **settings)
        self.assemble = assemble


class Malcom(Detector, scorer="malcom"):
    """Flags the images whose maps are unusual in mean or texture. The arguments are those of `Detector`."""


class Energy(Detector, scorer="energy"):
    """Flags the images for which no class has much evidence. The arguments are those of `Detector`."""


class Knn(Detector, scorer="knn"):
    """Flags the images that have few close fitting images. The arguments are those of `Detector`."""


class RelativeMahalanobis(Detector, scorer="relative-mahalanobis"):
    """Flags the images that fit no class in particular. The arguments are those of `Detector`."""


class MalcomFused(Detector, scorer="malcom-fused"):
    """Flags the images that are unusual in texture or in meaning. The arguments are those of `Detector`."""

    def fit_beside(self, table: FeatureTable, held_out: FeatureTable, fitted: Mapping[str, Detector]) -> Self:
        """The same as `fit_table(table, held_out=held_out)`. `fitted` is not used."""
        return self.fit_table(table, held_out=held_out)


class PatchKnn(Detector, scorer="patch-knn"):
    """Flags the images with a place unlike any in the fitting images. The arguments are `Detector`'s."""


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
"""The detectors that run unless others are asked for. A subclass of `Detector` may be added."""
PAPER_DETECTORS = ("baseline", "mahalanobis", "malcom")
DEFAULT_DETECTOR = "malcom-fused"
DEFECT_DETECTOR = "patch-knn"


def make_detector(
    choice: Choice, model: torch.nn.Module | None = None, *, run_files: bool = True, **settings: Any
) -> Detector:
    """Return an unfitted detector.

    Args:
        choice: a detector's name, a scorer, or "file.py:Class" unless `run_files` is False.
        model: its network. `settings` are the other arguments of `Detector`.
    """
    if isinstance(choice, str) and (known := DETECTORS.get(choice) or DETECTORS.get(choice.strip().lower())):
        newer = {key: settings.pop(key) for key in ("head", "batch_size") if key in settings}
        detector = known(model, **settings)  # a user's subclass may have a constructor that lacks those
        vars(detector).update({key: value for key, value in newer.items() if value is not None})
        return detector
    scorer = scorer_for(choice, run_files)
    return (PatchKnn if scorer.name == DEFECT_DETECTOR else Detector)(model, scorer, **settings)


def detector_names(everything: bool = False) -> list[str]:
    """Return the usual detectors and the registered ones; with `everything`, all that have a name.

    That still leaves out patch-knn, which takes a pass of its own unless it is a pair's default.
    """
    others = [name for name in registry.names() if name != DEFECT_DETECTOR] if everything else []
    return list(dict.fromkeys([*DETECTORS, *registry.registered, *others]))
