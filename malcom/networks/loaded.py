"""A loaded model, with the class names and preprocessing of its pretrained weights."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from malcom.networks.fine_tuned import Guess


@dataclass(frozen=True)
class LoadedModel:
    """A model in eval mode. Pretrained weights bring their class names and preprocessing."""

    model: nn.Module
    classes: list[str] | None = None
    preprocessing: dict[str, Any] = field(default_factory=dict)
    """Arguments of `Preprocessing`, perhaps not all."""
    revision: str | None = None
    """The commit of a model from the Hugging Face Hub."""
    size: tuple[int, int] | None = None
    """The image size that it was built for, where that is not its library's usual one."""
    guesses: tuple[Guess, ...] = ()
    """What its checkpoint does not record, and its architecture's name does not say."""
    why_no_preprocessing: str = ""
    """Why the library's preprocessing cannot be reproduced, ending in a space; else empty."""


def distinct_names(names: Iterable[str]) -> list[str]:
    """The class names, with its number after a repeated one: ImageNet has two cranes and two maillots."""
    distinct: dict[str, None] = {}
    for index, name in enumerate(names):
        distinct[f"{name} ({index})" if name in distinct else name] = None
    return list(distinct)
