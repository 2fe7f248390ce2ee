"""Give a library's model the head that a fine-tuned checkpoint has."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping

from torch import Tensor, nn

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
    "hardswish": nn.Hardswish,
    "leaky_relu": nn.LeakyReLU,
    "no_activation": nn.Identity,
}
_HEAD_NAMES = ("fc", "head", "classif", "last_linear")
_COUNTER = "num_batches_tracked"


def adopt_head(model: nn.Module, tensors: Mapping[str, Tensor], activation: str = "relu") -> bool:
    """Rebuild the head of `model`, if that is all in which it differs from a checkpoint.

    Args:
        model: it is changed in place, and its new layers are left to be filled.
        tensors: the checkpoint.
        activation: a name in `ACTIVATIONS`, for the head's hidden layers.

    Returns:
        Whether that activation was used. A checkpoint does not say which one it was trained with.
    """
    own = {name: tensor for name, tensor in model.state_dict().items() if not name.endswith(_COUNTER)}
    saved = _without_prefix(tensors, next(iter(own)))
    differing = defaultdict(list)
    for name in own.keys() | saved.keys():
        if name not in own or name not in saved or own[name].shape != saved[name].shape:
            differing[name.partition(".")[0]].append(name)

    modules = dict(model.named_modules())
    heads = {}
    for names in differing.values():
        around = [path for path in modules if all(name.startswith(f"{path}.") for name in names)]
        path = max(around, key=len, default="")
        # An auxiliary head is `aux1.fc2`; `blocks.3.mlp.fc2` is no head.
        in_head = any(part.startswith(_HEAD_NAMES) for part in path.split(".")[:2])
        if not in_head or any(isinstance(inner, nn.Conv2d) for inner in modules[path].modules()):
            return False
        under = {
            name[len(path) + 1 :]: tensor for name, tensor in saved.items() if name.startswith(f"{path}.")
        }
        if (head := _head(under, ACTIVATIONS[activation])) is None:
            return False
        heads[path] = head
    for path, head in heads.items():
        parent, _, name = path.rpartition(".")
        modules[parent].add_module(name, head)
        if hasattr(model, "num_classes"):
            widths = [layer.out_features for layer in head.modules() if isinstance(layer, nn.Linear)]
            vars(model)["num_classes"] = widths[-1] if widths else 0
    return any(type(layer) is ACTIVATIONS[activation] for head in heads.values() for layer in head.children())


def _without_prefix(tensors: Mapping[str, Tensor], first: str) -> dict[str, Tensor]:
    """The tensors under whichever prefix the model's `first` one has."""
    prefix = min(
        (name.removesuffix(first) for name in tensors if f".{name}".endswith(f".{first}")),
        key=len,
        default="",
    )
    return {
        name.removeprefix(prefix): tensor
        for name, tensor in tensors.items()
        if name.startswith(prefix) and not name.endswith(_COUNTER)
    }


def _head(tensors: Mapping[str, Tensor], activation: Callable[[], nn.Module]) -> nn.Module | None:
    """The layers that these tensors belong to, one after another; None if they are of other kinds."""
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in tensors.items():
        owner, _, kind = name.rpartition(".")
        groups[owner][kind] = tensor
    layers = {name: layer for name, group in groups.items() if "." not in name and (layer := _layer(group))}
    if len(layers) < len(groups) or (len(layers) > 1 and "" in layers):
        return None
    if not layers or "" in layers:
        return layers.get("", nn.Identity())
    numbered = all(name.isdecimal() and len(name) < 3 for name in layers)
    names = sorted(layers, key=int) if numbered else list(layers)
    linear = [name for name in names if isinstance(layers[name], nn.Linear)]
    steps: OrderedDict[str, nn.Module] = OrderedDict()
    activation_due = False
    for name, following in zip(names, [*names[1:], None], strict=True):
        steps[name] = layers[name]
        activation_due = (activation_due or name in linear) and name != linear[-1] if linear else False
        # A number that the checkpoint skips is a layer without weights. Dropout does nothing in eval mode.
        has_room = following and (int(following) > int(name) + 1 if numbered else following in linear)
        if activation_due and has_room:
            steps[str(int(name) + 1) if numbered else f"{name}_activation"] = activation()
            activation_due = False
    return nn.Sequential(steps)


def _layer(tensors: Mapping[str, Tensor]) -> nn.Module | None:
    weight = tensors.get("weight")
    if weight is not None and weight.ndim == 2:
        return nn.Linear(weight.shape[1], len(weight), bias="bias" in tensors)
    if "running_mean" in tensors:
        return nn.BatchNorm1d(tensors["running_mean"].numel(), affine=weight is not None)
    if weight is not None and weight.ndim == 1 and "bias" in tensors:
        return nn.LayerNorm(len(weight))
    return None
