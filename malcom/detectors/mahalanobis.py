"""Mahalanobis distance on the mean of each feature map (Lee et al. 2018, without input perturbation).

score(x) = min over classes k of (gap(x) − μₖ)ᵀ Σ⁺ (gap(x) − μₖ)
"""

from typing import Any

import torch

from malcom.detectors.pooled import PooledDetector, Pooling


class Mahalanobis(PooledDetector):
    """On the last tapped layer or, with `assemble`, on all tapped layers at once."""

    def __init__(self, model: torch.nn.Module | None, assemble: bool = False, **settings: Any):
        super().__init__(model, **settings)
        self.assemble = assemble
        self.name = "mahalanobis-assemble" if assemble else "mahalanobis"

    def _choose(self, layers: list[str]) -> Pooling:
        return Pooling(("gap",), layers if self.assemble else layers[-1:])
