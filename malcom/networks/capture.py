"""Run a model and return its logits with the tapped feature maps."""

import warnings
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from malcom.errors import MalcomError, MalcomWarning
from malcom.networks.copies import private_copy, release, unwrap
from malcom.networks.placement import candidate_devices, model_failure, place, resolve_device
from malcom.networks.survey import TO_PROBABILITIES, first_map, tensors_in
from malcom.networks.taps import Tap, choose_taps
from malcom.networks.tuning import tune

__all__ = ["Network", "Outputs", "Runner", "resolve_device"]

Outputs = tuple[Tensor, list[Tensor]]
Runner = Callable[[Tensor], Outputs]


class Network:
    """A model with the layers to read from it. `example` is one image as the model takes it, (1, C, H, W)."""

    def __init__(
        self,
        model: nn.Module,
        layers: Sequence[str] | None,
        example: Tensor,
        device: str | torch.device = "auto",
    ) -> None:
        inner = unwrap(model)
        self.model = model
        self.placement, found = place(inner, example, candidate_devices(inner, device))
        self.device = self.placement.device
        self.taps = choose_taps(inner, found, layers)
        self.layers = tuple(tap.layer for tap in self.taps)
        self.image_shape = tuple(example.shape[1:])
        self.logits_position = found.logits_position
        self.gives_probabilities = found.gives_probabilities
        for name, module in inner.named_modules():
            if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d) and module.running_mean is None:
                warnings.warn(
                    f"The layer {name!r} keeps no running statistics, so an image's score depends on the "
                    "others in its batch. Train it with track_running_stats=True.",
                    MalcomWarning,
                    stacklevel=2,
                )
                break

    def runner(self, tuned: bool = True) -> Runner:
        """A function from a batch to its logits (N, K) and maps [(N, C, H, W)], float32, on the device.

        It runs the model as it is now: make a new runner after changing the model. Threads may share it.
        A tuned runner takes longer to make and less time to run; its results differ by float noise.
        """
        plain = _Runner(self, tuned=False)
        if not tuned or not self._tuning_agrees:
            return plain
        current = _Runner(self, tuned=True)

        def run(batch: Tensor) -> Outputs:
            nonlocal current
            try:
                return current(batch)
            except MalcomError:
                # A hook added since the check may refuse channels-last. A true fault comes again here.
                outputs = plain(batch)
                current = plain
                return outputs

        return run

    @cached_property
    def _tuning_agrees(self) -> bool:
        """Whether the tuned model gives the plain one's results; one that calls `.view` may not even run."""
        probe = torch.randn(2, *self.image_shape, generator=torch.Generator().manual_seed(0))
        try:
            logits, maps = _Runner(self, tuned=False)(probe)
            tuned_logits, tuned_maps = _Runner(self, tuned=True)(probe)
        except Exception:  # Tuning leans on corners of torch that a later version may lack.
            return False
        pairs = zip([logits, *maps], [tuned_logits, *tuned_maps], strict=True)
        return all((plain - tuned).abs().max() <= 1e-3 * plain.abs().max() for plain, tuned in pairs)


class _Runner:
    """Lends each call a copy of the model to itself, so that calls cannot see one another's state."""

    def __init__(self, network: Network, tuned: bool) -> None:
        self.network = network
        self.layout = torch.channels_last if tuned else torch.contiguous_format
        self.template = private_copy(unwrap(network.model), network.placement.move)
        self.release_at_end(self.template)
        tapped = {_tapped_module(self.template, tap) for tap in network.taps}
        if tuned:
            with network.placement.running():
                tune(self.template, tapped)
        self.idle: list[_TappedCopy] = []

    def release_at_end(self, copy: nn.Module) -> None:
        weakref.finalize(self, release, copy)

    def __call__(self, batch: Tensor) -> Outputs:
        try:
            copy = self.idle.pop()
        except IndexError:
            copy = _TappedCopy(private_copy(self.template), self.network)
            self.release_at_end(copy.model)
        placement = self.network.placement
        with placement.running():
            # A copy, since the model may write into its input.
            images = batch.to(placement.device, placement.dtype, copy=True, memory_format=self.layout)
            try:
                return copy.run(images)
            finally:
                self.idle.append(copy)


class _TappedCopy:
    def __init__(self, model: nn.Module, network: Network) -> None:
        self.model = model
        self.network = network
        self.calls: Counter[Tap] = Counter()
        self.maps: dict[Tap, Tensor] = {}
        for tap in network.taps:
            _tapped_module(model, tap).register_forward_hook(partial(self.keep, tap))

    def keep(self, tap: Tap, module: nn.Module, inputs: Any, output: Any) -> None:
        self.calls[tap] += 1
        if self.calls[tap] == tap.call_number and (maps := first_map(output)) is not None:
            # Always a new tensor: an in-place ReLU or += may follow.
            self.maps[tap] = maps.relu().float() if tap.relu else maps.to(torch.float32, copy=True)

    def run(self, images: Tensor) -> Outputs:
        self.calls.clear()
        self.maps.clear()
        recovered = _RecoveredLogits()
        try:
            with recovered if self.network.gives_probabilities else nullcontext():
                output = self.model(images)
            _, scores = list(tensors_in(output))[self.network.logits_position]
            logits = recovered.behind(scores).float().reshape(len(images), -1)
        except Exception as error:  # The user's forward() may raise anything.
            raise model_failure(images, error) from error
        if logits.shape[1] == 1:  # A sigmoid's one logit z is the softmax's (0, z).
            logits = torch.cat([torch.zeros_like(logits), logits], 1)
        return logits, [self.take(tap, len(images)) for tap in self.network.taps]

    def take(self, tap: Tap, count: int) -> Tensor:
        layer, maps = tap.layer, self.maps.pop(tap, None)
        if maps is None:
            raise MalcomError(f"The layer {layer.name!r} gave no feature maps for these images.")
        expected = (count, layer.channels, layer.height, layer.width)
        if maps.shape != expected:
            raise MalcomError(
                f"The layer {layer.name!r} gave maps of shape {tuple(maps.shape)}, not {expected}. "
                f"Images must be {'×'.join(map(str, self.network.image_shape))}, as those it was set up with."
            )
        return maps if maps.is_contiguous(memory_format=torch.channels_last) else maps.contiguous()


class _RecoveredLogits(TorchFunctionMode):
    """Recovers the logits of a model that returns probabilities, from which no energy could be read."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: list[tuple[Tensor, Tensor]] = []

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        squashes = args and getattr(func, "__name__", "").strip("_") in TO_PROBABILITIES
        # A copy, since `sigmoid_` overwrites them. Whole maps are no logits, and would fill the memory.
        logits = args[0].clone() if squashes and args[0].shape[2:].numel() == 1 else None
        result = func(*args, **(kwargs or {}))
        if logits is not None:
            self.seen.append((result, logits))
        return result

    def behind(self, scores: Tensor) -> Tensor:
        """`scores` may be a reshaped view of the probabilities."""
        place = scores.data_ptr(), scores.numel()
        return next((logits for it, logits in self.seen if (it.data_ptr(), it.numel()) == place), scores)


def _tapped_module(model: nn.Module, tap: Tap) -> nn.Module:
    try:
        return model.get_submodule(tap.path)
    except AttributeError as error:
        raise MalcomError(f"The model no longer has the layer {tap.path!r}.") from error
