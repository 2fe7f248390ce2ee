"""Where feature maps are read: the places a model offers, their names, and the automatic choice."""

import difflib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from malcom.networks.copies import on_call
from malcom.networks.grids import Grid
from malcom.networks.placement import place
from malcom.networks.survey import Call, Survey, all_maps, tensors_in
from malcom.support.errors import MalcomError
from malcom.support.notes import warn
from malcom.table import Layer

MAX_AUTOMATIC_TAPS = 5
_NO_STAGE_END = (nn.Identity, nn.Dropout, nn.Dropout2d, nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool2d)


@dataclass(frozen=True)
class Tap:
    """A layer and the way to read it: the result of a module's n-th call, perhaps through a ReLU."""

    layer: Layer
    path: str
    call_number: int
    relu: bool
    grid: Grid | None = None
    position: int = 0

    def hook(self, copy: nn.Module, take: Callable[["Tap", Tensor], object]) -> RemovableHandle:
        """In the next pass of a private `copy`, give `take` this tap and the tensor that holds its maps."""

        def returned(inputs: tuple, output: Any) -> None:
            tensors = [tensor for _, tensor in tensors_in(output)] if self.grid else all_maps(output)
            if self.position < len(tensors):
                take(self, dequantized(tensors[self.position]))

        return on_call(copy, self.path, self.call_number, returned)

    def as_maps(self, tensor: Tensor) -> Tensor:
        """Return a view (N, C, H, W) of that `tensor` or of its gradient, before any ReLU."""
        return self.grid.as_maps(tensor) if self.grid else tensor


def dequantized(tensor: Tensor) -> Tensor:
    """Return `tensor` as floats if it is quantized, and otherwise as it is."""
    return tensor.dequantize() if tensor.is_quantized else tensor


def find_taps(model: nn.Module, example: Tensor) -> list[str]:
    """Choose a model's taps as a detector does when it is given no `layers`.

    Args:
        model: any vision network. It is left as it is.
        example: one image as the model takes it, (1, C, H, W).

    Returns:
        The taps' names, in forward order.
    """
    return [tap.layer.name for tap in choose_taps(model, _survey(model, example), None)]


def list_layers(model: nn.Module, example: Tensor) -> list[Layer]:
    """List every place where a model can be tapped.

    Args:
        model: any vision network. It is left as it is.
        example: one image as the model takes it, (1, C, H, W).

    Returns:
        Each tap's name and shape, in forward order.
    """
    return [tap.layer for tap in possible_taps(_survey(model, example)).values()]


def possible_taps(survey: Survey, chosen: Sequence[Tap] = ()) -> dict[str, Tap]:
    """Return, by name and in forward order, every layer of `survey` that gives maps, and those `chosen`."""
    pictures = _taps(survey, [call for call in survey.calls if call.is_picture])
    return {
        name: tap for name, tap in _taps(survey, survey.calls).items() if name in pictures or tap in chosen
    }


def choose_taps(model: nn.Module, survey: Survey, names: Sequence[str] | None) -> tuple[Tap, ...]:
    """Find the named taps, or choose some.

    Args:
        model: it may state its own choice in `standard_taps`.
        survey: what a pass showed of it.
        names: the taps' names; None chooses.

    Returns:
        The taps, in forward order.
    """
    taps = _taps(survey, survey.calls)
    if names is None:
        names = getattr(model, "standard_taps", ())
        if not names or not set(names) <= set(taps):
            calls = _spread_blocks(survey) if survey.has_tokens else _stage_ends(survey)
            names = [_name(survey, call, call.bare_relu) for call in calls]
            if survey.attends and calls[-1].steps < survey.steps / 2:
                warn(
                    f"This transformer is tapped only up to {names[-1]!r}: its later tokens could not be put "
                    "back into the grid of patches. If it shuffles or drops patches, switch that off; "
                    "otherwise name `layers` to accept these taps."
                )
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


def _taps(survey: Survey, calls: Iterable[Call]) -> dict[str, Tap]:
    taps = {}
    for call in calls:
        for relu in (False, True) if call.bare_relu else (False,):
            name = _name(survey, call, relu)
            taps[name] = Tap(Layer(name, *call.shape), call.path, call.number, relu, call.grid, call.position)
    return taps


def _opens_next_stage(call: Call) -> bool:
    """Whether the map arises inside a block that then shrinks it, like a bottleneck's first convolution."""
    block = call.parent
    while block is not None:
        shrinks = block.shape and not block.grid and block.size != call.size
        if shrinks and len(block.sizes - {(1, 1), block.size}) == 1:
            return True
        block = block.parent
    return False


def _stage_ends(survey: Survey) -> list[Call]:
    """The last map of each size. With too many sizes, the largest maps go: they cost the most."""
    channels_first = [call for call in survey.calls if not call.grid] or survey.calls
    calls = [
        call
        for call in channels_first
        if call.size in survey.window_sizes and not call.pooled and not isinstance(call.module, _NO_STAGE_END)
    ] or channels_first
    ends = {call.size: call for call in calls}
    ends |= {call.size: call for call in calls if call is calls[-1] or not _opens_next_stage(call)}
    return [call for call in calls if ends[call.size] is call][-MAX_AUTOMATIC_TAPS:]


def _spread_blocks(survey: Survey) -> list[Call]:
    """A transformer's last block of each size. With few sizes, also its first and those at each third."""
    calls = [call for call in survey.calls if call.is_picture and not call.pooled]
    norms = [call for call in calls if "Norm" in type(call.module).__name__]
    blocks = [
        call for call in calls if call.adds_shortcut and not (call.parent and call.parent.adds_shortcut)
    ]
    if len(blocks) < 2 and len(norms) > 3:  # One `forward` adds all the shortcuts, so no module is a block.
        blocks = norms
    blocks = blocks or calls
    chosen = set({block.size: number for number, block in enumerate(blocks)}.values())
    if len(chosen) < 3:
        chosen |= {max(round(len(blocks) * third / 3) - 1, 0) for third in range(3)}
    *earlier, last = (blocks[number] for number in sorted(chosen))
    later = calls[calls.index(last) + 1 :]
    final = next((call for call in later if call in norms and call.shape == last.shape), last)
    return [*earlier, final][-MAX_AUTOMATIC_TAPS:]


def suggest_layers(name: str, known: list[str]) -> str:
    """Return a sentence that offers layers among those `known`, in place of the unknown `name`."""
    near = difflib.get_close_matches(name, known, n=5, cutoff=0.5)
    return f"Did you mean {', '.join(near)}?" if near else f"Its last layers are {', '.join(known[-5:])}."


def _why_no_tap(name: str, known: list[str], survey: Survey) -> str:
    if calls := [other for other in known if other.startswith(f"{name}#")]:
        return (
            f"The layer {name!r} is called {survey.call_counts[name]} times for each image. "
            f"Say which call: {', '.join(calls)}."
        )
    advice = suggest_layers(name, known)
    if name in survey.call_counts:
        return f"The layer {name!r} gives no feature map of channels × height × width. {advice}"
    return f"The model runs no layer named {name!r}. {advice}"
