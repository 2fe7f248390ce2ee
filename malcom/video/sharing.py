"""SSALA: how much of the global weights G a site takes into its own last weights L.

    θ = A ⊙ (L + W ⊙ (G − L))

W and A start at 1 and follow the gradient of the site's loss. With μ = 0, A stays 1: that is FedALA
(Zhang et al. 2023). With η = μ = 0, θ is G: plain averaging.
"""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Blend:
    """One array's L, G, W and A."""

    local: Tensor
    shared: Tensor
    mix: Tensor
    gain: Tensor

    def theta(self) -> Tensor:
        """Return the blended weights θ."""
        return self.gain * self._mixed()

    def gradients(self, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """The loss's gradients by W and by A, from its gradient at θ."""
        return gradient * self.gain * (self.shared - self.local), gradient * self._mixed()

    def step(self, gradient: Tensor, eta: float, mu: float) -> "Blend":
        """Return the blend after one step against `gradient` (at θ): of size `eta` for W, and `mu` for A."""
        by_mix, by_gain = self.gradients(gradient)
        mix = (self.mix - eta * by_mix).clamp(0, 1)
        gain = (self.gain - mu * by_gain).clamp(0, 2)
        return Blend(self.local, self.shared, mix, gain)

    def _mixed(self) -> Tensor:
        return torch.lerp(self.local, self.shared, self.mix)  # exactly G where W is 1
