"""Read checkpoints as people save them, without running code from them."""

import argparse
import datetime
import hashlib
import pathlib
import re
import threading
import types
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from malcom.networks.copies import private_copy, unwrap
from malcom.networks.legacy import read_legacy
from malcom.networks.survey import tensors_in
from malcom.support.errors import MalcomError
from malcom.support.notes import warn

StateDict = dict[str, Tensor]

# Where a training checkpoint keeps the weights, best first. An average ("ema") is the last resort.
_WRAPPERS = ("state_dict", "model_state_dict", "model", "net", "network", "model_state", "weights", "module")
_PREFIXES = ("module.", "model.", "net.", "_orig_mod.")
COUNTER = "num_batches_tracked"  # Plays no part in eval mode, and old checkpoints lack it.
_SAVE_WEIGHTS = 'torch.save(model.state_dict(), "weights.pt")'
_ADVICE = 'Name the network that was trained, or build it yourself: architecture = "net.py:build"'
_LOAD_LOCK = threading.Lock()  # torch's list of admitted classes is global.


def read_weights(path: Path, *, finite: bool = True) -> StateDict:
    """Return the state dict in the safetensors or `torch.save` file `path`.

    Its tensors are on the CPU, floats are float32, and prefixes such as `module.` are removed. NaN and
    infinity are refused, unless `finite` is False.
    """
    path = Path(path)
    weights = _find_weights(_read(path), path)
    if any(tensor.is_quantized for tensor in weights.values()):
        raise MalcomError(
            f"{path} holds quantized weights, which fit only the quantized model. Build and fill that in "
            'Python. Pass that model, or name its function without `weights`: architecture = "net.py:build"'
        )
    weights = {name.replace("._orig_mod.", "."): tensor for name, tensor in weights.items()}
    while prefix := next((p for p in _PREFIXES if all(name.startswith(p) for name in weights)), None):
        weights = {name.removeprefix(prefix): tensor for name, tensor in weights.items()}
    weights = {name: t.detach().float() if t.is_floating_point() else t for name, t in weights.items()}
    for name, tensor in weights.items():
        if finite and not tensor.isfinite().all():
            raise MalcomError(f"{path} holds NaN or infinity in {name}. Use an earlier checkpoint.")
    return weights


def fill(
    model: nn.Module, weights: Mapping[str, Tensor], what: str, architecture: str, advice: str = _ADVICE
) -> None:
    """Load all of `weights` into all of `model`, or raise a `MalcomError` that says how the two differ.

    The message calls the file `what` and the model `architecture`, and ends with `advice`.
    """
    own = model.state_dict(keep_vars=True)
    weights, left_out = _with_names_of(own, weights)
    if _holds_further_head(left_out, model):
        vars(model)["has_head"] = False
    elif left_out:
        warn(
            f"{what} holds {len(left_out)} tensors beside the network's, which were left out "
            f"(first: {min(left_out)}). Check the accuracy."
        )
    counters = {name: tensor for name, tensor in own.items() if name.endswith(COUNTER)}
    weights = counters | {k: v for k, v in weights.items() if not k.endswith(COUNTER)}
    # safetensors stores a tensor once, however many names it has.
    stored = {id(own[name]): tensor for name, tensor in weights.items() if name in own}
    weights = {name: stored[id(tensor)] for name, tensor in own.items() if id(tensor) in stored} | weights
    faults = {
        "missing": [name for name in own if name not in weights],
        "not in the network": [name for name in weights if name not in own],
        "of another shape": [
            f"{name} is {tuple(weights[name].shape)}, not {tuple(tensor.shape)}"
            for name, tensor in own.items()
            if name in weights and not nn.parameter.is_lazy(tensor) and weights[name].shape != tensor.shape
        ],
    }
    found = [f"{len(names)} {fault} (first: {names[0]})" for fault, names in faults.items() if names]
    if found:
        raise MalcomError(
            f"{what} holds the weights of another architecture than {architecture}. Tensors: "
            f"{'; '.join(found)}. {advice}"
        )
    model.load_state_dict(weights)


def with_checkpoint(model: nn.Module, path: Path, architecture: str) -> nn.Module:
    """Return a copy of `model` with the weights in `path`, which may hold NaN or the masks of pruning.

    A file that does not fit is refused, in a message that calls the model `architecture`.
    """
    twin = private_copy(unwrap(model), lambda tensor: tensor.detach().clone())
    weights, own = read_weights(path, finite=False), twin.state_dict()
    if not any(name.endswith("_orig") for name in own):
        for name in [name.removesuffix("_orig") for name in weights if name.endswith("_orig")]:
            mask = weights.get(f"{name}_mask")
            if mask is not None and mask.shape == weights[f"{name}_orig"].shape:
                weights[name] = weights.pop(f"{name}_orig") * weights.pop(f"{name}_mask")
    fill(twin, weights, str(path), architecture, "Give another checkpoint of the same network.")
    return twin


def changed_tensors(model: nn.Module, other: nn.Module) -> list[str]:
    """Return the names of the weights and buffers in which `model` and its copy `other` differ."""
    theirs = unwrap(other).state_dict()
    return [
        name
        for name, tensor in unwrap(model).state_dict().items()
        if isinstance(tensor, Tensor) and not torch.equal(tensor, theirs[name])
    ]


def weights_fingerprint(model: nn.Module) -> str:
    """Hash the names, shapes and values of `model`'s weights, whatever their layout or device."""
    hasher = hashlib.sha256()
    state = unwrap(model).state_dict()
    if any(isinstance(tensor, Tensor) and tensor.is_quantized for tensor in state.values()):
        # A quantized linear layer keeps its weight and bias in a tuple.
        state = {
            f"{name}.{number}": tensor.dequantize() if tensor.is_quantized else tensor
            for name, value in state.items()
            for number, (_, tensor) in enumerate(tensors_in(value))
        }
    for name, tensor in sorted(state.items()):
        if isinstance(tensor, Tensor) and not name.endswith(COUNTER):
            values = tensor.detach().cpu().to_dense()
            values = values.float() if values.is_floating_point() else values
            hasher.update(f"{name}{tuple(values.shape)}".encode())
            hasher.update(np.ascontiguousarray(values.numpy()).reshape(-1).data)
    return hasher.hexdigest()[:32]


def saved_weight(weights: Mapping[str, Tensor], module: str) -> Tensor | None:
    """Return the weight of `module` in the state dict `weights`, under any prefix, or None."""
    matches = [name for name in weights if f".{name}".endswith(f".{module}.weight")]
    return weights[min(matches, key=len)] if matches else None


def _with_names_of(own: Mapping[str, Tensor], weights: Mapping[str, Tensor]) -> tuple[StateDict, StateDict]:
    """Add or remove a prefix, such as a Lightning module's, if all the model's names then match.

    Returns:
        The renamed tensors, and those outside the prefix.
    """
    wanted, given = ({name for name in names if not name.endswith(COUNTER)} for names in (own, weights))
    if wanted <= given or not given:
        return dict(weights), {}
    for prefix in _prefixes_that_find(given, wanted):
        return {prefix + name: tensor for name, tensor in weights.items()}, {}
    prefixes = _prefixes_that_find(wanted, given)
    if len(prefixes) != 1:
        return dict(weights), {}
    inside = {name: tensor for name, tensor in weights.items() if name.startswith(prefixes[0])}
    renamed = {name.removeprefix(prefixes[0]): tensor for name, tensor in inside.items()}
    return renamed, {name: weights[name] for name in given - inside.keys()}


def _holds_further_head(left_out: Mapping[str, Tensor], model: nn.Module) -> bool:
    """Whether a linear layer that was left out took the model's output, which is then no class scores."""
    widths = [layer.out_features for layer in model.modules() if isinstance(layer, nn.Linear)][-1:]
    return any(
        name.endswith("weight") and [*tensor.shape[1:]] == widths != [] for name, tensor in left_out.items()
    )


def _prefixes_that_find(names: set[str], among: set[str]) -> list[str]:
    first = min(names)
    prefixes = sorted(other.removesuffix(first) for other in among if other.endswith(f".{first}"))
    return [prefix for prefix in prefixes if all(prefix + name in among for name in names)]


def _read(path: Path) -> Any:
    try:
        if path.is_dir():
            raise MalcomError(f"{path} is a folder. Name the checkpoint file inside it.")
        with path.open("rb") as file:
            start = file.read(64)
    except FileNotFoundError:
        raise MalcomError(f"{path} does not exist.") from None
    except OSError as error:
        raise MalcomError(f"{path} cannot be read: {error.strerror}.") from error
    if start.startswith(b"version https://git-lfs"):
        raise MalcomError(f"{path} is a Git LFS pointer, not the weights. Fetch them: git lfs pull")
    if start.lstrip().lower().startswith((b"<!doctype", b"<html")):
        raise MalcomError(f"{path} is a web page, not the weights. Download the file again, in a browser.")
    if start[8:9] == b"{" and start[5:8] == bytes(3):
        try:
            return load_file(path)
        except SafetensorError as error:
            raise MalcomError(f"{path} is cut off or damaged ({error}). Copy it again.") from error
    if not start.startswith((b"PK", b"\x80")):
        cause = "is not a PyTorch or safetensors checkpoint" if start else "is empty"
        raise MalcomError(f"{path} {cause}. Save the weights with: {_SAVE_WEIGHTS}")
    return _unpickle(path, zipped=start.startswith(b"PK"))


def _unpickle(path: Path, zipped: bool) -> Any:
    try:
        if not zipped:
            with path.open("rb") as file:
                return read_legacy(file, [_full_name(kind) for kind in _plain_data()])
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                    raise MalcomError(
                        f"{path} is TorchScript, which refuses the hooks that read feature maps. Take its "
                        "weights, with the torch that wrote it: "
                        f'torch.save(torch.jit.load({path.name!r}).state_dict(), "weights.pt")'
                    )
        with _LOAD_LOCK, path.open("rb") as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Detected pickle protocol")
            admitted = torch.serialization.get_safe_globals()
            with torch.serialization.safe_globals([kind for kind in _plain_data() if kind not in admitted]):
                return torch.load(file, map_location="cpu", weights_only=True)
    except MalcomError:
        raise
    except Exception as error:  # A damaged pickle raises almost anything.
        raise MalcomError(_why_unreadable(path, str(error))) from error


def _why_unreadable(path: Path, message: str) -> str:
    """Explain an unpickler's `message`. torch raises one type of error for every cause."""
    if refused := re.search(r"GLOBAL (\S+)|but got <class '(\S+)'>", message):
        load = f'torch.load({path.name!r}, map_location="cpu", weights_only=False)'
        return (
            f"{path} holds a whole pickled model or another Python object ({refused[1] or refused[2]}), and "
            "opening that could run any code. If you trust it, save the weights alone, where its classes can "
            f'be imported: torch.save({load}.state_dict(), "weights.pt") for a model, or '
            f'torch.save({load}["state_dict"], "weights.pt") for a training checkpoint.'
        )
    if "Unsupported operand" in message:
        return f"{path} is pickled in a way that cannot be read safely. Save it again: {_SAVE_WEIGHTS}"
    return f"{path} is cut off, damaged or no PyTorch checkpoint. Copy it again, or save it: {_SAVE_WEIGHTS}"


def _plain_data() -> list[Any]:
    """What training scripts leave beside the weights, and can be rebuilt without running their code."""
    rebuilders = (np.float64(0).__reduce__()[0], np.empty(0).__reduce__()[0])
    return [
        # numpy 2 renamed the module that these live in.
        *((f, f"numpy.{core}.multiarray.{f.__name__}") for f in rebuilders for core in ("core", "_core")),  # type: ignore[union-attr]
        *{type(np.dtype(code)) for code in "?bBhHiIlLqQefdSU"},
        np.dtype,
        np.ndarray,
        argparse.Namespace,
        types.SimpleNamespace,
        *(datetime.date, datetime.time, datetime.datetime, datetime.timedelta, datetime.timezone),
        torch.torch_version.TorchVersion,
        *(
            (pure, f"{module}.{name}")
            for pure in (pathlib.PurePosixPath, pathlib.PureWindowsPath)
            for name in (pure.__name__, pure.__name__.removeprefix("Pure"))
            for module in ("pathlib", "pathlib._local")
        ),
        range,
    ]


def _full_name(kind: Any) -> str:
    return kind[1] if isinstance(kind, tuple) else f"{kind.__module__}.{kind.__qualname__}"


def _find_weights(content: Any, path: Path) -> StateDict:
    found = dict(_tensor_dicts(content, ()))
    for wrapper in _WRAPPERS:
        if named := [keys for keys in found if wrapper in keys and not _is_average(keys)]:
            found = {keys: found[keys] for keys in named}
    if len(found) > 1:
        found = {keys: weights for keys, weights in found.items() if not _is_average(keys)} or found
    if len(found) > 1:
        names = ", ".join("/".join(keys) for keys in found)
        raise MalcomError(
            f"{path} holds several networks ({names}). Save the classifier alone: {_SAVE_WEIGHTS}"
        )
    if not found:
        raise MalcomError(f"{path} holds no weights. Save them with: {_SAVE_WEIGHTS}")
    return next(iter(found.values()))


def _is_average(keys: tuple[str, ...]) -> bool:
    return any("ema" in re.split(r"[\W_]", key.lower()) for key in keys)


def _tensor_dicts(content: Any, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], StateDict]]:
    """Each dict that looks like a state dict, with the keys that lead to it."""
    if isinstance(content, list | tuple):
        content = dict(enumerate(content))
    if not isinstance(content, Mapping) or len(keys) > 3 or "param_groups" in content:
        return
    inner = [found for key, item in content.items() for found in _tensor_dicts(item, (*keys, str(key)))]
    tensors = {
        key: item for key, item in content.items() if isinstance(key, str) and isinstance(item, Tensor)
    }
    if inner:
        yield from inner
    elif any("." in key or tensor.ndim > 1 for key, tensor in tensors.items()):
        yield keys, tensors
