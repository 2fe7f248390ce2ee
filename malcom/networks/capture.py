"""Run a model and return its logits and its embedding with the tapped feature maps."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from malcom.networks.copies import on_call, private_copy, release, unwrap
from malcom.networks.placement import OutOfMemoryError, candidate_devices, exclusive, model_failure, place
from malcom.networks.survey import TO_PROBABILITIES, tensors_in
from malcom.networks.taps import Tap, choose_taps, dequantized, possible_taps, suggest_layers
from malcom.networks.tuning import tune
from malcom.support.errors import MalcomError

SAME_VALUES = 1e-4
"""Two results are taken for equal when they differ by less than this share of the largest value."""


class Captured(NamedTuple):
    """A model's outputs for a batch, as float32 tensors on its device."""

    logits: Tensor | None
    """(N, classes); None for a network without a head."""
    maps: list[Tensor]
    """(N, C, H, W) for each tap."""
    embedding: Tensor | None
    """(N, E); None where the network has neither a last linear layer nor an embedding for its output."""


Runner = Callable[[Tensor], Captured]


class Network:
    """A model with the layers to read from it.

    Args:
        model: any vision network. It is left as it is.
        layers: the taps, by name. None picks them.
        example: one image as the model takes it, (1, C, H, W).
        device: where it runs; "auto" takes a GPU if there is one.
        head: whether its output is class scores (True) or an embedding (False). None finds out.
        batch_size: how many images it takes at once. None picks a number for the device.

    Attributes:
        layers: the name and shape of each tap, in forward order.
        all_taps: every layer that could be tapped, by name, in forward order.
        headless: it gives no logits.
        has_tokens: it is a transformer.
        is_private: no user's code holds the model, so it cannot change and `lasting_runner` may be used.
    """

    is_private = False

    def __init__(
        self,
        model: nn.Module,
        layers: Sequence[str] | None,
        example: Tensor,
        device: str | torch.device = "auto",
        *,
        head: bool | None = None,
        batch_size: int | None = None,
    ) -> None:
        if head is not None and not isinstance(head, bool):
            raise MalcomError(f"head must be true or false, or left out, not {head!r}.")
        if batch_size is not None and (not isinstance(batch_size, Integral) or batch_size < 1):
            raise MalcomError(f"The batch size must be a whole number, 1 or more, not {batch_size!r}.")
        inner = unwrap(model)
        self.model, self.batch_size = model, batch_size
        self.placement, found = place(inner, example, candidate_devices(inner, device), layers)
        assert found.output is not None
        self.device = self.placement.device
        self.taps = choose_taps(inner, found, layers)
        self.all_taps = possible_taps(found, self.taps)
        self.layers = tuple(tap.layer for tap in self.taps)
        self.image_shape = tuple(example.shape[1:])
        self.weight_count = sum(weight.numel() for weight in inner.parameters())
        self.has_tokens = found.has_tokens
        self.output = found.output
        # timm's models say `num_classes = 0`.
        has_head = getattr(
            inner, "has_head", found.output.is_class_scores and getattr(inner, "num_classes", None) != 0
        )
        has_head = has_head and not self.placement.backbone
        self.headless = not (has_head if head is None else head)
        if self.output.is_map and not self.headless:
            raise MalcomError("The model must return one row of class scores an image, but it returns a map.")
        self.last_linear = None if self.headless else found.output.last_linear
        self.output_is_embedding = self.headless or not (has_head or self.last_linear)

    def tap(self, name: str) -> Tap:
        """Return the layer `name` of `all_taps`, or raise a `MalcomError` that suggests others."""
        if not isinstance(name, str) or name not in self.all_taps:
            advice = suggest_layers(str(name), list(self.all_taps))
            raise MalcomError(f"The model has no layer of feature maps named {name!r}. {advice}")
        return self.all_taps[name]

    def answer(self, model: nn.Module, images: Tensor) -> Tensor:
        """Run `model`, a private copy, on `images`. Return its logits or its embedding, (N, E)."""
        recovered = _RecoveredLogits()
        with recovered if self.output.is_probabilities and not self.headless else nullcontext():
            output = model(images)
        _, scores = list(tensors_in(output))[self.output.position]
        return self.output.rows(recovered.behind(scores)).float().reshape(len(images), -1)

    def runner(self, tuned: bool = True) -> Runner:
        """A function from a batch (N, C, H, W) to what is `Captured` of it.

        It runs the model as it is now: make a new runner after changing the model. Threads may share it.
        A tuned runner takes longer to make and less time to run; its results differ by float noise.
        """
        plain = _Runner(self, tuned=False)
        if not tuned or not self._tuning_agrees:
            return plain
        current = _Runner(self, tuned=True)

        def run(batch: Tensor) -> Captured:
            nonlocal current
            try:
                return current(batch)
            except OutOfMemoryError:
                raise
            except MalcomError:
                # A hook added since the check may refuse channels-last. A true fault comes again here.
                outputs = plain(batch)
                current = plain
                return outputs

        return run

    @cached_property
    def lasting_runner(self) -> Runner:
        """A tuned `runner` that is made once, for a model that nothing will change."""
        return self.runner()

    @property
    def layout(self) -> torch.memory_format:
        """The fastest layout of images that the model is known to take."""
        return torch.channels_last if self._tuning_agrees else torch.contiguous_format

    @property
    def head_weights(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The weight (classes, E) and bias (classes,) that turn the embedding into the logits, if any do."""
        return self._head_facts[0]

    @property
    def embedding_is_gap(self) -> bool:
        """Whether the embedding is the mean of the last tap's maps, as in a ResNet."""
        return self._head_facts[1]

    @cached_property
    def _head_facts(self) -> tuple[tuple[np.ndarray, np.ndarray] | None, bool]:
        """`head_weights` and `embedding_is_gap`, checked on a random image."""
        logits, maps, embedding = _Runner(self, tuned=False)(self.random_images(1))
        if embedding is None:
            return None, True
        with self.placement.running():
            embedding = embedding.cpu()
            is_gap = bool(embedding.any()) and _same(embedding, maps[-1].mean((2, 3)).cpu())
            if logits is None or self.last_linear is None:
                return None, is_gap
            layer: Any = private_copy(_module(unwrap(self.model), self.last_linear[0]))
            if not isinstance(layer.weight, Tensor):  # A quantized layer, which rounds its logits.
                return None, is_gap
            weight = layer.weight.detach().to("cpu", torch.float32, copy=True).flatten(1)
            bias = (
                torch.zeros(len(weight)) if layer.bias is None else layer.bias.detach().to(weight, copy=True)
            )
            if len(weight) == 1:
                weight, bias = (torch.cat([torch.zeros_like(part), part]) for part in (weight, bias))
            fits = weight.shape[1] == embedding.shape[1] and _same(logits.cpu(), embedding @ weight.T + bias)
        return (weight.numpy(), bias.numpy()) if fits else None, is_gap

    @cached_property
    def _tuning_agrees(self) -> bool:
        """Whether the tuned model gives the plain one's results; one that calls `.view` may not even run."""
        try:
            plain, tuned = (_Runner(self, tuned)(self.random_images(2)) for tuned in (False, True))
        except Exception:  # Tuning uses torch operators that a later version may lack.
            return False
        pairs = zip(tensors_in(plain), tensors_in(tuned), strict=True)
        with self.placement.running():
            return all(_same(one, other, 10 * SAME_VALUES) for (_, one), (_, other) in pairs)

    def random_images(self, count: int) -> Tensor:
        """Seeded noise (count, C, H, W), to try the model on."""
        return torch.randn(count, *self.image_shape, generator=torch.Generator().manual_seed(0))


def as_logits(rows: Tensor) -> Tensor:
    """Return a head's `rows` (N, classes) as a softmax takes them: a sigmoid's one logit z is (0, z)."""
    return torch.cat([torch.zeros_like(rows), rows], 1) if rows.shape[1] == 1 else rows


def _same(one: Tensor, other: Tensor, tolerance: float = SAME_VALUES) -> bool:
    return one.shape == other.shape and bool((one - other).abs().max() <= tolerance * one.abs().max())


class _Runner:
    """Runs each call on its own copy of the model, so that calls cannot see one another's state."""

    def __init__(self, network: Network, tuned: bool) -> None:
        self.network = network
        self.layout = torch.channels_last if tuned else torch.contiguous_format
        with exclusive(network.device):
            self.template = network.placement.copy(network.model)
        weakref.finalize(self, release, self.template)
        paths = [tap.path for tap in network.taps] + ([network.last_linear[0]] if network.last_linear else [])
        tapped = {_module(self.template, path) for path in paths}
        if tuned:
            with network.placement.running():
                tune(self.template, tapped)
        self.idle: list[nn.Module] = []

    def __call__(self, batch: Tensor) -> Captured:
        placement = self.network.placement
        with placement.running():
            try:
                copy = self.idle.pop()
            except IndexError:
                copy = private_copy(self.template)
                weakref.finalize(self, release, copy)
            # A copy, since the model may write into its input. The host does not wait for a CUDA card.
            images = batch.to(
                placement.device,
                placement.dtype,
                non_blocking=placement.device.type == "cuda",
                copy=True,
                memory_format=self.layout,
            )
            try:
                return _capture(self.network, copy, images)
            finally:
                self.idle.append(copy)


def _capture(network: Network, copy: nn.Module, images: Tensor) -> Captured:
    """Run a private `copy` of the network's model, with hooks that are removed afterwards."""
    kept: dict[Tap, Tensor] = {}
    linear_inputs: list[Tensor] = []

    def keep_maps(tap: Tap, tensor: Tensor) -> None:
        maps = tap.as_maps(tensor)
        # Always a new tensor: an in-place ReLU or += may follow.
        kept[tap] = maps.relu().float() if tap.relu else maps.to(torch.float32, copy=True)

    def keep_linear_input(inputs: tuple, output: Any) -> None:
        linear_inputs.append(dequantized(inputs[0]).to(torch.float32, copy=True))

    with ExitStack() as hooks:
        for tap in network.taps:
            hooks.enter_context(tap.hook(copy, keep_maps))
        if network.last_linear:
            hooks.enter_context(on_call(copy, *network.last_linear, keep_linear_input))
        try:
            rows = network.answer(copy, images)
            embedding = rows if network.output_is_embedding else None
            if network.last_linear:
                embedding = linear_inputs[0].reshape(len(images), -1)
        except Exception as error:  # The user's forward() may raise anything.
            kept.clear()  # A smaller batch may need their memory.
            raise model_failure(images, error) from error
    maps = [_checked(network, tap, kept.pop(tap, None), len(images)) for tap in network.taps]
    return Captured(None if network.headless else as_logits(rows), maps, embedding)


def _checked(network: Network, tap: Tap, maps: Tensor | None, count: int) -> Tensor:
    """The `maps` of `count` images, contiguous, if they have the shape that `tap` was set up with."""
    layer = tap.layer
    if maps is None:
        raise MalcomError(f"The layer {layer.name!r} gave no feature maps for these images.")
    expected = (count, layer.channels, layer.height, layer.width)
    if maps.shape != expected:
        raise MalcomError(
            f"The layer {layer.name!r} gave maps of shape {tuple(maps.shape)}, not {expected}. "
            f"Images must be {'×'.join(map(str, network.image_shape))}, as those it was set up with."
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
        """The logits that gave the probabilities `scores`, which may be a reshaped view."""
        place = scores.data_ptr(), scores.numel()
        return next((logits for it, logits in self.seen if (it.data_ptr(), it.numel()) == place), scores)


def _module(model: nn.Module, path: str) -> nn.Module:
    try:
        return model.get_submodule(path)
    except AttributeError as error:
        raise MalcomError(f"The model no longer has the layer {path!r}.") from error
