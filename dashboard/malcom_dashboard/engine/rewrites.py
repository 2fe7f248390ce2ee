"""PyTorch's operators, written with the few that graph.py translates.

Each takes the operator's arguments in the order of its schema. None means that this use has no translation.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def _linear(x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    """The rows of `x` (R, K) are the cells of a map, and `weights` (K, O) a 1×1 convolution."""
    return functional.conv2d(x.T[None, :, :, None], weights.T[:, :, None, None], bias)[0, :, :, 0].T


def _addmm(bias: Tensor, x: Tensor, weights: Tensor, beta: float, alpha: float) -> Tensor | None:
    return _linear(x, weights, bias) if beta == alpha == 1 and bias.shape == weights.shape[1:] else None


def _batch_norm(x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *settings: Any) -> Tensor:
    training, _, epsilon = settings
    if training:  # instance norm comes here too
        x = _standardized(x, [0, *range(2, x.ndim)], epsilon)
        mean, variance, epsilon = x.new_zeros(x.shape[1]), x.new_ones(x.shape[1]), 0
    scale = (variance + epsilon).rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - mean * scale
    maps = x.reshape(*x.shape[:2], -1, 1)
    return functional.conv2d(maps, scale.to(x).view(-1, 1, 1, 1), shift.to(x), groups=len(scale))


def _standardized(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    centred = x - x.mean(tuple(axes), keepdim=True)
    return centred * ((centred * centred).mean(tuple(axes), keepdim=True) + epsilon) ** -0.5


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None, shape: Sequence[int]) -> Tensor:
    x = x if weight is None else x * weight.view(shape)
    return x if bias is None else x + bias.view(shape)


def _group_norm(x: Tensor, weight: Any, bias: Any, *sizes: Any) -> Tensor:
    count, channels, cells, groups, epsilon = sizes
    standard = _standardized(x.reshape(count, groups, -1), [2], epsilon).reshape(count, channels, cells)
    return _affine(standard, weight, bias, [channels, 1])


def _layer_norm(x: Tensor, shape: Sequence[int], weight: Any, bias: Any, epsilon: float) -> Tensor:
    return _affine(_standardized(x, range(-len(shape), 0), epsilon), weight, bias, shape)


def _mean(x: Tensor, axes: Any = None, *_: Any) -> Tensor:
    total = x.sum(axes if isinstance(axes, list) else None)
    return total * (total.numel() / x.numel())


def _across_channels(x: Tensor, kernel: list[int], stride: list[int], padding: list[int], *rest: Any) -> Any:
    """`avg_pool3d` as local response normalization calls it."""
    if kernel[1:] != [1, 1] or set(stride) != {1} or any(padding) or rest[-1]:
        return None
    return x.unfold(-3, kernel[0], 1).mean(-1)


def _gelu(x: Tensor, approximate: str) -> Tensor:
    if approximate == "tanh":
        return x * 0.5 * ((math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)).tanh() + 1)
    return x * 0.5 * ((x * math.sqrt(0.5)).erf() + 1)


def _softplus(x: Tensor, beta: float = 1, *_: Any) -> Tensor:
    return ((x * beta).relu() + (-(x * beta).abs()).exp().log1p()) / beta


def _elu(x: Tensor, alpha: float, scale: float = 1, input_scale: float = 1) -> Tensor:
    return scale * (x.relu() + alpha * ((x.clamp(max=0) * input_scale).exp() - 1))


def _leaky(x: Tensor, slope: Any) -> Tensor:
    return x.relu() + x.clamp(max=0) * slope


REWRITES: dict[str, Callable[..., Tensor | None]] = {
    "mm": _linear,
    "addmm": _addmm,
    **dict.fromkeys(["native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm"], _batch_norm),
    "native_group_norm": _group_norm,
    "native_layer_norm": _layer_norm,
    "mean": _mean,
    "avg_pool3d": _across_channels,
    "max": lambda x, *axis: x.amax(*axis),  # its indices are left without a step
    "stack": lambda parts, axis: torch.cat([part.unsqueeze(axis) for part in parts], axis),
    "repeat": lambda x, counts: x.view([1] * (len(counts) - x.ndim) + [*x.shape])[
        (None, slice(None)) * len(counts)
    ].expand([side for count in counts for side in (count, -1)]),
    "channel_shuffle": lambda x, groups: x.unflatten(1, (groups, -1)).transpose(1, 2),
    "relu": lambda x: x.clamp(min=0),
    "clamp_min": lambda x, low: x.clamp(min=low),
    "clamp_max": lambda x, high: x.clamp(max=high),
    "hardtanh": lambda x, low, high: x.clamp(low, high),
    "hardsigmoid": lambda x: (x + 3).clamp(0, 6) / 6,
    "hardswish": lambda x: x * functional.hardsigmoid(x),
    "silu": lambda x: x * x.sigmoid(),
    "mish": lambda x: x * _softplus(x).tanh(),
    "softplus": _softplus,
    "gelu": _gelu,
    "elu": _elu,
    "celu": lambda x, alpha: _elu(x, alpha, 1, 1 / alpha),
    "leaky_relu": _leaky,
    "_prelu_kernel": _leaky,
    "neg": lambda x: x * -1,
    "abs": lambda x: torch.maximum(x, -x),
    "reciprocal": lambda x: x**-1,
    "sqrt": lambda x: x**0.5,
    "rsqrt": lambda x: x**-0.5,
    "sub": lambda x, y, _: x + -y,
    "rsub": lambda x, y, alpha: x * -alpha + y,
    "add_scaled": lambda x, y, alpha: x + y * alpha,
}
