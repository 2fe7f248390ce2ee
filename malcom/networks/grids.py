"""Find the feature maps among tokens and height × width × channels tensors, by following the cells.

Shapes cannot tell: tokens, windows and attention heads look alike. So each tensor of one pass gets a
shadow of the same shape, which says of each value from which cell of a map it comes. Whatever moves
values moves the shadow too. A tensor is a map when its shadow is a whole grid in reading order.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

_ROW = 1 << 16  # A cell's number is row × this + column + 1. Padding and class tokens have 0.
_MAKE_CELLS = {"conv2d", "conv_transpose2d", "max_pool2d", "avg_pool2d", "adaptive_avg_pool2d", "interpolate"}
_MOVE_VALUES = {
    *("view", "reshape", "view_as", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze"),
    *("permute", "transpose", "swapaxes", "movedim", "moveaxis", "roll", "flip", "unfold", "pixel_unshuffle"),
    *("cat", "concat", "stack", "split", "chunk", "unbind", "getitem", "narrow", "gather", "index_select"),
    "pad",
}
_MIX_CELLS = {"matmul", "bmm", "baddbmm", "einsum", "softmax", "conv1d"}


def holds_activations(tensor: Tensor) -> bool:
    """Whether `tensor` holds real numbers, as floats or quantized, and not indices or a mask."""
    return tensor.is_floating_point() or tensor.is_quantized


@dataclass(frozen=True)
class Grid:
    """How a map lies in a tensor that has its channels last."""

    height: int
    width: int
    tokens: int | None = None
    """T, if the tensor is (N, T, C); None if it is (N, H, W, C)."""
    first: int = 0
    """The class and register tokens before the first cell."""
    batch_axis: int = 0
    """1 for (T, N, C)."""

    def as_maps(self, tensor: Tensor) -> Tensor:
        """A view (N, C, H, W) of such a tensor. One of another size is returned as it is."""
        if self.tokens is not None and tensor.ndim == 3 and tensor.shape[1 - self.batch_axis] == self.tokens:
            cells = tensor.movedim(self.batch_axis, 0).narrow(1, self.first, self.height * self.width)
            tensor = cells.unflatten(1, (self.height, self.width))
        return tensor.permute(0, 3, 1, 2) if tensor.ndim == 4 else tensor


class CellTracer:
    """The shadows of the tensors that a pass makes from `image`, (1, C, H, W)."""

    def __init__(self, image: Tensor) -> None:
        self._shadows = WeakIdKeyDictionary({image: _new_cells(image)})

    def follow(
        self, operation: str, call: tuple[Callable, tuple, dict], inputs: Sequence[Tensor], results: Any
    ) -> None:
        """Give shadows to what a torch function returned.

        Args:
            operation: the function's name.
            call: the function, its arguments and its keyword arguments.
            inputs: those arguments that depend on the image, oldest first: a shortcut before its branch.
            results: a tensor, or several.
        """
        results = results if isinstance(results, list | tuple) else [results]
        if not results or not isinstance(first := results[0], Tensor) or not holds_activations(first):
            return
        known = [self._shadows[tensor] for tensor in inputs if self._shadows.get(tensor) is not None]
        shadows: Sequence[Tensor | None] = [None]
        if operation in _MAKE_CELLS and first.ndim == 4:
            shadows = [_new_cells(first)]
        elif known and operation in _MOVE_VALUES:
            shadows = self._moved(*call)
        elif known and operation == "linear":
            shadows = [known[0].amax(-1, keepdim=True).expand(first.shape)]
        elif operation not in _MIX_CELLS:
            shadows = [next((shadow for shadow in known if shadow.shape == first.shape), None)]
        for result, shadow in zip(results, shadows, strict=False):
            self._shadows[result] = shadow if shadow is not None and shadow.shape == result.shape else None

    def grid(self, tensor: Tensor) -> Grid | None:
        """How a map lies in one image's tensor with channels last; None if none does."""
        shadow = self._shadows.get(tensor)
        if shadow is None or shadow.ndim not in (3, 4) or 1 not in shadow.shape[: 5 - shadow.ndim]:
            return None
        cells = shadow.amax(-1).flatten()
        places = cells.nonzero().flatten()
        if not len(places):
            return None
        first = int(places[0])
        size = _whole_grid(cells[first : int(places[-1]) + 1])
        if shadow.ndim == 4:
            return (
                Grid(*size) if size and size == shadow.shape[1:3] and shadow.shape[1:] != (1, 1, 1) else None
            )
        return Grid(*size, len(cells), first, int(len(shadow) > 1)) if size and len(cells) > 1 else None

    def has_channels_first(self, tensor: Tensor) -> bool:
        """Whether a 4-D tensor is a map (1, C, H, W)."""
        shadow = self._shadows.get(tensor)
        return shadow is not None and _whole_grid(shadow[0].amax(0).flatten()) == shadow.shape[2:]

    def _moved(self, function: Callable, args: tuple, kwargs: dict) -> Sequence[Tensor | None]:
        def shadow_of(value: Any) -> Any:
            if type(value) in (list, tuple):
                return type(value)(map(shadow_of, value))
            if not isinstance(value, Tensor):
                return value
            if not holds_activations(value):
                return value.cpu()
            shadow = self._shadows.get(value)
            return torch.zeros(value.shape, dtype=torch.float64) if shadow is None else shadow

        # A shadow's strides differ from its tensor's, and `view` minds that.
        reshapes: dict[str, Callable[..., Any]] = {"view": Tensor.reshape, "view_as": Tensor.reshape_as}
        function = reshapes.get(function.__name__, function)
        try:
            moved = function(*shadow_of(args), **{name: shadow_of(value) for name, value in kwargs.items()})
        except (RuntimeError, TypeError, IndexError):
            return [None]  # The cells are lost, until a shortcut brings them back.
        return [moved] if isinstance(moved, Tensor) else moved


def _new_cells(maps: Tensor) -> Tensor:
    rows, columns = (torch.arange(side, dtype=torch.float64, device="cpu") for side in maps.shape[2:])
    return (rows[:, None] * _ROW + columns + 1).expand(maps.shape)


def _whole_grid(cells: Tensor) -> tuple[int, int] | None:
    """The (height, width) of the grid that these cells fill in reading order, if they do."""
    if not len(cells) or cells[0] <= 0 or not bool((cells.diff() > 0).all()):
        return None
    height, width = len((cells // _ROW).unique()), len((cells % _ROW).unique())
    return (height, width) if height * width == len(cells) else None
