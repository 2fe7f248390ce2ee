"""Where two networks differ: how much each channel of each layer differs on the same images."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from malcom.features.inputs import Inputs, Source, TensorSource
from malcom.features.layers import each_batch
from malcom.networks.capture import Network
from malcom.networks.copies import unwrap
from malcom.networks.taps import Tap
from malcom.networks.tracing import visit_layers
from malcom.support.errors import MalcomError
from malcom.support.progress import Progress, silent

OUTPUT = "(output)"
"""Stands for the logits, or the embedding, among the layers' names."""


def compare_networks(
    model: nn.Module, other: nn.Module, images: Any, *, device: str = "auto", progress: Progress = silent
) -> pd.DataFrame:
    """Run two versions of a network on the same images, and measure how each channel differs.

    Args:
        model: a vision network. It is left as it is.
        other: the same network with other weights or hooks, or quantized. Layers are matched by name.
        images: a float tensor (N, C, H, W) as the models take it, or a loader of such batches.
        device: where they run; "auto" takes a GPU if there is one.

    Returns:
        A row for each channel of every layer that gives maps, in running order, with the columns `layer`,
        `channel` and `change`. The last layer is "(output)". `change` is ‖a − b‖ / max(‖a‖, ‖b‖) over all
        the images: 0 where the two are equal, at most 2, and infinite where they differ by NaN or infinity.

    Example:
        >>> import copy, torch
        >>> from torch import nn
        >>> model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 3), nn.Flatten(), nn.Linear(64, 2))
        >>> other = copy.deepcopy(model)
        >>> other[1].bias.data[2] += 1
        >>> changes = compare_networks(model, other, torch.rand(5, 3, 8, 8))
        >>> changes[changes.change > 0].iloc[0, :2].to_dict()
        {'layer': '1', 'channel': 2}
    """
    source = TensorSource(images)
    example = torch.zeros_like(source.peek())
    first, second = (Network(each, None, example, device) for each in (model, other))
    return channel_changes(first, second, source, progress)


def channel_changes(
    first: Network, second: Network, source: Source, progress: Progress = silent
) -> pd.DataFrame:
    """Return the table of `compare_networks`, for the networks `first` and `second` on `source`."""
    if not first.all_taps.keys() & second.all_taps.keys():
        raise MalcomError("The two networks have no layer of the same name, so they cannot be compared.")
    # Another layout adds up in another order, and that noise would pass for a change.
    layout = first.layout if first.layout == second.layout else torch.contiguous_format
    fused = _fused_layers(first, second) | _fused_layers(second, first)

    def measure(inputs: Inputs) -> dict[str, np.ndarray]:
        kept: dict[str, Tensor] = {}
        squares: dict[str, np.ndarray] = {}

        def keep(tap: Tap, maps: Tensor) -> None:
            if tap.layer.name not in fused:
                kept[tap.layer.name] = maps.to("cpu", copy=True)

        def compare(tap: Tap, maps: Tensor) -> None:
            if (name := tap.layer.name) in kept:
                squares[name] = _squared_norms(kept.pop(name), maps.cpu())

        if not inputs.images.isfinite().all():
            raise MalcomError("There is NaN or infinity in the images.")
        one = visit_layers(first, inputs.images, keep, layout)
        two = visit_layers(second, inputs.images, compare, layout)
        return squares | {OUTPUT: _squared_norms(one[..., None, None], two[..., None, None])}

    for name, tap in first.all_taps.items():
        if (twin := second.all_taps.get(name, tap).layer) != tap.layer:
            shapes = (f"{each.channels}×{each.height}×{each.width}" for each in (tap.layer, twin))
            raise MalcomError(
                f"The two networks differ in the shape of layer {name!r}: {' and '.join(shapes)}."
            )
    totals: dict[str, np.ndarray] = {}
    for squares in each_batch(first, source, measure, "Comparing the layers", progress):
        totals = {name: totals.get(name, 0) + values for name, values in squares.items()}
    if not totals:
        raise MalcomError("No image could be read.")
    apart, *sizes = np.sqrt(np.concatenate(list(totals.values()), axis=1))
    counts = [values.shape[1] for values in totals.values()]
    return pd.DataFrame(
        {
            "layer": np.repeat(list(totals), counts),
            "channel": np.concatenate([np.arange(count) for count in counts]),
            "change": apart / np.maximum(np.maximum(*sizes), np.finfo(float).tiny),
        }
    )


def _fused_layers(network: Network, other: Network) -> set[str]:
    """The layers of `network` that also do the work of the next one in `other`, and so cannot be compared.

    Quantization fuses a convolution with its norm and ReLU, and leaves `nn.Identity` in their place.
    """
    ours, theirs = (dict(unwrap(each.model).named_modules()) for each in (network, other))

    def is_emptied(path: str) -> bool:
        return isinstance(ours[path], nn.Identity) and not isinstance(theirs.get(path), nn.Identity | None)

    fused: set[str] = set()
    for tap, following in pairwise(network.all_taps.values()):
        # A layer that was merely taken out is a true change. There, the layer before it is of the same class.
        was_replaced = type(ours[tap.path]) is not type(theirs.get(tap.path))
        if was_replaced and is_emptied(following.path):
            fused.add(tap.layer.name)
    return fused


def _squared_norms(one: Tensor, other: Tensor) -> np.ndarray:
    """‖a − b‖², ‖a‖² and ‖b‖² of each channel, (3, C). In float64, where a faint channel's do not vanish."""
    if one.shape != other.shape:
        raise MalcomError(f"The two networks give {one.shape[1]} and {other.shape[1]} outputs for an image.")

    def squares(maps: Tensor) -> Tensor:
        return maps.double().square().sum((0, 2, 3))

    sums = torch.stack([squares(one - other), squares(one), squares(other)])
    if not sums.isfinite().all():
        same = (one == other) | (one.isnan() & other.isnan())
        apart = squares((one - other).masked_fill(same, 0)).nan_to_num(torch.inf, torch.inf)
        sums = torch.stack([apart, *(squares(maps.nan_to_num(0, 0, 0)) for maps in (one, other))])
    return sums.numpy()
