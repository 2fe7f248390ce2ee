"""Private copies of a model that share its weights. The user's own model is never run or changed."""

import functools
from collections import OrderedDict
from collections.abc import Callable
from itertools import count
from types import CellType, FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.hooks import RemovableHandle

from malcom.support.errors import MalcomError


def unwrap(model: nn.Module) -> nn.Module:
    """The model inside `torch.compile`'s and `DataParallel`'s wrappers; refuses what cannot be tapped."""
    if not isinstance(model, nn.Module):
        raise MalcomError(f"The model must be a torch.nn.Module, not {type(model).__name__}.")
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrap(model.module)
    if "_orig_mod" in model._modules:
        return unwrap(model.get_submodule("_orig_mod"))
    if isinstance(model, torch.jit.ScriptModule):
        raise MalcomError(
            "The model is TorchScript, which refuses the hooks that read feature maps. Build the Python "
            "model and fill it: model.load_state_dict(scripted.state_dict())"
        )
    return model


def private_copy(model: nn.Module, convert: Callable[[Tensor], Tensor] = lambda tensor: tensor) -> nn.Module:
    """The model as it is now, hooks included, in eval mode, with every tensor passed through `convert`.

    Only the structure is copied, which takes milliseconds. `copy.deepcopy` would also copy the weights
    and whatever a hook belongs to, and would leave lambdas calling the original's layers.
    """
    copies: dict[int, Any] = {}
    own_modules = {id(module) for module in model.modules()}

    def copy_module(module: nn.Module) -> nn.Module:
        twin = copies[id(module)] = object.__new__(type(module))
        state = {name: copy(value) for name, value in vars(module).items()}
        if not isinstance(module, nn.BatchNorm2d):  # Others may count or observe in eval mode too.
            state["_buffers"] = {k: v if v is None else v.clone() for k, v in state["_buffers"].items()}
        state["training"] = False
        state.pop("_compiled_call_impl", None)  # Left by module.compile(); it calls the original.
        if isinstance(module, _BatchNorm) and module.running_mean is None:
            state.setdefault("forward", MethodType(_normalize_each_alone, twin))
        vars(twin).update(state)
        return twin

    def copy_function(function: FunctionType) -> FunctionType:
        def is_own(cell: CellType) -> bool:
            return cell != CellType() and id(cell.cell_contents) in own_modules

        if not any(map(is_own, function.__closure__ or ())):
            return function
        cells = tuple(CellType(copy(c.cell_contents)) if is_own(c) else c for c in function.__closure__ or ())
        twin = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, cells)
        twin.__kwdefaults__ = function.__kwdefaults__
        return twin

    def copy_own(value: Any) -> Any:
        return copy(value) if id(value) in own_modules else value

    def copy(value: Any) -> Any:
        kind = type(value)
        if kind in (int, bool, float, str) or value is None:
            return value
        if kind in (dict, OrderedDict):
            return kind((key, copy(item)) for key, item in value.items()) if value else kind()
        if kind in (list, tuple, set):
            return kind(map(copy, value))
        if id(value) in copies:
            return copies[id(value)]
        if isinstance(value, Tensor):
            return copies.setdefault(id(value), convert(value))
        if isinstance(value, nn.Module) and not isinstance(value, torch.jit.ScriptModule):
            return copy_module(value)
        if kind is MethodType:
            return MethodType(value.__func__, copy_own(value.__self__))
        if kind is functools.partial:
            return functools.partial(copy(value.func), *map(copy_own, value.args), **value.keywords)
        return copy_function(value) if kind is FunctionType else value

    with torch.no_grad():
        result = copy(model)
    copies.clear()  # The functions above form a cycle, which would keep the copy alive.
    return result


def _normalize_each_alone(norm: nn.Module, batch: Tensor) -> Tensor:
    """Without running statistics, a BatchNorm would make each image's result depend on its batch."""
    if batch.shape[2:].numel() == 1:
        raise MalcomError(
            f"The model's {norm} has one value a channel and no running statistics, so it cannot judge an "
            "image apart from its batch. Build it with track_running_stats=True, and fill the statistics: "
            "torch.optim.swa_utils.update_bn(loader, model)"
        )
    return torch.cat([type(norm).forward(norm, image) for image in batch.split(1)])


def on_call(copy: nn.Module, path: str, number: int, hook: Callable[[tuple, Any], Any]) -> RemovableHandle:
    """Give `hook` the inputs and output of call `number` (from 1) of the module `path` in a private `copy`.

    As with any forward hook, a result other than None replaces the output.
    """
    calls = count(1)
    return copy.get_submodule(path).register_forward_hook(
        lambda _, inputs, output: hook(inputs, output) if next(calls) == number else None
    )


def release(copy: nn.Module) -> None:
    """Undo a copy's cycles, so that tensors of its own are freed now and not at some later collection."""
    for module in copy.modules():
        if not isinstance(module, torch.jit.ScriptModule):  # Those are shared with the original.
            vars(module).pop("forward", None)
            module._forward_hooks.clear()
