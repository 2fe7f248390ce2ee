"""Trace a network to a list of steps that network.js can run.

One pass is watched at the level of PyTorch's own operators, so the model's code may be anything. The
operators come down to six kinds of step, which read and write flat arrays:

    gather     a strided view: slicing, transposing, broadcasting
    place      arrays side by side in a larger one: concatenation, constant padding
    convolve   also a linear layer, and batch norm as a convolution of each channel alone
    resample   one matrix along the rows of a map and one along its columns: pooling, means, resizing
    unary, binary
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from malcom.networks.capture import Captured, Network
from malcom.networks.survey import tensors_in
from malcom.support.errors import MalcomError
from malcom.support.notes import some_of
from malcom_dashboard.engine.rewrites import REWRITES

Step = dict[str, Any]
"""Its "op", the numbers of the steps that are its "inputs", the "size" of its result, and its settings."""

FROM_SHAPE_ALONE = ("zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full")
COPIES = ("clone", "_to_copy", "_unsafe_view")
UNARY = ("exp", "log1p", "tanh", "sigmoid", "erf")
BINARY = ("add", "mul", "div", "pow", "maximum")
SEPARABLE = (
    *("avg_pool2d", "_adaptive_avg_pool2d", "max_pool2d_with_indices", "adaptive_max_pool2d"),
    *("reflection_pad2d", "replication_pad2d", "upsample_nearest2d", "upsample_bilinear2d"),
)


@dataclass(frozen=True)
class Graph:
    """A network's steps in running order. Step 0 is the image, and the other fields are steps' numbers."""

    steps: list[Step]
    maps: list[int]
    logits: int | None
    embedding: int | None

    @property
    def multiplications(self) -> int:
        """How many its convolutions and linear layers take for one image."""
        return sum(step["size"] * step["weights"][0].size for step in self.steps if step["op"] == "convolve")


def trace(network: Network) -> Graph:
    """Return the steps of `network` for one image, or raise a MalcomError that names what cannot be run."""
    with torch.inference_mode(False):
        run = network.runner(tuned=False)
        first, second = (_traced(run, image[None].clone()) for image in network.random_images(2))
    # What passes through NumPy or a random number is not seen as it happens, and looks like a constant.
    if len(first.steps) != len(second.steps) or not all(map(_same, first.steps, second.steps)):
        raise MalcomError("The browser cannot run this network: its steps change from one image to the next.")
    return first


def _same(one: Step, other: Step) -> bool:
    return one.keys() == other.keys() and all(np.array_equal(one[key], other[key]) for key in one)


def _traced(run: Callable[[Tensor], Captured], image: Tensor) -> Graph:
    recorder = _Recorder(image)
    with recorder:
        logits, maps, embedding = run(image)
    ends = [None if each is None else recorder.step_of(each) for each in (logits, embedding, *maps)]
    steps, numbers = _simplified(recorder.steps, [end for end in ends if end is not None] + recorder.decisive)
    if missing := list(dict.fromkeys(step["name"] for step in steps if step["op"] == "missing")):
        raise MalcomError(f"The browser cannot run this network, which uses {some_of(missing)}.")
    at_logits, at_embedding, *at_maps = (numbers.get(end) for end in ends)
    return Graph(steps, at_maps, at_logits, at_embedding)  # type: ignore[arg-type]


def _simplified(steps: list[Step], ends: list[int]) -> tuple[list[Step], dict[int | None, int]]:
    """The steps that `ends` need, with batch norms folded into convolutions, and their new numbers."""
    uses = Counter([0, *ends])
    for number in reversed(range(len(steps))):
        if uses[number]:
            uses.update(steps[number]["inputs"])
    kept: list[Step] = []
    numbers: dict[int | None, int] = {}
    for number, step in enumerate(steps):
        if not uses[number]:
            continue
        inputs = [numbers[each] for each in step["inputs"]]
        if _scales_channels(step) and uses[step["inputs"][0]] == 1:
            before = kept[inputs[0]]
            if before["op"] == "convolve" and len(before["bias"]) == len(step["bias"]):
                before["weights"] = before["weights"] * step["weights"]
                before["bias"] = before["bias"] * step["weights"].ravel() + step["bias"]
                numbers[number] = inputs[0]
                continue
        numbers[number] = len(kept)
        kept.append(step | {"inputs": inputs})
    return kept, numbers


def _scales_channels(step: Step) -> bool:
    if step["op"] != "convolve":
        return False
    return step["weights"].size == step["groups"] and step["size"] == math.prod(step["shape"])


class _Recorder(TorchDispatchMode):
    """Writes down the operators that touch the image. Those on weights alone just give constants."""

    def __init__(self, image: Tensor) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.decisive: list[int] = []
        """Steps that hand a value of the image to Python, which may then take another branch."""
        self._known: dict[int, dict[tuple, int]] = {}  # by a tensor's memory, then by its place in that
        self._alive: list[Tensor] = []  # so that no memory is used twice
        self._bind(image, self._add("image", [], image.shape))

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise PyTorch imports its compiler, which takes seconds."""
        return False

    def __torch_dispatch__(self, operator: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        given = [tensor for _, tensor in tensors_in([args, kwargs])]
        traced = [tensor for tensor in given if self._is_traced(tensor)]
        name = operator.overloadpacket.__name__
        if not traced or name in FROM_SHAPE_ALONE:
            return operator(*args, **kwargs)
        in_place = name.endswith("_") and isinstance(args[0], Tensor)
        name = name.removesuffix("_")
        # An operator that works in place gets a copy, so that its inputs can still be read.
        result = operator(*((args[0].clone(), *args[1:]) if in_place else args), **kwargs)
        outputs = [tensor for _, tensor in tensors_in(result)]
        named = {each.name: each.default_value for each in operator._schema.arguments}
        named |= dict(zip(named, args, strict=False)) | kwargs

        def on(tensor: Tensor) -> list[Tensor]:
            return [each for _, each in tensors_in(operator(tensor, *args[1:], **kwargs))]

        inputs, numbers = list(map(self.step_of, traced)), []
        if outputs and outputs[0].is_floating_point():
            if operator.is_view and name != "as_strided" and outputs[0].dtype == args[0].dtype:
                numbers = [self._gather(inputs[0], view) for view in on(torch.empty(args[0].shape))]
            elif (number := self._translate(name, list(named.values()), outputs[0], on)) is not None:
                numbers = [number]
        missing = self._add("missing", inputs, (), name=_title(name, named))
        if not outputs:
            self.decisive.append(missing)
        if in_place:
            result = operator(*args, **kwargs)
            outputs = [args[0]]
            self._known.pop(_memory(args[0]), None)
        for place, output in enumerate(outputs):
            self._bind(output, numbers[place] if place < len(numbers) else missing)
        return result

    def step_of(self, tensor: Tensor) -> int:
        """Return the number of the step that gives `tensor`."""
        if not self._is_traced(tensor):
            return self._add("constant", [], tensor.shape, values=_array(tensor).ravel())
        if (number := self._known[_memory(tensor)].get(_place(tensor))) is not None:
            return number
        return self._add("missing", [], (), name="for changing a tensor through a view of it")

    def _is_traced(self, tensor: Tensor) -> bool:
        return tensor.layout == torch.strided and tensor.numel() > 0 and _memory(tensor) in self._known

    def _bind(self, tensor: Tensor, number: int) -> None:
        self._alive.append(tensor)
        self._known.setdefault(_memory(tensor), {})[_place(tensor)] = number

    def _add(self, op: str, inputs: list[int], result: Sequence[int], **settings: Any) -> int:
        self.steps.append({"op": op, "inputs": inputs, "size": math.prod(result)} | settings)
        return len(self.steps) - 1

    def _translate(self, name: str, args: list[Any], result: Tensor, on: Callable) -> int | None:
        """The step for the operator `name`, or None. `on` applies it to another first argument."""
        x, *rest = args
        if name in ("add", "sub") and rest[1] != 1:  # PyTorch's `alpha`
            name, rest = "add_scaled", [rest[0], rest[1] if name == "add" else -rest[1]]
        if name in REWRITES:
            with torch.overrides.enable_reentrant_dispatch(), self:
                rewritten = REWRITES[name](x, *rest)
            return None if rewritten is None else self.step_of(rewritten)
        if name in COPIES or (name == "as_strided" and _order(result) == _order(x)):
            return self.step_of(x)
        if name in UNARY:
            return self._add("unary", [self.step_of(x)], result.shape, name=name)
        if name in BINARY and (name != "div" or not any(rest[1:])):  # a division that does not round
            inputs = [self._broadcast(torch.as_tensor(each), result.shape) for each in (x, rest[0])]
            return self._add("binary", inputs, result.shape, name=name)
        if name == "clamp" and not any(isinstance(bound, Tensor) for bound in rest):
            low, high = (bound if bound is not None and math.isfinite(bound) else None for bound in rest)
            return self._add("unary", [self.step_of(x)], result.shape, name=name, low=low, high=high)
        if name in SEPARABLE:
            return self._resample(x, result, on, takes_maximum="max" in name)
        if name in ("sum", "amax"):
            return self._reduce(x, rest[0] if rest and isinstance(rest[0], list) else [], name == "amax")
        if name == "cat":
            parts, axis = [part for part in x if part.numel()], rest[0] % result.ndim
            starts = np.cumsum([0, *(part.shape[axis] for part in parts[:-1])])
            return self._placed(parts, result.shape, starts * math.prod(result.shape[axis + 1 :]), 0)
        if name == "constant_pad_nd" and min(rest[0]) >= 0:
            return self._padded(x, *rest)
        return self._convolve(result, x, *rest) if name == "convolution" else None

    def _gather(self, number: int, view: Tensor) -> int:
        """The step for a `view` of a contiguous tensor that stands for the result of step `number`."""
        if view.is_contiguous() and view.numel() == self.steps[number]["size"]:
            return number
        layout = {"shape": list(view.shape), "strides": list(view.stride()), "start": view.storage_offset()}
        return self._add("gather", [number], view.shape, **layout)

    def _broadcast(self, tensor: Tensor, shape: Sequence[int]) -> int:
        return self._gather(self.step_of(tensor), torch.empty(tensor.shape).expand(shape))

    def _placed(self, parts: list[Tensor], shape: Sequence[int], starts: Any, fill: float) -> int:
        layout = {"strides": list(torch.empty(shape).stride()), "starts": list(map(int, starts))}
        shapes, inputs = [list(part.shape) for part in parts], list(map(self.step_of, parts))
        largest = float(np.finfo(np.float32).max)  # JSON has no infinity
        return self._add(
            "place", inputs, shape, shapes=shapes, fill=np.clip(fill, -largest, largest), **layout
        )

    def _padded(self, x: Tensor, widths: Sequence[int], fill: float) -> int:
        """`widths` are those before and after the last axis, then the last but one, and so on."""
        if not any(widths):
            return self.step_of(x)
        before, after = np.reshape([*widths, *[0] * (2 * x.ndim - len(widths))], (-1, 2))[::-1].T
        shape = (before + x.shape + after).tolist()
        return self._placed([x], shape, [np.ravel_multi_index(before, shape)], float(fill))

    def _convolve(self, result: Tensor, x: Tensor, weights: Tensor, bias: Any, *settings: Any) -> int | None:
        stride, padding, dilation, transposed, _, groups = settings
        learned = [weights] if bias is None else [weights, bias]
        if transposed or x.ndim != 4 or len(x) != 1 or any(map(self._is_traced, learned)):
            return None
        (down, across), (channels, height, width) = (padding * 2)[:2], x.shape[1:]
        return self._add(
            "convolve",
            [self._padded(x, [across, across, down, down], 0)],
            result.shape,
            shape=[channels, height + 2 * down, width + 2 * across],
            kernel=list(weights.shape[2:]),
            sides=list(result.shape[2:]),
            stride=(stride * 2)[:2],
            dilation=(dilation * 2)[:2],
            groups=groups,
            weights=_array(weights),
            bias=np.zeros(len(weights), np.float32) if bias is None else _array(bias),
        )

    def _resample(self, x: Tensor, result: Tensor, on: Callable, takes_maximum: bool) -> int:
        """The two matrices are read off what the operator makes of single rows and single columns of ones."""
        (height, width), (row, column) = x.shape[-2:], (side // 2 for side in result.shape[-2:])
        rows = on(torch.eye(height)[None, :, :, None].expand(-1, -1, -1, width))[0][0, :, :, column].T
        columns = on(torch.eye(width)[None, :, None, :].expand(-1, -1, height, -1))[0][0, :, row].T
        if not takes_maximum:  # both hold the sum of the weights in the middle
            columns = columns / rows[row].sum()
        matrices = {"rows": _array(rows), "columns": _array(columns), "sides": [height, width]}
        return self._add("resample", [self.step_of(x)], result.shape, maximum=takes_maximum, **matrices)

    def _reduce(self, x: Tensor, axes: Sequence[int], takes_maximum: bool) -> int:
        """A sum or maximum over `axes`, or over all. Those are moved to the end, as a map of one row."""
        axes = sorted(axis % x.ndim for axis in axes) or range(x.ndim)
        moved = torch.empty(x.shape).movedim(list(axes), list(range(-len(axes), 0)))
        length = math.prod(x.shape[axis] for axis in axes)
        matrices = {
            "rows": np.ones(1, np.float32),
            "columns": np.ones(length, np.float32),
            "sides": [1, length],
        }
        inputs = [self._gather(self.step_of(x), moved)]
        return self._add("resample", inputs, [x.numel() // length], maximum=takes_maximum, **matrices)


def _title(name: str, named: dict[str, Any]) -> str:
    """The operator `name`, as a user knows it."""
    if name == "convolution":
        return f"conv{'_transpose' if named['transposed'] else ''}{len(named['weight'].shape) - 2}d"
    return "item (the network branches on its values)" if name == "_local_scalar_dense" else name.strip("_")


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _place(tensor: Tensor) -> tuple:
    return tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


def _order(tensor: Tensor) -> tuple:
    """Its layout, without the strides of axes of one element. Pooling changes those on channels-last maps."""
    return tensor.storage_offset(), tensor.shape, tensor.squeeze().stride()


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().to("cpu", torch.float32, copy=True).numpy()
