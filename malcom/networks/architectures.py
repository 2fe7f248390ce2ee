"""The networks of the paper, for small images, under the names that their published checkpoints use."""

import re
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from malcom.networks.checkpoints import saved_weight
from malcom.support.errors import MalcomError

MAX_DEPTH = 1202  # The deepest of these networks in print.
_NAME = re.compile(r"(resnet|densenet-bc)-([0-9]{1,6})")


def _conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)


class PaddedShortcut(nn.Module):
    """Every second pixel, with channels of zeros on both sides: option A of He et al. 2016."""

    def __init__(self, added_channels: int) -> None:
        super().__init__()
        self.each_side = added_channels // 2

    def forward(self, x: Tensor) -> Tensor:
        return functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.each_side, self.each_side))


class BasicBlock(nn.Module):
    """Two 3×3 convolutions and a shortcut. At a stride above 1, `projection` makes that a 1×1 convolution."""

    def __init__(self, inputs: int, outputs: int, stride: int, projection: bool) -> None:
        super().__init__()
        self.conv1 = _conv(inputs, outputs, 3, stride)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = _conv(outputs, outputs, 3)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.shortcut: nn.Module
        if stride == 1:
            self.shortcut = nn.Identity()
        elif projection:
            self.shortcut = nn.Sequential(_conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs))
        else:
            self.shortcut = PaddedShortcut(outputs - inputs)

    def forward(self, x: Tensor) -> Tensor:
        branch = self.bn2(self.conv2(functional.relu(self.bn1(self.conv1(x)))))
        return functional.relu(branch + self.shortcut(x))


class ResNet(nn.Module):
    """A 3×3 stem, then stages that each halve the size and double the width."""

    def __init__(
        self, blocks: Sequence[int], *, width: int, projection: bool, channels: int = 3, classes: int = 10
    ) -> None:
        super().__init__()
        self.conv1 = _conv(channels, width, 3)
        self.bn1 = nn.BatchNorm2d(width)
        self.relu = nn.ReLU()
        self.stage_names = tuple(f"layer{number + 1}" for number in range(len(blocks)))
        inputs = width
        for number, count in enumerate(blocks):
            outputs = width << number
            first = BasicBlock(inputs, outputs, 2 if number else 1, projection)
            rest = [BasicBlock(outputs, outputs, 1, projection) for _ in range(count - 1)]
            self.add_module(self.stage_names[number], nn.Sequential(first, *rest))
            inputs = outputs
        self.linear = nn.Linear(inputs, classes)
        self.standard_taps = ("relu", *self.stage_names)

    def forward(self, x: Tensor) -> Tensor:
        """Return the logits (N, classes) of the images `x` (N, C, H, W)."""
        x = self.relu(self.bn1(self.conv1(x)))
        for name in self.stage_names:
            x = getattr(self, name)(x)
        return self.linear(x.mean((2, 3)))


class DenseLayer(nn.Module):
    """A 1×1 bottleneck and a 3×3 convolution, which append `growth` channels to the `inputs`."""

    def __init__(self, inputs: int, growth: int) -> None:
        super().__init__()
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1 = _conv(inputs, 4 * growth, 1)
        self.bn2 = nn.BatchNorm2d(4 * growth)
        self.conv2 = _conv(4 * growth, growth, 3)

    def forward(self, x: Tensor) -> Tensor:
        narrow = self.conv1(functional.relu(self.bn1(x)))
        return torch.cat([x, self.conv2(functional.relu(self.bn2(narrow)))], 1)


class DenseBlock(nn.Module):
    """A run of `count` dense layers, each of which appends `growth` channels to the `inputs`."""

    def __init__(self, inputs: int, growth: int, count: int) -> None:
        super().__init__()
        self.layer = nn.Sequential(*(DenseLayer(inputs + i * growth, growth) for i in range(count)))

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(x)


class Transition(nn.Module):
    """Halves the channels and the size of the maps between two dense blocks."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1 = _conv(inputs, inputs // 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        return functional.avg_pool2d(self.conv1(functional.relu(self.bn1(x))), 2)


class DenseNet(nn.Module):
    """DenseNet-BC (Huang et al. 2017): three dense blocks of `count` layers, compression 0.5."""

    standard_taps = ("conv1", "trans1", "trans2", "relu")

    def __init__(self, count: int, *, growth: int = 12, channels: int = 3, classes: int = 10) -> None:
        super().__init__()
        added = count * growth
        first = 2 * growth
        second = (first + added) // 2
        third = (second + added) // 2
        self.conv1 = _conv(channels, first, 3)
        self.block1 = DenseBlock(first, growth, count)
        self.trans1 = Transition(first + added)
        self.block2 = DenseBlock(second, growth, count)
        self.trans2 = Transition(second + added)
        self.block3 = DenseBlock(third, growth, count)
        self.bn1 = nn.BatchNorm2d(third + added)
        self.relu = nn.ReLU()
        self.fc = nn.Linear(third + added, classes)

    def forward(self, x: Tensor) -> Tensor:
        """Return the logits (N, classes) of the images `x` (N, C, H, W)."""
        x = self.trans1(self.block1(self.conv1(x)))
        x = self.block3(self.trans2(self.block2(x)))
        return self.fc(self.relu(self.bn1(x)).mean((2, 3)))


def is_builtin(architecture: str) -> bool:
    """Whether `architecture` has the form resnet-N or densenet-bc-N."""
    return _NAME.fullmatch(architecture) is not None


def build(
    architecture: str, *, channels: int = 3, classes: int = 10, width: int | None = None
) -> ResNet | DenseNet:
    """Build one of the paper's networks.

    Args:
        architecture: resnet-N or densenet-bc-N.
        channels: of the input images.
        classes: how many logits it gives.
        width: the first convolution's channels, twice a DenseNet's growth. None takes the published width.

    Returns:
        The network, untrained.
    """
    match = _NAME.fullmatch(architecture)
    if match is None:
        raise MalcomError(f"{architecture!r} is neither resnet-N nor densenet-bc-N.")
    family, depth = match[1], int(match[2])
    if depth > MAX_DEPTH:
        raise MalcomError(f"{architecture} is deeper than the limit of {MAX_DEPTH} layers.")
    if family == "densenet-bc":
        if depth < 10 or depth % 6 != 4:
            raise MalcomError(f"There is no {architecture}: the depth must be 6n+4, such as 22, 40 or 100.")
        return DenseNet(depth // 6, growth=(width or 24) // 2, channels=channels, classes=classes)
    if depth == 34:
        return ResNet((3, 4, 6, 3), width=width or 64, projection=True, channels=channels, classes=classes)
    if depth < 8 or depth % 6 != 2:
        raise MalcomError(
            f"There is no {architecture}: the depth must be 34, or 6n+2 such as 8, 20 or 56. "
            "The ImageNet networks are named like torchvision:resnet18."
        )
    return ResNet((depth // 6,) * 3, width=width or 16, projection=False, channels=channels, classes=classes)


def build_for(architecture: str, weights: Mapping[str, Tensor]) -> ResNet | DenseNet:
    """Return an untrained `architecture` with the input channels, width and classes of `weights`."""
    sizes: dict[str, int] = {}
    stem = saved_weight(weights, "conv1")
    if stem is not None and stem.ndim == 4:
        sizes.update(width=stem.shape[0], channels=stem.shape[1])
    head = saved_weight(weights, "linear" if architecture.startswith("resnet") else "fc")
    if head is not None and head.ndim == 2:
        sizes.update(classes=head.shape[0])
    return build(architecture, **sizes)
