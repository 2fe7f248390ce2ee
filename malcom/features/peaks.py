"""What excites a channel: the images in which it peaks highest, and the region that drives a peak."""

from typing import NamedTuple

import numpy as np
import torch

from malcom.features.inputs import Inputs, Source
from malcom.features.layers import each_batch
from malcom.networks.capture import Network
from malcom.networks.taps import Tap
from malcom.networks.tracing import peak_gradients, visit_layers
from malcom.support.errors import MalcomError
from malcom.support.progress import Progress, silent

REGION_SHARE = 0.9
"""A wide region is cut to this share of the squared gradient, along each axis."""


class Patch(NamedTuple):
    """A channel's highest value in an image, and the pixels [top:bottom, left:right] that drive it."""

    index: int  # type: ignore[assignment]
    value: float
    top: int
    left: int
    bottom: int
    right: int


def highest_peaks(
    network: Network, source: Source, count: int, progress: Progress = silent
) -> dict[str, np.ndarray]:
    """Find, for every channel of `network`, the `count` images of `source` in which it peaks highest.

    Returns:
        `indices` and `values`, (count, D) each and highest first. The layers of `all_taps` lie side by side.
    """

    def measure(inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        peaks = {}
        visit_layers(network, inputs.images, lambda tap, maps: peaks.update({tap: maps.amax((2, 3)).cpu()}))
        absent = torch.tensor(-torch.inf)
        layers = network.all_taps.values()
        values = torch.cat(
            [peaks.get(tap, absent).expand(len(inputs.indices), tap.layer.channels) for tap in layers], 1
        )
        return np.broadcast_to(inputs.indices[:, None].astype(np.int32), values.shape), values.numpy()

    best: list[np.ndarray] = []
    for batch in each_batch(network, source, measure, "Searching the fitting images", progress):
        joined = [np.concatenate(parts) for parts in zip(best, batch, strict=True)] if best else batch
        order = np.argsort(-joined[1], axis=0, kind="stable")[:count]
        best = [np.take_along_axis(each, order, 0) for each in joined]
    if not best:
        raise MalcomError("No image could be read.")
    return {"indices": best[0], "values": best[1]}


def peak_column(network: Network, tap: Tap, channel: int) -> int:
    """Return where `channel` of `tap` lies among the columns of `highest_peaks` for `network`."""
    taps = list(network.all_taps.values())
    return sum(each.layer.channels for each in taps[: taps.index(tap)]) + channel


def patches(network: Network, source: Source, tap: Tap, channel: int) -> list[Patch]:
    """Return the patch that drives `channel` at `tap` of `network` highest, in each image of `source`."""

    def measure(inputs: Inputs) -> list[Patch]:
        maps, gradients = peak_gradients(network, inputs.images, tap, channel)
        energies = gradients.double().square().sum(1).nan_to_num(0, 0).numpy()
        return [
            Patch(index, float(values.max()), *_region(values, energy))
            for index, values, energy in zip(inputs.indices.tolist(), maps.numpy(), energies, strict=True)
        ]

    return [patch for part in each_batch(network, source, measure, "") for patch in part]


def _region(values: np.ndarray, energy: np.ndarray) -> tuple[int, int, int, int]:
    """Top, left, bottom and right. Where no gradient arrives, it is the peak's own cell of the map."""
    cell = np.unravel_index(values.argmax(), values.shape)
    spans = []
    for axis, side in enumerate(energy.shape):
        along = energy.sum(1 - axis)
        reached = np.flatnonzero(along)
        if not len(reached):
            first, last = (
                cell[axis] * side // values.shape[axis],
                ((cell[axis] + 1) * side - 1) // values.shape[axis],
            )
        elif np.ptp(reached) < side / 2:
            first, last = reached[[0, -1]]
        else:
            tail = (1 - REGION_SHARE) / 2
            first, last = np.searchsorted(along.cumsum() / along.sum(), [tail, 1 - tail])
        spans.append((int(first), int(last) + 1))
    (top, bottom), (left, right) = spans
    return top, left, bottom, right
