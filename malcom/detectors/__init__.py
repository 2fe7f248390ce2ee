"""A detector joins a network, a scorer and a calibration. The usual ones have a class of their own here."""

from typing import Any

import torch

from malcom.detectors.detector import Detector


class Baseline(Detector):
    """Flags the images about which the network is least sure. The arguments are those of `Detector`."""

    default_scorer = "baseline"


class Mahalanobis(Detector):
    """Flags the images far from every class: in the last tapped layer or, with `assemble`, in all.

    `model` and `settings` are the arguments of `Detector`.
    """

    def __init__(self, model: torch.nn.Module, assemble: bool = False, **settings: Any):
        super().__init__(model, "mahalanobis-assemble" if assemble else "mahalanobis", **settings)
        self.assemble = assemble

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments. The scorer has no settings for `deep` to add."""
        params = super().get_params(deep) | {"assemble": self.assemble}
        del params["scorer"]
        return params


class Malcom(Detector):
    """Flags the images whose maps are unusual in mean or texture. The arguments are those of `Detector`."""

    default_scorer = "malcom"


class Energy(Detector):
    """Flags the images for which no class has much evidence. The arguments are those of `Detector`."""

    default_scorer = "energy"


class Knn(Detector):
    """Flags the images that have few close fitting images. The arguments are those of `Detector`."""

    default_scorer = "knn"


class RelativeMahalanobis(Detector):
    """Flags the images that fit no class in particular. The arguments are those of `Detector`."""

    default_scorer = "relative-mahalanobis"


class MalcomFused(Detector):
    """Flags the images that are unusual in texture or in meaning. The arguments are those of `Detector`."""

    default_scorer = "malcom-fused"


class PatchKnn(Detector):
    """Flags the images with a place unlike any in the fitting images. The arguments are `Detector`'s."""

    default_scorer = "patch-knn"
