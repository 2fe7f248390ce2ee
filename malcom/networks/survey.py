"""A watched forward pass: which modules give feature maps, and which output holds the logits."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.ao.nn import quantized
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from malcom.networks.copies import on_call, private_copy
from malcom.networks.grids import CellTracer, Grid, holds_activations
from malcom.support.errors import MalcomError

Size = tuple[int, ...]
"""A map's (height, width)."""

_AVERAGES = {"adaptive_avg_pool2d", "adaptive_max_pool2d", "avg_pool2d", "mean", "amax", "sum"}
_SLIDING_WINDOWS = {"conv2d", "conv_transpose2d", "max_pool2d", "avg_pool2d"}
_RESHAPES = {"view", "reshape", "flatten", "squeeze", "unsqueeze", "contiguous", "float"}
_LINEAR = {"linear", "conv2d", "matmul", "mm", "addmm", "einsum", "cdist"}
_ACTIVATIONS = {"relu", "relu6", "leaky_relu", "prelu", "elu", "selu", "gelu", "silu", "mish", "hardswish"}
_NEVER_END_A_HEAD = _ACTIVATIONS | {"tanh", "hardtanh", "normalize"}  # Nor does any kind of norm.
_ATTENTION = {"scaled_dot_product_attention", "multi_head_attention_forward"}
_QUANTIZED = {"conv2d_relu": "conv2d", "add_relu": "add", "linear_relu": "relu"}  # Fused operations.
TO_PROBABILITIES = {"softmax", "log_softmax", "sigmoid", "log_sigmoid"}


@dataclass(eq=False)
class Call:
    """One call of a module."""

    path: str
    module: nn.Module
    number: int  # 1 for the module's first call in a pass.
    parent: "Call | None"
    sizes: set[Size] = field(default_factory=set)  # Of the maps that went in, arose inside and came out.
    shape: tuple[int, ...] = ()  # (C, H, W), if it returned a feature map.
    pooled: bool = False  # Made from maps' averages alone, as in a squeeze-and-excitation block.
    bare_relu: bool = False  # `F.relu`, which has no module to tap, was applied to its result.
    grid: Grid | None = None  # How that map lies in its tensor, unless as (N, C, H, W).
    position: int = 0  # Of that tensor, among `tensors_in(output)`.
    is_picture: bool = True  # False for a transformer's other 4-D tensors, such as attention weights.
    steps: int = 0  # The operations that the pass had done when it returned.
    adds_shortcut: bool = False  # Its own `forward` adds two maps, as a residual block's does.
    gave_several: bool = False  # It returned more maps than this one, the first.

    @property
    def size(self) -> Size:
        """The size of the map that it returned."""
        return self.shape[1:]


@dataclass(frozen=True)
class FinalOutput:
    """The model's row of numbers for an image: its logits, or else its embedding."""

    position: int  # Among `tensors_in(output)`.
    is_probabilities: bool = False
    is_class_scores: bool = False
    last_linear: tuple[str, int] | None = None  # The path and call of the last linear layer that took a row.
    is_map: bool = False  # It is a whole map, of which the class token or the mean is the row.
    grid: Grid | None = None

    def rows(self, tensor: Tensor) -> Tensor:
        """The rows of a batch, from the tensor that the model returned at `position`."""
        if self.grid and self.grid.first:
            return tensor.movedim(self.grid.batch_axis, 0)[:, 0]
        return (self.grid.as_maps(tensor) if self.grid else tensor).mean((2, 3)) if self.is_map else tensor


@dataclass
class Survey:
    """What one pass showed of a model."""

    calls: list[Call] = field(default_factory=list)  # Those that returned a feature map, as they returned.
    call_counts: Counter[str] = field(default_factory=Counter)
    window_sizes: set[Size] = field(default_factory=set)  # The sizes that convolutions and pooling gave.
    steps: int = 0  # The operations of the whole pass.
    attends: bool = False
    has_tokens: bool = False  # It is a transformer, whose blocks' outputs are maps with their channels last.
    output: FinalOutput | None = None  # None if it returns no row, map or tokens for an image: boxes, say.


def tensors_in(value: Any, key: str = "") -> Iterator[tuple[str, Tensor]]:
    """Yield (name, tensor) for each tensor in `value`, through tuples, lists, dicts and dataclasses.

    The name is that of the nearest key or field, or `key` if there is none.
    """
    if isinstance(value, Tensor):
        yield key, value
    elif isinstance(value, Mapping):
        for name, item in value.items():
            yield from tensors_in(item, str(name))
    elif isinstance(value, list | tuple):
        for name, item in zip(getattr(value, "_fields", [key] * len(value)), value, strict=True):
            yield from tensors_in(item, name)
    elif is_dataclass(value) and not isinstance(value, type):
        yield from tensors_in({part.name: getattr(value, part.name) for part in fields(value)})


def all_maps(value: Any) -> list[Tensor]:
    """Return the 4-D tensors of real numbers in `value`."""
    return [tensor for _, tensor in tensors_in(value) if tensor.ndim == 4 and holds_activations(tensor)]


def first_map(value: Any) -> Tensor | None:
    """Return the first of `all_maps(value)`, or None."""
    return next(iter(all_maps(value)), None)


@dataclass(frozen=True)
class _Lineage:
    step: int = 0
    operation: str = ""
    channels_moved: bool = False
    pooled: bool = False
    scores: bool = False  # A linear map's result, with no activation or normalisation since.
    class_maps: bool = False  # A biased 1×1 convolution's maps, which SqueezeNet rectifies and averages.
    last_linear: tuple[str, int] | None = None


def _is_row(tensor: Tensor) -> bool:
    return tensor.shape[2:].numel() == 1 or tensor.shape[:-1].numel() == 1


def _is_linear(module: nn.Module) -> bool:
    if isinstance(module, nn.Linear) or type(module) is quantized.Linear:
        return True
    return isinstance(module, nn.Conv2d) and module.kernel_size == (1, 1)


class _Watcher(TorchFunctionMode):
    """Follows tensors through torch's functions and the model's modules, in this thread only."""

    def __init__(self, example: Tensor) -> None:
        super().__init__()
        self.lineages = WeakIdKeyDictionary({example: _Lineage()})
        self.cells = CellTracer(example)
        self.returned_by = WeakIdKeyDictionary()
        self.open_calls: list[Call] = []
        self.image_size = example.shape[2:]
        self.found = Survey()

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        operation = getattr(func, "__name__", "").strip("_")
        operation = _QUANTIZED.get(operation, operation)
        if inputs := [tensor for _, tensor in tensors_in((args, kwargs)) if tensor in self.lineages]:
            oldest_first = sorted(inputs, key=lambda tensor: self.lineages[tensor].step)
            self.cells.follow(operation, (func, args, kwargs or {}), oldest_first, result)
            for _, tensor in tensors_in(result):
                self.follow(operation, (*args[1:], *(kwargs or {}).values()), inputs, tensor)
        return result

    def follow(self, operation: str, settings: tuple, inputs: list[Tensor], result: Tensor) -> None:
        """`inputs` are the arguments that depend on the image, and `settings` all but the first."""
        lineages = [self.lineages[tensor] for tensor in inputs]
        if operation in ("add", "iadd") and self.open_calls and result.ndim > 2:
            self.open_calls[-1].adds_shortcut |= [tensor.shape for tensor in inputs] == [result.shape] * 2
        in_relu_module = bool(self.open_calls) and isinstance(self.open_calls[-1].module, nn.ReLU)
        if operation == "relu" and not in_relu_module and inputs[0] in self.returned_by:
            self.returned_by[inputs[0]].bare_relu = True
        if result is inputs[0] and operation not in ("contiguous", "to", "float", "dropout", "dropout2d"):
            self.returned_by.pop(result, None)  # Changed in place: no longer what the module returned.

        moved = result.ndim == 4 and any(lineage.channels_moved for lineage in lineages)
        if result.ndim == 4 and all(tensor.ndim != 4 for tensor in inputs):  # Reshaped, as after attention.
            moved = result.shape[2:] not in {*self.found.window_sizes, self.image_size, (1, 1)}
        if operation == "permute" and result.ndim == 4:
            order = tuple(settings[0]) if len(settings) == 1 else settings
            moved = order[1] % 4 != (3 if moved else 1) and order[3] % 4 == 1
        if operation in _SLIDING_WINDOWS and result.ndim == 4:
            moved = False
            self.found.window_sizes.add(result.shape[2:])
        halves = operation == "avg_pool2d" and inputs[0].shape[-1] < 4  # As between a DenseNet's stages.
        averages = operation in _AVERAGES and result.shape[2:].numel() == 1 and not halves
        pooled = averages or all(lineage.pooled for lineage in lineages)
        if operation in _RESHAPES and lineages[0].operation in TO_PROBABILITIES:
            operation = lineages[0].operation
        self.found.steps += 1
        self.found.attends |= operation in _ATTENTION or (operation == "softmax" and not _is_row(result))
        self.lineages[result] = _Lineage(
            self.found.steps, operation, moved, pooled, *self.head_state(operation, inputs, result)
        )

    def head_state(
        self, operation: str, inputs: list[Tensor], result: Tensor
    ) -> tuple[bool, bool, tuple[str, int] | None]:
        """The last three fields of `_Lineage`: how far `result` looks like a classifier's output."""
        lineages = [self.lineages[tensor] for tensor in inputs]
        latest = max(
            (each for each in lineages if each.last_linear), key=lambda each: each.step, default=None
        )
        last_linear = latest.last_linear if latest and _is_row(result) else None
        if operation in _LINEAR:
            return True, False, last_linear
        if lineages[0].class_maps and (operation == "relu" or operation.startswith("dropout")):
            return True, True, None
        ends = operation in _NEVER_END_A_HEAD or operation.endswith("norm")
        mixes_maps = len(inputs) > 1 and not _is_row(result)  # As a residual connection does.
        return not ends and not mixes_maps and all(each.scores for each in lineages), False, last_linear

    def feature_map(self, value: Any) -> Tensor | None:
        maps = first_map(value)
        if maps is None or len(maps) != 1 or self.lineages.get(maps, _Lineage()).channels_moved:
            return None
        return maps

    def channels_last_map(self, value: Any) -> tuple[int, Tensor, Grid] | None:
        for position, (_, tensor) in enumerate(tensors_in(value)):
            if grid := self.cells.grid(tensor):
                return position, tensor, grid
        return None

    def watch(self, path: str, module: nn.Module) -> None:
        def enter(_: nn.Module, inputs: Any) -> None:
            self.found.call_counts[path] += 1
            parent = self.open_calls[-1] if self.open_calls else None
            call = Call(path, module, self.found.call_counts[path], parent)
            if (maps := self.feature_map(inputs)) is not None:
                call.sizes.add(maps.shape[2:])
            self.open_calls.append(call)

        def leave(_: nn.Module, inputs: Any, output: Any) -> None:
            call = self.open_calls.pop()
            call.steps, call.gave_several = self.found.steps, len(all_maps(output)) > 1
            if _is_linear(module) and inputs and isinstance(output, Tensor) and output in self.lineages:
                lineage = self.lineages[output]
                self.lineages[output] = replace(
                    lineage,
                    last_linear=(path, call.number) if _is_row(inputs[0]) else None,
                    class_maps=output.ndim == 4 and module.bias is not None and not lineage.pooled,
                )
            maps, tokens = self.feature_map(output), self.channels_last_map(output)
            is_picture = maps is not None and self.cells.has_channels_first(maps)
            if tokens and not is_picture:
                call.position, tensor, call.grid = tokens
                call.shape = (tensor.shape[-1], call.grid.height, call.grid.width)
                self.found.calls.append(call)
            elif maps is not None:
                call.is_picture = is_picture
                call.shape = tuple(maps.shape[1:])
                call.pooled = self.lineages.get(maps, _Lineage()).pooled
                call.sizes.add(call.size)
                self.returned_by[maps] = call
                self.found.calls.append(call)
            if call.parent:
                call.parent.sizes |= call.sizes

        module.register_forward_pre_hook(enter)
        module.register_forward_hook(leave)

    def find_output(self, output: Any) -> FinalOutput | None:
        """Of several rows of numbers, the one named `logits`, or else the last that a linear layer gave."""
        if any("box" in key and tensor.ndim == 3 for key, tensor in tensors_in(output)):
            return None
        rows = {}
        for position, (key, tensor) in enumerate(tensors_in(output)):
            if tensor.is_floating_point() and tensor.shape[2:].numel() == 1:
                lineage = self.lineages.get(tensor, _Lineage())
                named_logits, squashed = key in ("logits", "logit"), lineage.operation in TO_PROBABILITIES
                named_otherwise = any(word in key for word in ("embed", "feature", "pooler"))
                is_scores = named_logits or squashed or (lineage.scores and not named_otherwise)
                rank = named_logits, tensor.numel() > 1, lineage.operation == "linear", lineage.step, position
                rows[rank] = FinalOutput(position, squashed, is_scores, lineage.last_linear)
        if rows:
            return rows[max(rows)]
        if tokens := self.channels_last_map(output):
            return FinalOutput(tokens[0], is_map=True, grid=tokens[2])
        for position, (_, tensor) in enumerate(tensors_in(output)):
            if tensor is self.feature_map(output):
                return FinalOutput(position, is_map=True)
        return None


def survey(copy: nn.Module, example: Tensor) -> Survey:
    """Watch one pass of a model.

    Args:
        copy: a private copy, since it keeps the hooks added here.
        example: one image, (1, C, H, W).

    Returns:
        Its modules' calls that gave a map, and what its output is.
    """
    example = example.clone(memory_format=torch.contiguous_format)
    watcher, unwatched = _Watcher(example), private_copy(copy)
    two = torch.cat([example, example])  # Now, since the model may write into its input.
    for path, module in copy.named_modules():
        if path and not isinstance(module, torch.jit.ScriptModule):
            watcher.watch(path, module)
    with watcher:
        output = copy(example)
    found, final = watcher.found, watcher.find_output(output)
    with suppress(Exception):  # Some models take one image at a time.
        batched, answers = _run_two(unwatched, two, found.calls)
        found.calls = batched or found.calls
        if final and answers[final.position].numel() != 2 * _tensor_at(output, final.position).numel():
            final = None  # It returns a result for each image, as detectors do.
    if not found.calls:
        raise MalcomError(
            "The model has no feature maps: none of its layers returns a tensor of shape (images, channels, "
            "height, width). MALCOM reads the maps of a convolutional network or a vision transformer."
        )
    blocks = [call.grid for call in found.calls if call.grid and call.adds_shortcut]
    has_tokens = any(found.attends or grid.tokens for grid in blocks)
    for call in found.calls:
        call.is_picture |= not has_tokens  # A CNN's maps count even where their cells were lost.
    return replace(found, has_tokens=has_tokens, output=final)


def _tensor_at(value: Any, position: int) -> Tensor:
    return list(tensors_in(value))[position][1]


def _run_two(copy: nn.Module, images: Tensor, calls: list[Call]) -> tuple[list[Call], list[Tensor]]:
    """Run two images, since with one any axis of length 1 passes for the batch.

    Returns:
        Those of `calls` that give a map for each image, and the tensors that the model returned.
    """
    batched = set()

    def check(call: Call, inputs: tuple, output: Any) -> None:
        maps = call.grid.as_maps(_tensor_at(output, call.position)) if call.grid else first_map(output)
        if maps is not None and maps.shape == (2, *call.shape):
            batched.add(call)

    for call in calls:
        on_call(copy, call.path, call.number, partial(check, call))
    answers = [tensor for _, tensor in tensors_in(copy(images))]
    return [call for call in calls if call in batched], answers
