"""Give a library's model the head that a fine-tuned checkpoint has."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from malcom.networks.capture import as_logits
from malcom.networks.checkpoints import COUNTER
from malcom.networks.copies import private_copy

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
INPUT_CHOICES = ("no_transform_input", "transform_input")


@dataclass(frozen=True)
class Guess:
    """Something that a checkpoint does not record."""

    what: str
    choices: tuple[str, ...]
    """What may follow the architecture's name, after `+`. The model was built with the first."""
    run: Callable[[Tensor], list[Tensor]]
    """The model's outputs for some images, under each choice."""

    def logits(self, images: Tensor) -> Tensor:
        """Return (choices, N, classes) for `images` (N, C, H, W). A single logit z is (0, z)."""
        with torch.no_grad():
            return torch.stack([as_logits(output.flatten(1)) for output in self.run(images)])


def guess_activation(model: nn.Module, path: str) -> Guess:
    """Return the guess that the head at `path` of `model`, as `adopt_head` made it, uses ReLU."""

    def run(images: Tensor) -> list[Tensor]:
        copy, inputs = private_copy(model), []
        head = copy.get_submodule(path)
        head.register_forward_pre_hook(lambda _, given: inputs.append(given[0]))
        copy(images)
        heads = (
            [kind() if type(it) is nn.ReLU else it for it in head.children()] for kind in ACTIVATIONS.values()
        )
        return [nn.Sequential(*layers)(inputs[0]) for layers in heads]

    return Guess("the activation in its head", tuple(ACTIVATIONS), run)


def guess_input(model: nn.Module) -> Guess:
    """Return the guess that `model`, torchvision's GoogLeNet or Inception, does not rescale its input."""

    def run(images: Tensor) -> list[Tensor]:
        plain, rescaling = private_copy(model), private_copy(model)
        vars(rescaling)["transform_input"] = True
        return [plain(images), rescaling(images)]

    what = "transform_input (on if it was fine-tuned from torchvision's weights, off if trained from scratch)"
    return Guess(what, INPUT_CHOICES, run)


def adopt_head(model: nn.Module, tensors: Mapping[str, Tensor], activation: str = "relu") -> str | None:
    """Rebuild the head of `model`, if that is all in which it differs from a checkpoint.

    Args:
        model: it is changed in place, and its new layers are left to be filled.
        tensors: the checkpoint.
        activation: a name in `ACTIVATIONS`, for the head's hidden layers.

    Returns:
        The head's path, if it has that activation. A checkpoint does not say which one it was trained with.
    """
    own = {name: tensor for name, tensor in model.state_dict().items() if not name.endswith(COUNTER)}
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
            return None
        under = {
            name[len(path) + 1 :]: tensor for name, tensor in saved.items() if name.startswith(f"{path}.")
        }
        if (head := _head(under, ACTIVATIONS[activation])) is None:
            return None
        heads[path] = head
    for path, head in heads.items():
        parent, _, name = path.rpartition(".")
        modules[parent].add_module(name, head)
        if hasattr(model, "num_classes"):
            widths = [layer.out_features for layer in head.modules() if isinstance(layer, nn.Linear)]
            vars(model)["num_classes"] = widths[-1] if widths else 0
    for path, head in heads.items():
        is_auxiliary = path.lower().startswith("aux")  # It does not run in eval mode.
        if not is_auxiliary and any(type(layer) is ACTIVATIONS[activation] for layer in head.children()):
            return path
    return None


def misfits(model: nn.Module, tensors: Mapping[str, Tensor]) -> list[tuple[torch.Size, torch.Size]]:
    """Return the shape in `model` and in the checkpoint `tensors` of each tensor where the two differ."""
    own = model.state_dict()
    saved = _without_prefix(tensors, next(iter(own)))
    shapes = ((tensor.shape, saved[name].shape) for name, tensor in own.items() if name in saved)
    return [(ours, theirs) for ours, theirs in shapes if ours != theirs]


def _without_prefix(tensors: Mapping[str, Tensor], first: str) -> dict[str, Tensor]:
    """The tensors under whichever prefix the model's `first` one has."""
    prefixes = (name.removesuffix(first) for name in tensors if f".{name}".endswith(f".{first}"))
    prefix = min(prefixes, key=len, default="")
    return {
        name.removeprefix(prefix): tensor
        for name, tensor in tensors.items()
        if name.startswith(prefix) and not name.endswith(COUNTER)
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
