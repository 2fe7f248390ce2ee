"""From an architecture's name and a checkpoint to a model."""

import difflib
import math
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from malcom.data.preprocessing import Preprocessing, checked_settings
from malcom.networks import architectures, fine_tuned, hugging_face
from malcom.networks.checkpoints import StateDict, fill, read_weights, saved_weight
from malcom.networks.copies import unwrap
from malcom.networks.fine_tuned import ACTIVATIONS, INPUT_CHOICES
from malcom.networks.loaded import LoadedModel, distinct_names
from malcom.networks.placement import place
from malcom.networks.processors import same_preprocessing
from malcom.support.errors import MalcomError
from malcom.support.user_code import CODE, run_file

_KINDS = (
    "densenet-bc-100, resnet-20, resnet-34, torchvision:resnet18, timm:resnet18.a1_in1k, "
    "hf:facebook/dinov2-small or net.py:build"
)
_LIBRARIES = ("torchvision", "timm", "hf")
_RESCALING = ("torchvision:googlenet", "torchvision:inception_v3")
_MAX_EXTRA_TOKENS = 5  # Class, distillation and register tokens, which may have positions of their own.
_BUILD_LOCK = threading.RLock()  # Building touches the global random state and sys.path.

Size = tuple[int, int]


def names_code(architecture: str) -> bool:
    """Whether loading this architecture runs a Python file."""
    return CODE.fullmatch(architecture.strip()) is not None


def input_channels(model: nn.Module) -> int | None:
    """Return the input channels of `model`'s first convolution, or None if it has none."""
    return next((m.in_channels or None for m in model.modules() if isinstance(m, nn.Conv2d)), None)


def preprocessing_for(model: nn.Module, values: Mapping[str, Any]) -> Preprocessing:
    """Complete a preprocessing for a model.

    Args:
        model: the network that takes the images.
        values: arguments of `Preprocessing`, by name.

    Returns:
        The preprocessing, in which a single mean and std serve as many channels as the model takes.
    """
    given = Preprocessing.from_dict(values)
    return Preprocessing.from_dict(values, _channels_taken(model, given.channels, given.size))


def _channels_taken(model: nn.Module, expected: int, size: tuple[int, int]) -> int:
    """The channels that `model` runs on. The convolution that it defines first may not run first."""
    first = input_channels(model) or 3
    if first != expected:
        for channels in dict.fromkeys([first, expected, 3]):
            with suppress(MalcomError):
                place(model, torch.zeros(1, channels, *size), [torch.device("cpu")])
                return channels
    return first


def load_model(
    architecture: str,
    weights: Path | None,
    *,
    folder: Path,
    allow_code: bool,
    revision: str | None = None,
    confine: Path | None = None,
    size: Size | None = None,
) -> LoadedModel:
    """Build a network and load its weights.

    Args:
        architecture: its name, as in a pair file; docs/networks.md lists the kinds.
        weights: a checkpoint. None takes the pretrained weights.
        folder: where a Python file, or the folder of an `hf:` model, is looked for.
        allow_code: whether a Python file may be run.
        revision: the commit of a model on the Hugging Face Hub. None takes the newest.
        confine: a folder that the folder of an `hf:` model must lie in.
        size: the images' height and width. Some architectures are built for one size.

    Returns:
        The model in eval mode, with what pretrained weights bring.
    """
    architecture = architecture.strip()
    library, _, name = architecture.partition(":")
    code = CODE.fullmatch(architecture)
    if code and not allow_code:
        raise MalcomError(
            f"The architecture {architecture} runs Python code, which is not allowed here. If you trust it, "
            "name the pair file on the command line, or pass --allow-code (allow_code=True) for a detector."
        )
    if not code and library not in _LIBRARIES and not architectures.is_builtin(architecture):
        raise MalcomError(f"{architecture!r} is not an architecture. Name one like {_KINDS}.")
    if not code and library == "hf" and weights is not None:
        raise MalcomError(
            f"{architecture} brings its own weights. Save a model that you fine-tuned with "
            'model.save_pretrained("my-model"), and write architecture = "hf:my-model".'
        )
    tensors = None if weights is None else read_weights(weights)
    if tensors and library == "torchvision":
        tensors = _for_torchvision(name, tensors)

    # Seeded, so that whatever a builder leaves random is the same in every process.
    with _BUILD_LOCK, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        if code:
            loaded = LoadedModel(_from_code(folder / code["file"].replace("\\", "/"), code["name"]))
        elif library == "hf":
            loaded = hugging_face.load(name.strip(), folder, revision, confine)
        elif library in _LIBRARIES and tensors is None:
            loaded = _pretrained_timm(name) if library == "timm" else _pretrained_torchvision(name)
        elif tensors is None:
            raise MalcomError(f'{architecture} needs a checkpoint: weights = "my-network.safetensors"')
        elif library in _LIBRARIES:
            loaded = _for_checkpoint(architecture, tensors, size and checked_settings({"size": size})["size"])
        else:
            loaded = LoadedModel(architectures.build_for(architecture, tensors))
    if tensors is not None:
        fill(loaded.model, tensors, str(weights), architecture)
    loaded.model.eval()
    return loaded


def library_preprocessing(architecture: str, weights: Path) -> dict[str, Any]:
    """Return the preprocessing that timm or torchvision uses for an architecture; {} for any other.

    A checkpoint does not record its own. The size is that for which the checkpoint `weights` was built.
    """
    library, _, name = architecture.strip().partition(":")
    if library not in ("timm", "torchvision") or names_code(architecture):
        return {}
    loaded = load_model(architecture, weights, folder=Path(), allow_code=False)
    if library == "timm":
        return _timm_preprocessing(loaded.model, loaded.size)
    return _torchvision_preprocessing(name.partition("+")[0].strip(), loaded.model, loaded.size)


def with_guesses_stated(architecture: str) -> str:
    """Return `architecture` with what `load_model` would guess for a checkpoint after its name."""
    name, *choices = (part.strip() for part in architecture.split("+"))
    if not name.startswith(("timm:", "torchvision:")):
        return architecture
    kinds = [tuple(ACTIVATIONS), *[INPUT_CHOICES] * (name in _RESCALING)]
    return "+".join([name, *choices, *(kind[0] for kind in kinds if not set(kind) & set(choices))])


def _from_code(path: Path, function: str) -> nn.Module:
    with run_file(path, function) as build:
        model = build()
    if not isinstance(model, nn.Module):
        raise MalcomError(f"{path}:{function} must return a torch.nn.Module, not {type(model).__name__}.")
    return unwrap(model)


def _for_checkpoint(architecture: str, tensors: StateDict, size: Size | None) -> LoadedModel:
    """Build a torchvision or timm model for a checkpoint. Options follow the name, as in `+gelu`."""
    library, _, rest = architecture.partition(":")
    name, *choices = (part.strip() for part in rest.split("+"))
    rescales = f"{library}:{name}" in _RESCALING
    known = [*ACTIVATIONS, *(INPUT_CHOICES if rescales else ())]
    activations = [choice for choice in choices if choice in ACTIVATIONS]
    inputs = [choice for choice in choices if choice not in ACTIVATIONS]
    if not set(choices) <= set(known) or len(activations) > 1 or len(inputs) > 1:
        raise MalcomError(f"{architecture}: what may follow the name is +{', +'.join(known)}; one of a kind.")

    create = _timm_builder(name) if library == "timm" else _torchvision_builder(name)
    if library == "torchvision" and _is_detector(name):
        model = create(weights_backbone=None)
        # Only the backbone is run, so the heads may have any classes and anchors.
        for part in dict(model.named_children()).keys() - {"transform", "backbone"}:
            model.add_module(part, nn.Identity())
        return LoadedModel(model)
    if rescales:
        has_helper_heads = any(key.startswith(("aux1.", "AuxLogits.")) for key in tensors)
        transform_input = inputs == ["transform_input"]
        create = partial(
            create, aux_logits=has_helper_heads, init_weights=False, transform_input=transform_input
        )
    create, size = _for_image_size(library, name, create, tensors, size)
    model = _sized_for(tensors, create)
    _resize_input(model, tensors)
    guesses = [fine_tuned.guess_input(model)] if rescales and not inputs else []
    if (head := fine_tuned.adopt_head(model, tensors, *activations)) and not activations:
        guesses.append(fine_tuned.guess_activation(model, head))
    return LoadedModel(model, size=size, guesses=tuple(guesses))


def _for_image_size(
    library: str, name: str, create: Callable[..., nn.Module], tensors: StateDict, stated: Size | None
) -> tuple[Callable[..., nn.Module], Size | None]:
    """`create` for the image size that fits the checkpoint best, and that size unless it is the usual one."""
    usual: Size
    if library == "timm":
        import timm

        config = timm.models.get_pretrained_cfg(name, allow_unregistered=True)
        if config is None or not config.fixed_input_size:
            return create, None
        usual = config.input_size[1], config.input_size[2]
    elif name.startswith(("vit_", "maxvit_")):
        usual = (224, 224)
    else:
        return create, None

    def builder(size: Size) -> Callable[..., nn.Module]:
        keyword = "img_size" if library == "timm" else "image_size" if name[0] == "v" else "input_size"
        return partial(create, **{keyword: size[0] if keyword == "image_size" else size})

    differing = fine_tuned.misfits(create(), tensors)
    counts = {usual: len(differing)}
    for size in dict.fromkeys([stated or usual, *_sizes_that_explain(differing, usual[0])]):
        if size != usual:
            with suppress(Exception):  # Each architecture has its own way to refuse a size.
                counts[size] = len(fine_tuned.misfits(builder(size)(), tensors))
    best = min(counts, key=lambda size: (counts[size], size != stated))
    return (create, None) if best == usual else (builder(best), best)


def _sizes_that_explain(differing: list[tuple[torch.Size, torch.Size]], side: int) -> Iterator[Size]:
    """Square sizes under which a model made for `side` would have the checkpoint's number of positions."""
    for ours, theirs in dict.fromkeys(differing):
        for own, saved in zip(ours, theirs, strict=False):
            for extra in range(min(_MAX_EXTRA_TOKENS + 1, own, saved)):
                cells, saved_cells = math.isqrt(own - extra), math.isqrt(saved - extra)
                if (cells**2, saved_cells**2) == (own - extra, saved - extra) and side % cells == 0:
                    yield (side // cells * saved_cells,) * 2


def _is_detector(name: str) -> bool:
    from torchvision import models

    return name.partition("+")[0].strip() in models.list_models(models.detection)


def _torchvision_builder(name: str) -> Callable[..., nn.Module]:
    from torchvision import models

    _check_name("torchvision", name, [*models.list_models(models), *models.list_models(models.detection)])
    return partial(models.get_model, name)


def _pretrained_torchvision(name: str) -> LoadedModel:
    from torchvision import models

    create = _torchvision_builder(name)
    pretrained = models.get_model_weights(name).DEFAULT
    model = _download(f"torchvision:{name}", lambda: create(weights=pretrained, progress=False))
    classes = None if _is_detector(name) else distinct_names(pretrained.meta["categories"])
    return LoadedModel(model, classes, _torchvision_preprocessing(name, model))


def _torchvision_preprocessing(name: str, model: Any, size: Size | None = None) -> dict[str, Any]:
    from torchvision import models

    if _is_detector(name):  # It resizes and normalises by itself.
        size = model.transform.fixed_size or (model.transform.min_size[-1],) * 2
        return {"size": size, "framing": "stretch", "mean": (0.0,), "std": (1.0,)}
    transform = models.get_model_weights(name).DEFAULT.transforms()
    size = size or (transform.crop_size[0],) * 2
    return {
        "size": size,
        "resize": transform.resize_size[0] * min(size) // transform.crop_size[0],
        "interpolation": transform.interpolation.value,
        "mean": tuple(transform.mean),
        "std": tuple(transform.std),
    }


def _timm_builder(name: str) -> Callable[..., nn.Module]:
    import timm

    # Names from timm's own list only: "hf-hub:" and "local-dir:" would load whatever they point at.
    _check_name("timm", name, [*timm.list_models(), *timm.list_pretrained()])
    # These would otherwise take one size only.
    any_size = timm.models.is_model_in_modules(name, ("vision_transformer", "deit"))
    options: dict[str, Any] = {"dynamic_img_size": True} if any_size else {}
    return partial(timm.create_model, name, **options)


def _pretrained_timm(name: str) -> LoadedModel:
    create = _timm_builder(name)
    import timm

    model = _download(f"timm:{name}", lambda: create(pretrained=True))
    preprocessing = _timm_preprocessing(model)
    subset = timm.data.infer_imagenet_subset(model)
    if subset is None:
        if "clip" in name:  # Its `head` is the projection into the space that images and texts share.
            vars(model)["has_head"] = False
        return LoadedModel(model, None, preprocessing)
    info = timm.data.ImageNetInfo(subset)
    names = (info.index_to_description(index).split(",")[0] for index in range(info.num_classes()))
    return LoadedModel(model, distinct_names(names), preprocessing)


def _timm_preprocessing(model: nn.Module, size: Size | None = None) -> dict[str, Any]:
    """timm's settings for `model` as ours, checked against its own transform; {} if they cannot agree."""
    import timm

    config = timm.data.resolve_model_data_config(model)
    size = size or tuple(config["input_size"][1:])
    stated = {
        "size": size,
        "resize": max(int(min(size) / config["crop_pct"]), *size),
        "interpolation": config["interpolation"],
        "mean": tuple(config["mean"]),
        "std": tuple(config["std"]),
    }
    if framing := {"squash": "stretch", "border": "pad"}.get(config["crop_mode"]):
        stated["framing"] = framing
    transform = timm.data.create_transform(**config | {"input_size": (3, *size)})
    return same_preprocessing(transform, stated) or {}


def _check_name(library: str, name: str, known: list[str]) -> None:
    if name not in known:
        near = difflib.get_close_matches(name.lower(), known, n=4)
        advice = f"Did you mean {', '.join(near)}?" if near else f"One that it has is {library}:resnet18."
        raise MalcomError(f"{library} has no classifier named {name!r}. {advice}")


def _download(architecture: str, create: Callable[[], nn.Module]) -> nn.Module:
    try:
        return create()
    except Exception as error:  # Each library and its HTTP client have errors of their own.
        if advice := hugging_face.access_advice(error):
            raise MalcomError(f"{architecture} {advice}") from error
        cause = str(error).partition("\n")[0]
        raise MalcomError(
            f"The pretrained weights of {architecture} could not be fetched ({type(error).__name__}: "
            f'{cause}). Check the connection, or name a file: weights = "weights.pt"'
        ) from error


def _sized_for(tensors: StateDict, create: Callable[..., nn.Module]) -> nn.Module:
    """The library's model with as many classes as the checkpoint's last layer has rows."""
    model = create()
    name, head = [(k, m) for k, m in model.named_modules() if isinstance(m, nn.Linear | nn.Conv2d)][-1]
    saved = saved_weight(tensors, name)
    if saved is None or not saved.ndim or len(saved) == len(head.weight):
        return model
    return create(num_classes=len(saved))


def _resize_input(model: nn.Module, tensors: StateDict) -> None:
    """Let the first convolution take as many channels as the checkpoint's: one, for grey images."""
    name, stem = next(((k, m) for k, m in model.named_modules() if isinstance(m, nn.Conv2d)), ("", None))
    saved = saved_weight(tensors, name)
    if stem is not None and saved is not None and saved.ndim == 4 and saved.shape[1] != stem.in_channels:
        stem.in_channels = saved.shape[1]
        stem.weight = nn.Parameter(torch.zeros(stem.out_channels, stem.in_channels, *stem.kernel_size))


def _for_torchvision(model_name: str, tensors: StateDict) -> StateDict:
    """The tensors under torchvision's current names; of an object detector, only the backbone's.

    Its published DenseNets still say `norm.1` for `norm1`, and old feature pyramids lack a `.0`.
    """
    if _is_detector(model_name):
        tensors = {name: tensor for name, tensor in tensors.items() if "backbone." in name} or tensors
    renamings = {
        r"(denselayer\d+\.(?:norm|conv))\.([12])": r"\1\2",
        r"(fpn\.(?:inner|layer)_blocks\.\d+)\.(weight|bias)": r"\1.0.\2",
    }
    for old, new in renamings.items():
        tensors = {re.sub(old, new, name): tensor for name, tensor in tensors.items()}
    return tensors
