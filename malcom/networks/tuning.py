"""Make a private copy of a model faster."""

from torch import nn


def tune(model: nn.Module, tapped: set[nn.Module]) -> None:
    """Channels-last input is all for now."""
