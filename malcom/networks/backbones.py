"""Run only the backbone of an object detector, or of a model that also wants text."""

import inspect
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from types import MethodType
from typing import Any

from torch import Tensor, nn

from malcom.networks.copies import on_call, private_copy
from malcom.networks.survey import Survey, survey, tensors_in
from malcom.support.errors import MalcomError

_NAMES = "backbone|visual|vision_model|vision_tower|(image|vision|visual)_encoder"
_PATH = re.compile(rf"(.*\.)?({_NAMES})(\.(body|model|conv_encoder|trunk))*")


class _Reached(BaseException):
    """Ends a pass. It is no `Exception`, which the model's own code might catch."""


@dataclass(frozen=True)
class Backbone:
    """The module whose output is used in place of the model's.

    The model runs until that module returns, so its own resizing and normalisation apply.
    """

    path: str
    call_number: int = 1
    alone: bool = False
    """The module is given the images directly, since the model fails before it gets there."""

    def cut(self, copy: nn.Module) -> nn.Module:
        """Make the private `copy` of a model end with this backbone, and return it."""
        copy.forward = MethodType(self._forward, copy)
        return copy

    def _forward(self, model: nn.Module, images: Tensor, **options: Any) -> Any:
        if self.alone:
            return _deepest(model.get_submodule(self.path)(images))

        def stop(inputs: tuple, output: Any) -> None:
            raise _Reached(output)

        inputs = _inputs(model)
        arguments: dict[str, Any] = {name: None for name, is_required in inputs.items() if is_required}
        name = "pixel_values" if "pixel_values" in inputs else next(iter(inputs), None)
        try:
            with on_call(model, self.path, self.call_number, stop):
                if name is None:
                    type(model).forward(model, images, **options)
                else:
                    type(model).forward(model, **arguments | options | {name: images})
        except _Reached as reached:
            return _deepest(reached.args[0])
        raise LookupError(f"the layer {self.path!r} did not run")


def survey_for_images(
    copy: nn.Module, image: Tensor, layers: Sequence[str] | None
) -> tuple[Backbone | None, Survey]:
    """Survey a whole model or, if that gives no row of numbers for an image, its backbone.

    Args:
        copy: a private copy of the model. It may state `has_own_output = False`, and is then never run whole.
        image: (1, C, H, W).
        layers: the taps that the user named. A backbone that holds them all is preferred.

    Returns:
        The backbone, or None for the whole model, and what its pass showed.
    """
    named = sorted((path for path, _ in copy.named_modules() if _PATH.fullmatch(path)), key=len, reverse=True)
    candidates = [Backbone(path) for path in named]
    failure: Exception = MalcomError(
        f"{type(copy).__name__} gives no class scores, embedding or map for an image, and no backbone was "
        "found in it. Pass the part of it that takes the images."
    )
    if _may_run_whole(copy):
        try:
            found = survey(private_copy(copy), image)
        except Exception as error:  # The user's forward() may raise anything.
            if not _takes_more_than_images(copy):
                raise
            failure = error
            parts = [name for name, child in copy.named_children() if _has_convolution(child)]
            candidates += [Backbone(name) for name in reversed(parts)]
            candidates += [Backbone(path, alone=True) for path in (*named, *parts)]
        else:
            if found.output is not None:
                return None, found
            maps = [call for call in found.calls if call.is_picture and not call.pooled]
            candidates += [Backbone(call.path, call.number) for call in maps[-1:]]
    else:
        candidates += [Backbone(path, alone=True) for path in named]

    names = layers if isinstance(layers, list | tuple) else [layers]
    wanted = [re.split("[#+]", name)[0] for name in names if isinstance(name, str)]
    for backbone in candidates:
        with suppress(Exception):
            found = survey(backbone.cut(private_copy(copy)), image)
            if found.output is not None and found.call_counts.keys() >= set(wanted):
                # Of a list of maps, the backbone's own tap would be the first, and yet come last.
                calls = [call for call in found.calls if call.path != backbone.path or not call.gave_several]
                return backbone, replace(found, calls=calls or found.calls)
    if wanted:
        return survey_for_images(copy, image, None)  # `choose_taps` then reports the unknown layer.
    raise failure


def _may_run_whole(model: nn.Module) -> bool:
    is_detector = any(
        kind.__module__.startswith("torchvision.models.detection") for kind in type(model).mro()
    )
    return getattr(model, "has_own_output", not (is_detector and hasattr(model, "backbone")))


def _inputs(model: nn.Module) -> dict[str, bool]:
    """The names of the arguments of `forward`, and whether each is required."""
    parameters = list(inspect.signature(type(model).forward).parameters.values())[1:]
    return {
        each.name: each.default is each.empty
        for each in parameters
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
    }


def _takes_more_than_images(model: nn.Module) -> bool:
    """Whether `forward` takes more than images. Otherwise its failure is a fault, to be reported."""
    inputs = _inputs(model)
    return sum(inputs.values()) > 1 or any("text" in name or "input_ids" in name for name in inputs)


def _has_convolution(module: nn.Module) -> bool:
    return any(isinstance(inner, nn.Conv2d) for inner in module.modules())


def _deepest(output: Any) -> Any:
    """Of a backbone's maps, the last; its whole `output` if that has an embedding, or no map."""
    tensors = [tensor for _, tensor in tensors_in(output) if tensor.is_floating_point()]
    maps = [tensor for tensor in tensors if tensor.ndim == 4]
    return maps[-1] if maps and all(tensor.ndim != 2 for tensor in tensors) else output
