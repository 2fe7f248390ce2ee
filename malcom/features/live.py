"""The network as a scorer may run it: a copy of its own, with gradients, whose passes are counted."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from malcom.data.preprocessing import Preprocessing
from malcom.features.sweep import batch_size
from malcom.networks.capture import Network, as_logits
from malcom.networks.copies import on_call, private_copy, unwrap
from malcom.networks.survey import tensors_in
from malcom.networks.taps import Tap
from malcom.support import progress

MAX_BATCH = 32
"""A gradient keeps the maps of every layer, so a GPU's usual batch would not fit."""
COUNTED_LAYERS = 16


@dataclass
class Passes:
    """How many images went through the network. A gradient counts as a pass, and part of one as its share."""

    count: float = 0


_passes: ContextVar[Passes | None] = ContextVar("passes", default=None)


@contextmanager
def counting_passes() -> Iterator[Passes]:
    """Count what the scorers of this thread run within the block."""
    token = _passes.set(passes := Passes())
    try:
        yield passes
    finally:
        _passes.reset(token)


class _Finished(Exception):
    """Ends a pass once the last layer of interest has run."""


class LiveNetwork:
    """What `FeatureTable.network` holds. `table.NetworkAccess` describes its methods.

    Args:
        network: the tapped network. Its own model is never run or changed.
        preprocessing: made the inputs; None for tensors.
        what: names the work, for progress reports.
    """

    def __init__(self, network: Network, preprocessing: Preprocessing | None, what: str = "Scoring"):
        self._network, self._preprocessing, self._what = network, preprocessing, what
        self._passes = _passes.get() or Passes()

    @contextmanager
    def running(self, what: str) -> Iterator["LiveNetwork"]:
        """Yield a new copy for the work `what`, with gradients on and the caller's torch modes set aside."""
        with torch.inference_mode(False), self._network.placement.running(), torch.enable_grad():
            yield LiveNetwork(self._network, self._preprocessing, what)

    @cached_property
    def model(self) -> nn.Module:
        """A copy in eval mode. It has its own weights, since a scorer may change them or their gradients."""
        placement = self._network.placement

        def own(tensor: Tensor) -> Tensor:
            values = placement.move(tensor.detach()).clone()
            is_weight = isinstance(tensor, nn.Parameter)
            return nn.Parameter(values, values.is_floating_point()) if is_weight else values

        with torch.inference_mode(False):
            model = placement.copy(private_copy(unwrap(self._network.model), own))
        taps = list(self._network.all_taps.values())
        called_once = list({tap.path: tap for tap in taps if "#" not in tap.layer.name}.values()) or taps
        counted = called_once[:: -1 - len(called_once) // COUNTED_LAYERS]
        for tap in counted:
            count = partial(_count, self._passes, 1 / len(counted), tap.grid.batch_axis if tap.grid else 0)
            model.get_submodule(tap.path).register_forward_hook(count)
        return model

    def batches(self, inputs: np.ndarray) -> Iterator[Tensor]:
        """Yield the images of a table's column `inputs` in order, as the model takes them."""
        placement, readers = self._network.placement, inputs["read"]
        size = self._network.batch_size or min(batch_size(self._network), MAX_BATCH)
        start = 0
        while start < len(inputs):
            progress.report(self._what, start, len(inputs))
            same = np.logical_and.accumulate(
                [each is readers[start] for each in readers[start : start + size]]
            )
            images = readers[start](inputs["place"][start : start + same.sum()])
            yield placement.move(images).clone(memory_format=torch.contiguous_format)
            start += len(images)

    @cached_property
    def pixel_range(self) -> tuple[Tensor, Tensor] | None:
        """The inputs for black and for white, (1, C, 1, 1) each; None for images that came as tensors."""
        if self._preprocessing is None:
            return None
        shape = (1, 1, 1, self._preprocessing.channels)
        black, white = (self._preprocessing.normalize(np.full(shape, value)) for value in (0, 255))
        return self._network.placement.move(black), self._network.placement.move(white)

    @property
    def convolutions(self) -> list[str]:
        """The names of the layers that are convolutions, in forward order."""
        return [
            name
            for name, tap in self._network.all_taps.items()
            if isinstance(self.model.get_submodule(tap.path), nn.Conv2d) and not tap.relu
        ]

    def logits(self, images: Tensor) -> Tensor:
        """Return (n, classes) logits for `images`, whatever form the model gives them in."""
        return as_logits(self._answer(images))

    def embedding(self, images: Tensor) -> Tensor:
        """Return the (n, E) embedding of `images`, as a table holds it."""
        network = self._network
        if network.last_linear:
            found: list[Tensor] = []
            with on_call(self.model, *network.last_linear, lambda given, _: found.append(given[0].float())):
                self._answer(images)
            return found[0].reshape(len(images), -1)
        if network.output_is_embedding:
            return self._answer(images)
        return self.maps(images, [network.layers[-1].name])[0].mean((2, 3))

    def maps(
        self, images: Tensor, layers: Sequence[str], reduce: Callable[[Tensor], Tensor] = torch.clone
    ) -> list[Tensor]:
        """Return what `reduce` makes of the maps (n, C, H, W) of `images` at each of `layers`.

        Later layers do not run. `reduce` must return a new tensor: an in-place ReLU may follow.
        """
        taps = [self._network.tap(name) for name in layers]
        found: dict[Tap, Tensor] = {}

        def keep(tap: Tap, tensor: Tensor) -> None:
            maps = tap.as_maps(tensor).float()
            found[tap] = reduce(maps.relu() if tap.relu else maps)
            if len(found) == len(set(taps)):
                raise _Finished

        with ExitStack() as hooks, suppress(_Finished):
            for tap in set(taps):
                hooks.enter_context(tap.hook(self.model, keep))
            self._answer(images)
        return [found[tap] for tap in taps]

    def _answer(self, images: Tensor) -> Tensor:
        # A copy, since the model may write into its input.
        return self._network.answer(self.model, images.clone(memory_format=self._network.layout))


def _count(passes: Passes, share: float, batch_axis: int, module: Any, inputs: Any, output: Any) -> None:
    """A forward hook: add the layer's `share` of a pass for each image, and again for a gradient."""
    _, tensor = next(tensors_in(output))
    added = share * tensor.shape[batch_axis]

    def add(gradient: Tensor | None = None) -> None:
        passes.count += added

    add()
    if tensor.requires_grad:
        tensor.register_hook(add)
