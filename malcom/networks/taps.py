"""Where feature maps are read: the places a model offers, their names, and the automatic choice."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from malcom.errors import MalcomError
from malcom.networks.placement import place
from malcom.networks.survey import Call, Size, Survey

MAX_AUTOMATIC_TAPS = 5
_NO_STAGE_END = (nn.Identity, nn.Dropout, nn.Dropout2d, nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool2d)


@dataclass(frozen=True)
class Layer:
    name: str
    channels: int
    height: int
    width: int


@dataclass(frozen=True)
class Tap:
    """A layer and the way to read it: the result of a module's n-th call, perhaps through a ReLU."""

    layer: Layer
    path: str
    call_number: int
    relu: bool


def find_taps(model: nn.Module, example: Tensor) -> list[str]:
    """The names of the automatic taps, for an `example` image (1, C, H, W)."""
    return [tap.layer.name for tap in choose_taps(model, _survey(model, example), None)]


def list_layers(model: nn.Module, example: Tensor) -> list[Layer]:
    """Every place that can be tapped, in forward order."""
    return [tap.layer for tap in _all_taps(_survey(model, example)).values()]


def choose_taps(model: nn.Module, survey: Survey, names: Sequence[str] | None) -> tuple[Tap, ...]:
    """The taps of these names, or the automatic ones, in forward order."""
    taps = _all_taps(survey)
    if names is None:
        names = getattr(model, "standard_taps", ())
        if not names or not set(names) <= set(taps):
            names = [_name(survey, call, call.bare_relu) for call in _stage_ends(survey)]
    names = list(names) if isinstance(names, Iterable) and not isinstance(names, str | nn.Module) else [names]
    if not names:
        raise MalcomError("The list of layers is empty. Name at least one, or leave it out.")
    for name in names:
        if not isinstance(name, str):
            raise MalcomError(f"Layers are given by name, such as {list(taps)[-1]!r}, not as {name!r}.")
        if name not in taps:
            raise MalcomError(_why_no_tap(name, list(taps), survey))
        if names.count(name) > 1:
            raise MalcomError(f"The layer {name!r} is named twice.")
    return tuple(tap for name, tap in taps.items() if name in names)


def _survey(model: nn.Module, example: Tensor) -> Survey:
    return place(model, example, [torch.device("cpu")])[1]


def _name(survey: Survey, call: Call, relu: bool) -> str:
    number = f"#{call.number}" if survey.call_counts[call.path] > 1 else ""
    return f"{call.path}{number}{'+relu' if relu else ''}"


def _all_taps(survey: Survey) -> dict[str, Tap]:
    taps = {}
    for call in survey.calls:
        assert call.shape is not None
        for relu in (False, True) if call.bare_relu else (False,):
            name = _name(survey, call, relu)
            taps[name] = Tap(Layer(name, *call.shape), call.path, call.number, relu)
    return taps


def _size(call: Call) -> Size:
    assert call.shape is not None
    return call.shape[1:]


def _opens_next_stage(call: Call) -> bool:
    """Whether the map arises inside a block that then shrinks it, like a bottleneck's first convolution."""
    block = call.parent
    while block is not None:
        if block.shape and _size(block) != _size(call) and len(block.sizes - {(1, 1), _size(block)}) == 1:
            return True
        block = block.parent
    return False


def _stage_ends(survey: Survey) -> list[Call]:
    """The last map of each size. With too many sizes, the largest maps go: they cost the most."""
    calls = [
        call
        for call in survey.calls
        if _size(call) in survey.window_sizes
        and not call.pooled
        and not isinstance(call.module, _NO_STAGE_END)
    ] or survey.calls
    ends = {_size(call): call for call in calls}
    ends |= {_size(call): call for call in calls if call is calls[-1] or not _opens_next_stage(call)}
    return [call for call in calls if ends[_size(call)] is call][-MAX_AUTOMATIC_TAPS:]


def _why_no_tap(name: str, known: list[str], survey: Survey) -> str:
    if calls := [other for other in known if other.startswith(f"{name}#")]:
        return (
            f"The layer {name!r} is called {survey.call_counts[name]} times for each image. "
            f"Say which call: {', '.join(calls)}."
        )
    near = difflib.get_close_matches(name, known, n=5, cutoff=0.5)
    advice = f"Did you mean {', '.join(near)}?" if near else f"Its last layers are {', '.join(known[-5:])}."
    if name in survey.call_counts:
        return f"The layer {name!r} gives no feature map of channels × height × width. {advice}"
    return f"The model runs no layer named {name!r}. {advice}"
