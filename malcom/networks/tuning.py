"""Make a private copy of a model faster, where the code that will run is known.

A block gets a new `forward` only if its class is one whose data flow we know, and nothing inside it
is tapped, hooked or replaced. Its children stay as they are, for code that calls them directly.
"""

from collections.abc import Callable
from functools import lru_cache
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from malcom.networks.architectures import BasicBlock, DenseBlock, DenseLayer, ResNet, Transition

Step = Callable[[Tensor], Tensor]
IsPlain = Callable[[Any, type], bool]

# In these, convN's result goes to bnN and nowhere else.
_CONV_NORM_BLOCKS = {
    f"{library}.models.resnet.{name}"
    for library in ("torchvision", "timm")
    for name in ("BasicBlock", "Bottleneck", "ResNet")
}
# A dense block works on as many images at once as keep its maps within this, and so in the CPU's cache.
_DENSE_BYTES = 4 << 20


def tune(model: nn.Module, tapped: set[nn.Module]) -> None:
    """Speed up `model`, a private copy in eval mode, in place, for channels-last input.

    The modules in `tapped` keep their outputs, and weights shared with the original are not changed.
    """
    registry = torch.nn.modules.module
    if registry._global_forward_hooks or registry._global_forward_pre_hooks:
        return
    modules: list[Any] = list(model.modules())
    patched = {module for module in modules if "forward" in vars(module)}
    watched = tapped | patched | {m for m in modules if m._forward_hooks or m._forward_pre_hooks}

    def is_plain(module: Any, kind: type) -> bool:
        uses_batch_statistics = kind is nn.BatchNorm2d and getattr(module, "running_var", None) is None
        pads_otherwise = getattr(module, "padding_mode", "zeros") != "zeros"
        return type(module) is kind and not (module in watched or uses_batch_statistics or pads_otherwise)

    for module in modules:
        kind = type(module)
        if module in patched:
            continue
        if is_plain(module, nn.Linear) and _can_pack(module.weight):
            _tune_linear(module)
        elif kind is BasicBlock:
            _tune_basic_block(module, is_plain)
        elif kind is DenseBlock:
            _tune_dense_block(module, is_plain)
        elif kind is Transition:
            _tune_transition(module, is_plain)
        elif kind.forward is nn.Sequential.forward:
            _tune_sequence(module, is_plain)
        elif kind is ResNet or f"{kind.__module__}.{kind.__name__}" in _CONV_NORM_BLOCKS:
            _fold_numbered_norms(module, is_plain)


def _replace_forward(module: nn.Module, forward: Callable[[Any, Tensor], Tensor]) -> None:
    module.forward = MethodType(forward, module)  # A method follows its module into further copies.


def _scale_and_shift(norm: Any) -> tuple[Tensor, Tensor]:
    """What a BatchNorm does in eval mode, (C,) each."""
    scale = (norm.running_var + norm.eps).rsqrt()
    if norm.weight is not None:
        scale = scale * norm.weight
    shift = -norm.running_mean * scale
    return scale, shift if norm.bias is None else shift + norm.bias


def _convolution(conv: Any, norm: Any = None) -> Step:
    """`conv`, and `norm` after it, as one convolution."""
    weight, bias = conv.weight, conv.bias
    if norm is not None:
        scale, shift = _scale_and_shift(norm)
        weight, bias = weight * scale.view(-1, 1, 1, 1), shift if bias is None else bias * scale + shift
    weight = weight.contiguous(memory_format=torch.channels_last)
    geometry = conv.padding, conv.stride, conv.dilation, conv.groups
    if not _can_pack(weight) or isinstance(conv.padding, str):
        return lambda x: functional.conv2d(x, weight, bias, conv.stride, conv.padding, *geometry[2:])

    # oneDNN's layout depends on both. Going from one such layout to another is slower than not packing.
    @lru_cache(maxsize=2)
    def packed(shape: torch.Size, threads: int) -> Tensor:
        return torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, list(shape))

    def convolve(x: Tensor) -> Tensor:
        weights = packed(x.shape, torch.get_num_threads())
        return torch.ops.mkldnn._convolution_pointwise(x, weights, bias, *geometry, "none", [], "")

    return convolve


def _tune_linear(layer: Any) -> None:
    packed, bias = torch.ops.mkldnn._reorder_linear_weight(layer.weight), layer.bias
    _replace_forward(
        layer, lambda self, x: torch.ops.mkldnn._linear_pointwise(x, packed, bias, "none", [], "")
    )


def _can_pack(weight: Tensor) -> bool:
    """oneDNN copies the weights into its own layout at every call, unless it is given them so.

    On a small batch that takes longer than the arithmetic.
    """
    is_usual = type(weight) in (Tensor, nn.Parameter) and weight.is_cpu and weight.dtype == torch.float32
    return is_usual and torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)


def _are_plain(conv: Any, norm: Any, is_plain: IsPlain) -> bool:
    return is_plain(conv, nn.Conv2d) and is_plain(norm, nn.BatchNorm2d)


def _tune_sequence(sequence: Any, is_plain: IsPlain) -> None:
    children = list(sequence)
    steps: dict[int, Step | None] = {}  # In place of the child at that position; None skips it.
    triples = zip(children, children[1:], [*children[2:], None], strict=False)
    for position, (conv, norm, after) in enumerate(triples):
        if _are_plain(conv, norm, is_plain):
            steps |= {position: _convolution(conv, norm), position + 1: None}
            if is_plain(after, nn.ReLU):
                steps[position + 2] = torch.relu_

    def forward(self: nn.Sequential, x: Tensor) -> Tensor:
        for position, child in enumerate(self):
            if (step := steps.get(position, child)) is not None:
                x = step(x)
        return x

    if steps:
        _replace_forward(sequence, forward)


def _fold_numbered_norms(block: nn.Module, is_plain: IsPlain) -> None:
    for number in (1, 2, 3):
        conv, norm = getattr(block, f"conv{number}", None), getattr(block, f"bn{number}", None)
        if _are_plain(conv, norm, is_plain):
            folded = nn.Module()
            folded.forward = _convolution(conv, norm)
            block.add_module(f"conv{number}", folded)
            block.add_module(f"bn{number}", nn.Identity())


def _tune_basic_block(block: Any, is_plain: IsPlain) -> None:
    if not (_are_plain(block.conv1, block.bn1, is_plain) and _are_plain(block.conv2, block.bn2, is_plain)):
        return
    first, second = _convolution(block.conv1, block.bn1), _convolution(block.conv2, block.bn2)
    _replace_forward(block, lambda self, x: second(first(x).relu_()).add_(self.shortcut(x)).relu_())


def _tune_transition(transition: Any, is_plain: IsPlain) -> None:
    """Averaging and a 1×1 convolution commute, and in this order there is a quarter as much to convolve."""
    conv = transition.conv1
    if _are_plain(conv, transition.bn1, is_plain) and conv.kernel_size == conv.stride == (1, 1):
        convolve = _convolution(conv)
        _replace_forward(transition, lambda self, x: convolve(functional.avg_pool2d(self.bn1(x).relu_(), 2)))


def _tune_dense_block(block: Any, is_plain: IsPlain) -> None:
    """Each layer writes its channels into one array, in place of copying all before them again."""
    if not is_plain(block.layer, nn.Sequential) or not all(
        is_plain(layer, DenseLayer)
        and _are_plain(layer.conv1, layer.bn2, is_plain)
        and _are_plain(layer.conv2, layer.bn1, is_plain)
        for layer in block.layer
    ):
        return
    layers = [
        (*_scale_and_shift(layer.bn1), _convolution(layer.conv1, layer.bn2), _convolution(layer.conv2))
        for layer in block.layer
    ]
    added = sum(layer.conv2.out_channels for layer in block.layer)

    def forward(self: DenseBlock, x: Tensor) -> Tensor:
        count, channels, height, width = x.shape
        maps = x.new_empty(count, height, width, channels + added)
        maps[..., :channels] = x.permute(0, 2, 3, 1)
        for part in maps.split(max(1, _DENSE_BYTES // maps[0].nbytes) if x.is_cpu else count):
            scratch = x.new_empty(part.numel())
            for scale, shift, narrow, grow in layers:
                known = part[..., : len(scale)]
                normed = torch.addcmul(shift, known, scale, out=scratch[: known.numel()].view(known.shape))
                grown = grow(narrow(normed.relu_().permute(0, 3, 1, 2)).relu_())
                part[..., len(scale) : len(scale) + grown.shape[1]] = grown.permute(0, 2, 3, 1)
        return maps.permute(0, 3, 1, 2)

    _replace_forward(block, forward)
