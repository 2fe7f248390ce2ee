"""SSALA: how much of the global weights G a site takes into its own last weights L.

    θ = A ⊙ (L + W ⊙ (G − L))

W and A start at 1 and follow the gradient of the site's loss. With μ = 0, A stays 1: that is FedALA
(Zhang et al. 2023). With η = μ = 0, θ is G: plain averaging.

A site trains from θ, and takes A's part out again before it keeps and uploads the result. Left in, the
same A would multiply the weights anew in every round, until they overflow.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

Tensors = Mapping[str, Tensor]


@dataclass(frozen=True)
class Blend:
    """One array's L, G, W and A."""

    local: Tensor
    shared: Tensor
    mix: Tensor
    gain: Tensor

    @classmethod
    def of(cls, local: Tensor, shared: Tensor, last: "Blend | None") -> "Blend":
        """Return the blend of `local` and `shared`, with the W and A of the `last` round's, or ones."""
        ones = torch.ones_like(shared)
        return cls(local, shared, last.mix if last else ones, last.gain if last else ones)

    def theta(self) -> Tensor:
        """Return the blended weights θ."""
        return self.gain * self._mixed()

    def without_gain(self, trained: Tensor) -> Tensor:
        """Return the next L: the weights `trained` from θ, less what A added to θ."""
        return trained - (self.gain - 1) * self._mixed()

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


def step_blends(
    blends: Mapping[str, Blend], loss_at: Callable[[Tensors], Tensor], eta: float, mu: float
) -> tuple[dict[str, Blend], float]:
    """Move every W and A one step down a loss.

    Args:
        blends: one for each of a model's arrays, by name.
        loss_at: gives the site's loss on a batch, for the weights θ by name.
        eta: the size of W's step.
        mu: the size of A's.

    Returns:
        The new blends, and the loss before the step.
    """
    theta = {name: blend.theta().requires_grad_() for name, blend in blends.items()}
    loss = loss_at(theta)
    gradients = dict(zip(theta, torch.autograd.grad(loss, list(theta.values())), strict=True))
    return {name: blend.step(gradients[name], eta, mu) for name, blend in blends.items()}, loss.item()
