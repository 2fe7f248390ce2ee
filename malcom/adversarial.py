"""FGSM and PGD: steps along the sign of a loss's gradient (Goodfellow et al. 2015, Madry et al. 2018)."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from malcom.support.errors import MalcomError

Loss = Callable[[Tensor], Tensor]
"""From images (n, C, H, W) to the value (n,) that an attack raises."""


def attack(
    loss: Loss,
    images: Tensor,
    radius: float | Tensor,
    steps: int = 1,
    bounds: tuple[Tensor, Tensor] | None = None,
) -> Tensor:
    """Return copies of `images` (n, C, H, W) that raise `loss`, with no value moved by more than `radius`.

    Args:
        radius: one number, or (1, C, 1, 1), in the units of `images`.
        steps: one step takes the whole radius (FGSM); several take a quarter of it each (PGD).
        bounds: the values of black and of white, each (1, C, 1, 1).
    """
    size, attacked = radius if steps == 1 else radius / 4, images
    for _ in range(steps):
        attacked = attacked + size * gradient(loss, attacked).sign()
        attacked = attacked.clamp(images - radius, images + radius)
        attacked = attacked.clamp(*bounds) if bounds else attacked
    return attacked


def gradient(loss: Loss, images: Tensor) -> Tensor:
    """Return the gradient of `loss` at `images` (n, C, H, W), even if the caller has switched those off."""
    with torch.inference_mode(False), torch.enable_grad():
        point = images.detach().clone().requires_grad_()
        try:
            return torch.autograd.grad(loss(point.clone()).sum(), point)[0]  # a model may write to its input
        except RuntimeError as error:
            raise MalcomError(f"The network gives no gradients for its input: {error}") from error


def against(logits: Tensor, classes: Tensor) -> Tensor:
    """Return (n,): the log odds against each image's class in `classes` (n,), from `logits` (n, classes).

    Its gradient has the signs of the cross-entropy's, but does not round to zero for a confident network.
    """
    own = functional.one_hot(classes, logits.shape[1]).bool()
    return logits.masked_fill(own, -torch.inf).logsumexp(1) - logits[own]
