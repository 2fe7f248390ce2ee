"""The whole network at a glance: what every layer makes of one image."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from malcom.networks.capture import Network
from malcom.networks.copies import unwrap
from malcom.networks.taps import Tap
from malcom.networks.tracing import visit_layers
from malcom.table import Layer

STRONGEST = 3
_PASS_THROUGH = (nn.Identity, nn.Dropout, nn.Dropout2d)


@dataclass(frozen=True)
class LayerGlance:
    """One layer's output for one image."""

    layer: Layer
    kind: str
    """The name of its module's class."""
    channels: list[int]
    """Its strongest channels, by root mean square. Any that hold NaN or infinity come first."""
    maps: np.ndarray
    """The maps of those channels, (n, H, W)."""
    size: float
    """The root mean square of its finite values."""
    flat: int
    """How many of its maps have one value everywhere; for maps of one cell, how many are 0."""
    fault: str
    """One of "NaN", "infinity" and "no signal", which means that all its maps are flat; or empty."""


@dataclass(frozen=True)
class Overview:
    """Every layer that gives maps, in running order."""

    layers: list[LayerGlance]
    output: np.ndarray
    """The logits or the embedding, (E,)."""

    @property
    def first_fault(self) -> LayerGlance | None:
        """The first layer with NaN, infinity or no signal."""
        return next((each for each in self.layers if each.fault), None)


def overview(network: Network, image: Tensor) -> Overview:
    """Run `network` on one `image` (1, C, H, W).

    Untapped layers that add nothing are left out: dropout, and a block that returns its last layer's maps.
    """
    model, layers = unwrap(network.model), list[LayerGlance]()

    def glance(tap: Tap, maps: Tensor) -> None:
        module = model.get_submodule(tap.path)
        found = _glance(tap.layer, type(module).__name__, maps[0].cpu())
        if isinstance(module, _PASS_THROUGH):
            is_new = bool(found.fault) and not (layers and layers[-1].fault)
        else:
            is_new = not (layers and any(True for _ in module.children()) and _is_alike(found, layers[-1]))
        if is_new or tap in network.taps:
            layers.append(found)

    return Overview(layers, visit_layers(network, image, glance)[0].numpy())


def _is_alike(one: LayerGlance, other: LayerGlance) -> bool:
    same_figures = (one.size, one.flat, one.fault) == (other.size, other.flat, other.fault)
    return same_figures and np.array_equal(one.maps, other.maps, equal_nan=True)


def _glance(layer: Layer, kind: str, maps: Tensor) -> LayerGlance:
    highest, lowest = maps.amax((1, 2)), maps.amin((1, 2))
    is_broken = ~(highest.isfinite() & lowest.isfinite())
    powers = (maps.nan_to_num(0, 0, 0) if is_broken.any() else maps).double().square().mean((1, 2))
    flat = int((highest == (lowest if maps[0].numel() > 1 else 0)).sum())
    faults = {"NaN": highest.isnan().any(), "infinity": is_broken.any(), "no signal": flat == len(maps)}
    fault = next((name for name, is_found in faults.items() if is_found), "")
    channels = powers.masked_fill(is_broken, torch.inf).argsort(descending=True, stable=True)[:STRONGEST]
    return LayerGlance(
        layer, kind, channels.tolist(), maps[channels].numpy(), float(powers.mean().sqrt()), flat, fault
    )
