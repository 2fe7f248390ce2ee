"""Run a network once and look at any of its layers, tapped or not, with or without gradients.

The copy that runs here is never tuned, so it has every layer that the model has.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from malcom.networks.capture import Network
from malcom.networks.copies import on_call, release
from malcom.networks.placement import model_failure
from malcom.networks.taps import Tap

Visit = Callable[[Tap, Tensor], object]
"""Takes a layer and its maps (N, C, H, W). It must copy what it keeps: an in-place ReLU may follow."""


class _Finished(Exception):
    """Ends a pass once the last layer of interest has run."""


def visit_layers(
    network: Network, images: Tensor, visit: Visit, layout: torch.memory_format | None = None
) -> Tensor:
    """Run `network` on `images` (N, C, H, W) and `visit` every layer. Return its output (N, E).

    `layout` is that of the images in memory; by default the network's fastest.
    """
    with _working_copy(network, images, layout=layout) as (model, batch):
        for tap in network.all_taps.values():
            tap.hook(model, lambda tap, tensor: visit(tap, _maps(tap, tensor)))
        return network.answer(model, batch).cpu()


def layer_maps(network: Network, images: Tensor, tap: Tap) -> Tensor:
    """Return the maps (N, C, H, W) of `images` at `tap`, on the CPU. Later layers do not run."""
    with _working_copy(network, images) as (model, batch):
        return _run_up_to(tap, model, batch).cpu()


def peak_gradients(network: Network, images: Tensor, tap: Tap, channel: int) -> tuple[Tensor, Tensor]:
    """Find what drives the highest cell of `channel` at `tap`, in each of `images` (N, C, H, W).

    Returns:
        The channel's maps (N, h, w), and the gradient (N, C, H, W) of each map's highest cell.
    """
    with _working_copy(network, images, gradients=True) as (model, batch):
        maps = _run_up_to(tap, model, batch.requires_grad_().clone())[:, channel]
        (gradient,) = _gradients(maps.flatten(1).max(1).values.sum(), [batch])
        return maps.detach().cpu(), gradient.float().cpu()


def gradient_times_maps(
    network: Network, image: Tensor, target: Callable[[Tensor], Tensor]
) -> dict[str, Tensor]:
    """Attribute to the maps a number that `target` computes from the output (1, E) for `image` (1, C, H, W).

    Returns:
        For each tapped layer, its maps times that number's gradient, (C, h, w).
    """
    kept: dict[Tap, Tensor] = {}
    with _working_copy(network, image, gradients=True) as (model, batch):
        for tap in network.taps:
            tap.hook(model, kept.__setitem__)
            on_call(model, tap.path, tap.call_number, _copy_output)
        value = target(network.answer(model, batch.requires_grad_().clone()))
        return {
            tap.layer.name: (_maps(tap, tensor.detach()) * tap.as_maps(gradient))[0].cpu()
            for (tap, tensor), gradient in zip(kept.items(), _gradients(value, kept.values()), strict=True)
        }


def batch_norm_statistics(network: Network, images: Tensor, count: int) -> dict[str, np.ndarray]:
    """Measure `images` (N, C, H, W) at the first `count` BatchNorm layers that `network` runs.

    Returns:
        By the layer's name, (4, C): its running mean and variance, then those of its input.
    """
    found: dict[str, np.ndarray] = {}

    def measure(name: str, norm: Any, inputs: tuple[Tensor, ...]) -> None:
        if inputs[0].ndim == 4:
            variance, mean = torch.var_mean(inputs[0].float(), (0, 2, 3))
            rows = [norm.running_mean.float(), norm.running_var.float(), mean, variance]
            found.setdefault(name, torch.stack(rows).cpu().numpy())
        if len(found) == count:
            raise _Finished

    with _working_copy(network, images) as (model, batch), suppress(_Finished):
        for name, module in model.named_modules():
            if getattr(module, "running_var", None) is not None:
                module.register_forward_pre_hook(partial(measure, name))
        model(batch)
    return found


@contextmanager
def _working_copy(
    network: Network, images: Tensor, gradients: bool = False, layout: torch.memory_format | None = None
) -> Iterator[tuple[nn.Module, Tensor]]:
    """A private copy of the model, and one of the images, on the network's device."""
    placement, layout = network.placement, layout or network.layout
    with torch.inference_mode(False), placement.running(), torch.set_grad_enabled(gradients):
        model = placement.copy(network.model, detach=True)
        try:
            batch = images.detach().to(placement.device, placement.dtype, copy=True, memory_format=layout)
            yield model, batch
        except Exception as error:  # The user's forward() may raise anything.
            raise model_failure(images, error) from error
        finally:
            release(model)


def _copy_output(inputs: tuple, output: Any) -> Any:
    """A hook that passes on a copy, so that a later in-place ReLU cannot change the tapped tensor."""
    return output.clone() if isinstance(output, Tensor) else output


def _maps(tap: Tap, tensor: Tensor) -> Tensor:
    maps = tap.as_maps(tensor).float()
    return maps.relu() if tap.relu else maps


def _run_up_to(tap: Tap, model: nn.Module, batch: Tensor) -> Tensor:
    def finish(_: Tap, tensor: Tensor) -> None:
        raise _Finished(_maps(tap, tensor))

    tap.hook(model, finish)
    try:
        model(batch)
    except _Finished as finished:
        return finished.args[0]
    raise LookupError(f"the layer {tap.layer.name!r} did not run")


def _gradients(value: Tensor, tensors: Iterable[Tensor]) -> tuple[Tensor, ...]:
    """Zeros for a tensor that `value` does not depend on, as behind a frozen part's `no_grad`."""
    tensors = list(tensors)
    linked = [tensor for tensor in tensors if tensor.requires_grad and value.requires_grad]
    found = torch.autograd.grad(value, linked, materialize_grads=True) if linked else ()
    by_id = dict(zip(map(id, linked), found, strict=True))
    return tuple(by_id[id(tensor)] if id(tensor) in by_id else torch.zeros_like(tensor) for tensor in tensors)
