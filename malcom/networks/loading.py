"""From an architecture's name and a checkpoint to a model."""

import difflib
import os
import re
import sys
import threading
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import nn

from malcom.data.preprocessing import Preprocessing
from malcom.errors import MalcomError
from malcom.networks import architectures
from malcom.networks.checkpoints import Weights, fill, read_weights, saved_weight
from malcom.networks.copies import unwrap
from malcom.networks.neighbours import importable
from malcom.networks.placement import place

_CODE = re.compile(r"(?P<file>.+\.py):(?P<function>[^:/\\]+)", re.IGNORECASE)
_KINDS = "densenet-bc-100, resnet-20, resnet-34, torchvision:resnet18, timm:resnet18.a1_in1k or net.py:build"
_BUILD_LOCK = threading.RLock()  # Building touches the global random state and sys.path.


@dataclass(frozen=True)
class LoadedModel:
    """A model in eval mode. Pretrained weights bring their class names and preprocessing."""

    model: nn.Module
    classes: list[str] | None = None
    preprocessing: dict[str, Any] = field(default_factory=dict)


def names_code(architecture: str) -> bool:
    """Whether loading this architecture runs a Python file."""
    return _CODE.fullmatch(architecture.strip()) is not None


def input_channels(model: nn.Module) -> int | None:
    """The channels that the first convolution takes."""
    return next((m.in_channels or None for m in model.modules() if isinstance(m, nn.Conv2d)), None)


def preprocessing_for(model: nn.Module, values: Mapping[str, Any]) -> Preprocessing:
    """A single mean and std serve as many channels as the model takes."""
    given = Preprocessing.from_dict(values)
    return Preprocessing.from_dict(values, _channels_taken(model, given.channels, given.size))


def _channels_taken(model: nn.Module, expected: int, size: tuple[int, int]) -> int:
    """The first convolution's, unless the model fails on those: it may be defined first but run later."""
    first = input_channels(model) or 3
    if first != expected:
        for channels in dict.fromkeys([first, expected, 3]):
            with suppress(MalcomError):
                place(model, torch.zeros(1, channels, *size), [torch.device("cpu")])
                return channels
    return first


def load_model(architecture: str, weights: Path | None, *, folder: Path, allow_code: bool) -> LoadedModel:
    """Build `architecture` and load the file `weights`. A Python file is looked for in `folder`."""
    architecture = architecture.strip()
    library, _, name = architecture.partition(":")
    code = _CODE.fullmatch(architecture)
    if code and not allow_code:
        raise MalcomError(
            f"The architecture {architecture} runs Python code, which is not allowed here. If you trust it, "
            "name the pair file on the command line, or pass --allow-code (allow_code=True) for a detector."
        )
    if not code and library not in ("torchvision", "timm") and not architectures.is_builtin(architecture):
        raise MalcomError(f"{architecture!r} is not an architecture. Name one like {_KINDS}.")
    tensors = None if weights is None else read_weights(weights)

    # Seeded, so that whatever a builder leaves random is the same in every process.
    with _BUILD_LOCK, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        if code:
            loaded = LoadedModel(_from_code(folder / code["file"].replace("\\", "/"), code["function"]))
        elif library == "torchvision":
            loaded = _from_torchvision(name, tensors)
        elif library == "timm":
            loaded = _from_timm(name, tensors)
        elif tensors is None:
            raise MalcomError(f'{architecture} needs a checkpoint: weights = "my-network.safetensors"')
        else:
            loaded = LoadedModel(architectures.build_for(architecture, tensors))
    if tensors is not None:
        fill(loaded.model, _with_current_names(tensors, library), str(weights), architecture)
    loaded.model.eval()
    return loaded


def _from_code(path: Path, function: str) -> nn.Module:
    if not os.path.isfile(path):  # noqa: PTH113 (pathlib raises on an overlong name)
        raise MalcomError(f"{path} does not exist.")
    name = f"_malcom_network_{uuid.uuid4().hex}"  # Two pairs may each have a net.py.
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    try:
        with importable(path.resolve().parent):
            # From the source: cached bytecode would hide an edit made within the same second.
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
            builder = getattr(module, function, None)
            model = builder() if callable(builder) else None
    except (Exception, SystemExit) as error:
        raise MalcomError(f"{path}:{function} failed with {type(error).__name__}: {error}") from error
    if not callable(builder):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == name]
        raise MalcomError(f"{path} has no function {function!r}. It defines: {', '.join(own) or 'nothing'}.")
    if not isinstance(model, nn.Module):
        raise MalcomError(f"{path}:{function} must return a torch.nn.Module, not {type(model).__name__}.")
    return unwrap(model)


def _from_torchvision(name: str, tensors: Weights | None) -> LoadedModel:
    from torchvision import models

    _check_name("torchvision", name, models.list_models(models))
    if tensors is not None:
        options: dict[str, Any] = {}
        if name in ("googlenet", "inception_v3"):
            has_helper_heads = any(key.startswith(("aux1.", "AuxLogits.")) for key in tensors)
            options = {"aux_logits": has_helper_heads, "init_weights": False}
        model = _sized_for(tensors, lambda **sizes: models.get_model(name, **options, **sizes))
        _resize_input(model, tensors)
        return LoadedModel(model)

    pretrained = models.get_model_weights(name).DEFAULT
    model = _download(
        f"torchvision:{name}", lambda: models.get_model(name, weights=pretrained, progress=False)
    )
    transform = pretrained.transforms()
    preprocessing = {
        "size": (transform.crop_size[0],) * 2,
        "resize": transform.resize_size[0],
        "interpolation": transform.interpolation.value,
        "mean": tuple(transform.mean),
        "std": tuple(transform.std),
    }
    return LoadedModel(model, _distinct(pretrained.meta["categories"]), preprocessing)


def _from_timm(name: str, tensors: Weights | None) -> LoadedModel:
    try:
        import timm
    except ImportError as error:
        raise MalcomError(f"timm:{name} needs the timm package: pip install timm") from error

    # Names from timm's own list only: "hf-hub:" and "local-dir:" would load whatever they point at.
    _check_name("timm", name, [*timm.list_models(), *timm.list_pretrained()])
    if tensors is not None:
        model = _sized_for(tensors, lambda **sizes: timm.create_model(name, **sizes))
        _resize_input(model, tensors)
        return LoadedModel(model)

    model = _download(f"timm:{name}", lambda: timm.create_model(name, pretrained=True))
    config = timm.data.resolve_model_data_config(model)
    size = tuple(config["input_size"][1:])
    preprocessing = {
        "size": size,
        "resize": max(int(min(size) / config["crop_pct"]), *size),
        "interpolation": config["interpolation"],
        "mean": tuple(config["mean"]),
        "std": tuple(config["std"]),
    }
    subset = timm.data.infer_imagenet_subset(model)
    if subset is None:
        return LoadedModel(model, None, preprocessing)
    info = timm.data.ImageNetInfo(subset)
    names = (info.index_to_description(index).split(",")[0] for index in range(info.num_classes()))
    return LoadedModel(model, _distinct(names), preprocessing)


def _check_name(library: str, name: str, known: list[str]) -> None:
    if name not in known:
        near = difflib.get_close_matches(name.lower(), known, n=4)
        advice = f"Did you mean {', '.join(near)}?" if near else f"One that it has is {library}:resnet18."
        raise MalcomError(f"{library} has no classifier named {name!r}. {advice}")


def _download(architecture: str, create: Callable[[], nn.Module]) -> nn.Module:
    try:
        return create()
    except Exception as error:  # Each library and its HTTP client have errors of their own.
        cause = str(error).partition("\n")[0]
        raise MalcomError(
            f"The pretrained weights of {architecture} could not be fetched ({type(error).__name__}: "
            f'{cause}). Check the connection, or name a file: weights = "weights.pt"'
        ) from error


def _sized_for(tensors: Weights, create: Callable[..., nn.Module]) -> nn.Module:
    """The library's model with as many classes as the checkpoint's last layer has rows."""
    model = create()
    name, head = [(k, m) for k, m in model.named_modules() if isinstance(m, nn.Linear | nn.Conv2d)][-1]
    saved = saved_weight(tensors, name)
    if saved is None or not saved.ndim or len(saved) == len(head.weight):
        return model
    return create(num_classes=len(saved))


def _resize_input(model: nn.Module, tensors: Weights) -> None:
    """Let the first convolution take as many channels as the checkpoint's: one, for grey images."""
    name, stem = next(((k, m) for k, m in model.named_modules() if isinstance(m, nn.Conv2d)), ("", None))
    saved = saved_weight(tensors, name)
    if stem is not None and saved is not None and saved.ndim == 4 and saved.shape[1] != stem.in_channels:
        stem.in_channels = saved.shape[1]
        stem.weight = nn.Parameter(torch.zeros(stem.out_channels, stem.in_channels, *stem.kernel_size))


def _with_current_names(tensors: Weights, library: str) -> Weights:
    """torchvision's published DenseNet files still say `norm.1` for `norm1`."""
    if library != "torchvision":
        return tensors
    return {re.sub(r"(denselayer\d+\.(?:norm|conv))\.([12])", r"\1\2", k): v for k, v in tensors.items()}


def _distinct(names: Iterable[str]) -> list[str]:
    """ImageNet has two cranes and two maillots."""
    distinct: dict[str, None] = {}
    for index, name in enumerate(names):
        distinct[f"{name} ({index})" if name in distinct else name] = None
    return list(distinct)
